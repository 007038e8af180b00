/* routes.h: every path that the server answers. The handlers are in dialects/, a file for each API. */
#pragma once

#include "server/exchange.h"

typedef struct {
    const char *method, *path;
    route_handler *handle;
    bool is_public; /* It needs no key, and answers while the model loads. */
} route;

/* Ends with a zeroed route. */
extern const route ROUTES[];

/* Sets x->path. NULL, with the refusal in x, if there is none. */
const route *route_find(exchange *x, const char *method, const char *path);

route_handler handle_chat, handle_chat_count, handle_apply_template, handle_completions;
route_handler handle_responses, handle_responses_count, handle_messages, handle_messages_count;
route_handler handle_native_completion, handle_infill, handle_tokenize, handle_detokenize;
route_handler handle_embeddings, handle_native_embeddings, handle_rerank;
route_handler handle_page, handle_health, handle_models, handle_props, handle_slots, handle_metrics;
