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
route_handler handle_ollama_chat, handle_ollama_generate, handle_ollama_embed, handle_ollama_embeddings;
route_handler handle_ollama_tags, handle_ollama_ps, handle_ollama_show, handle_ollama_version, handle_ollama_probe;
route_handler handle_ollama_pull, handle_ollama_delete, handle_ollama_create, handle_ollama_push, handle_ollama_copy;

json_t *describe_ollama_error(const exchange *x);
