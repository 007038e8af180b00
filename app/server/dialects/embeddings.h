/* embeddings.h: for dialects that translate their requests into OpenAI's embeddings. */
#pragma once

#include "server/exchange.h"

/* Gives a vector for each input. The caller releases the array, which may be NULL, also after a failure. */
cria_status embed_inputs(exchange *x, json_t **vectors, size_t *n_tokens);
