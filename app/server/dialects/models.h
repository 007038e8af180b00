/* models.h: what the routes about models share in all dialects. */
#pragma once

#include "server/exchange.h"

/* True if clients should see the adapter as a model. Not if another model or adapter has its name, nor if it is a part
 * of a model in Ollama's store, where its name is a hash. */
bool is_adapter_listed(const exchange *x, const model_offer *offer, cria_str adapter);

/* Refuses a `deed` such as "download". The command may be pasted into a shell, so it gets only a plain name. */
cria_status refuse_with_command(exchange *x, const char *deed, const char *command, cria_str name);
