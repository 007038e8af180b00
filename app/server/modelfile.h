/* modelfile.h: what a model from Ollama's store adds to a request, in every dialect. */
#pragma once

#include "server/exchange.h"

typedef struct {
    size_t at, len;
} added_messages;

/* Its SYSTEM, unless the chat begins with its own, and after the system's messages its MESSAGE lines. */
added_messages add_modelfile_messages(exchange *x, json_t *messages);
/* Gives an error that begins with "messages[N]" the client's own number. */
void renumber_message(added_messages added, cria_error *err);

/* Its `stop` parameters. The span lives in the arena. */
cria_str_span modelfile_stops(exchange *x, cria_arena *arena);
