/* keeping.h: quantising a cached folder once, for load/kept.h to use from then on. */
#pragma once

#include "cria.h"

/* Does nothing if the result is there already, or if `folder` is not the cache's. The model loads without it, so
 * a disk that is full or read-only is only a warning, and the one failure is a cancellation. */
cria_status cria_hub_keep_quantised(const char *folder, const char *mix, uint32_t n_threads, cria_progress progress,
                                    cria_error *err);
