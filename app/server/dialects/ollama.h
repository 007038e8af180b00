/* ollama.h: what the files of Ollama's API share. ollama_requests.c translates, ollama.c generates and embeds, and
 * ollama_models.c describes the models. */
#pragma once

#include "server/exchange.h"

/* Ollama calls the hub's OWNER/REPO hf.co/OWNER/REPO. This gives the former, unless a model has the longer name. */
cria_str ollama_plain_name(const exchange *x, cria_str name);
/* Takes the model that the body names, for as long as `keep_alive` says. A request that `is_empty` only loads the
 * model, or with a keep_alive of 0 unloads it, and x->served then stays NULL. */
cria_status ollama_take_model(exchange *x, bool is_empty);

/* Each makes the exchange read the request as one of OpenAI's: a chat, a completion, and embeddings. */
cria_status ollama_translate_chat(exchange *x);
cria_status ollama_translate_prompt(exchange *x, bool is_raw);
cria_status ollama_translate_embedding(exchange *x, bool is_older_route);
