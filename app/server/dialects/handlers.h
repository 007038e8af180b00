/* handlers.h: what answers the routes of routes.c, with a file for each API. */
#pragma once

#include "server/exchange.h"

route_handler handle_chat, handle_chat_count, handle_apply_template, handle_completions;
route_handler handle_responses, handle_responses_count, handle_messages, handle_messages_count;
route_handler handle_native_completion, handle_infill, handle_tokenize, handle_detokenize;
route_handler handle_embeddings, handle_native_embeddings, handle_rerank;
route_handler handle_health, handle_tokenizer_info, handle_props, handle_slots, handle_metrics;
route_handler handle_adapters, handle_adapter_scales;
route_handler handle_models, handle_model, handle_model_load, handle_model_unload, handle_model_download,
    handle_model_delete, handle_model_events;
