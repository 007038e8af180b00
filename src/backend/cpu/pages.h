/* pages.h: where keys and values lie within a page of the cache.
 *
 * A page holds its pool's layers one after another, a layer its heads, and a head its keys and then its values:
 *     keys    [d_key][position]           so that a vector of scores has a position in each lane
 *     values  [position][value_stride]    so that a vector of results has a feature in each lane
 * In Q8_0 these are bytes, and each is followed by f16 scales, one for each 32 features of one position:
 * [block][position] for keys and [position][block] for values. */
#pragma once

#include "graph/batch.h"
#include "graph/graph.h"

enum { CRIA_CACHE_BLOCK_LEN = 32 };

typedef struct {
    cria_page_pool pool;
    cria_type key_type, value_type;
    size_t n_heads, d_key, d_value, window;
    size_t value_stride;          /* d_value, rounded up to whole vectors. */
    size_t key_bytes, head_bytes; /* Of one head: its keys, and its keys and values. Multiples of 64. */
    size_t offset;                /* Of the layer within a page. */
} cria_layer_layout;

/* Puts a layer at the end of its pool's page, whose size grows by it. */
cria_layer_layout cria_cpu_page_add_layer(size_t page_bytes[CRIA_POOL_COUNT], cria_cache_layer layer,
                                          cria_type key_type, cria_type value_type);
