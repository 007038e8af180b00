/* removal.h: freeing a model of the hub's cache. Links are removed, and never followed out of the cache. */
#pragma once

#include "cria.h"

/* `name` is a listed model's whole name, or OWNER/REPO with `takes_all`. What other models use stays, and the last
 * takes the repository with it. Refused while a process downloads into that. */
cria_status cria_hub_remove(const char *name, bool takes_all, uint64_t *freed_bytes, cria_error *err);
