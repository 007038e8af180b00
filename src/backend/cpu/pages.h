/* pages.h: where keys and values lie within a page of the cache.
 *
 * A page holds its pool's layers one after another, a layer its heads, and a head its keys and then its values:
 *     keys    [d_key][position]           so that a vector of scores has a position in each lane
 *     values  [position][value_stride]    so that a vector of results has a feature in each lane
 * In Q8_0 these are bytes, and each is followed by f16 scales, one for each 32 features of one position:
 * [block][position] for keys and [position][block] for values. Q4_0 is the same with 16 bytes for such a block, of
 * which byte i has feature i in its low half and i + 16 in its high half, both signed.
 *
 * In I16 a lane holds two neighbouring terms of its sum, and each vector of lanes is read from start to end:
 *     keys    [position / 16][feature / 2][position % 16]
 *     values  [feature / 16][position / 2][feature % 16]
 * Each is followed by a float step for every position.
 *
 * A layer with a period keeps only the keys that are read, in the first places of the page. */
#pragma once

#include "base/span.h"
#include "graph/batch.h"
#include "graph/graph.h"

enum { CRIA_CACHE_BLOCK_LEN = 32 };

static inline size_t cria_n_cache_blocks(size_t n_features) {
    return cria_ceil_div(n_features, CRIA_CACHE_BLOCK_LEN);
}

static inline bool cria_has_cache_blocks(cria_type type) {
    return type == CRIA_TYPE_Q8_0 || type == CRIA_TYPE_Q4_0;
}

/* What one position's features take without their scales, in any type but I16. */
static inline size_t cria_code_bytes(cria_type type, size_t n_features) {
    if (type == CRIA_TYPE_Q4_0) return cria_n_cache_blocks(n_features) * CRIA_CACHE_BLOCK_LEN / 2;
    return n_features * (type == CRIA_TYPE_F32 ? 4 : type == CRIA_TYPE_Q8_0 ? 1 : 2);
}

static inline uint16_t *cria_block_scales(uint8_t *keys_or_values, cria_type type, size_t n_features) {
    return (uint16_t *)(keys_or_values + CRIA_PAGE_LEN * cria_code_bytes(type, n_features));
}

typedef struct {
    int16_t codes[2];
} cria_short_pair;

/* Features in I16 are filled up with zeros to whole vectors. */
static inline size_t cria_n_pairs(size_t n_features) {
    return cria_round_up(n_features, 16) / 2;
}

static inline float *cria_short_steps(uint8_t *keys_or_values, size_t n_features) {
    return (float *)(keys_or_values + CRIA_PAGE_LEN * cria_n_pairs(n_features) * sizeof(cria_short_pair));
}

typedef struct {
    cria_page_pool pool;
    cria_type key_type, value_type;
    size_t n_heads, d_key, d_value, window, period;
    bool is_latent;
    size_t value_stride;          /* d_value, rounded up to whole vectors. */
    size_t key_bytes, head_bytes; /* Of one head: its keys, and its keys and values. Multiples of 64. */
    size_t offset;                /* Of the layer within a page. */
} cria_layer_layout;

/* Puts a layer at the end of its pool's page, whose size grows by it. */
cria_layer_layout cria_cpu_page_add_layer(size_t page_bytes[CRIA_POOL_COUNT], cria_cache_layer layer,
                                          cria_type key_type, cria_type value_type);

/* One cache head of one sequence. */
typedef struct {
    const cria_layer_layout *layout;
    uint8_t *in_first_page; /* Where the head lies in page 0 of the pool. */
    size_t page_bytes;
    const uint32_t *pages;
} cria_cache_head;

static inline uint8_t *cria_keys_at(const cria_cache_head *head, size_t position) {
    return head->in_first_page + head->pages[position / CRIA_PAGE_LEN] * head->page_bytes;
}

static inline uint8_t *cria_values_at(const cria_cache_head *head, size_t position) {
    return cria_keys_at(head, position) + head->layout->key_bytes;
}

enum { CRIA_MAX_COPIED_POSITIONS = 16 };

/* Copies keys and values between heads of one layout. `len` is a power of two that divides both positions. */
void cria_cache_copy_positions(const cria_cache_head *from, size_t from_position, const cria_cache_head *to,
                               size_t to_position, size_t len);
