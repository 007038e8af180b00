/* sizes.h: from an engine's options, its model and the memory there is, to the sizes of everything that it holds. */
#pragma once

#include "cache/cache.h"
#include "load/loaded.h"

typedef struct {
    uint32_t n_ctx;
    cria_cache_shape cache;
    cria_executor_options executor;
} cria_engine_sizes;

/* Also builds the graph, which depends on the context's length. The caller destroys it, after a failure too. */
cria_status cria_engine_choose_sizes(const cria_model *model, const cria_engine_options *options, uint32_t max_draft,
                                     cria_engine_sizes *sizes, cria_graph **graph, cria_error *err);
