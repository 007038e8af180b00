/* store.h: JSON that a later request may name by its id. Each key has a shelf of its own, of a bounded size, from which
 * what has gone unused the longest is dropped. It lasts as long as the server.
 * Threads: any. */
#pragma once

#include "server/exchange.h"

/* Keeps the value, which it takes, for the exchange's key. It is lost if it is larger than a shelf. */
void store_put(exchange *x, const char *id, json_t *value);
/* A copy for the caller to release. NULL if there is none, or with the exchange's error set. */
json_t *store_get(exchange *x, cria_str id);
/* Frees every shelf, once no exchange is left. */
void store_clear(server *s);
