/* attend.h: what attention in floats and in integers share. */
#pragma once

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/vec_math.h"

enum {
    PAGE_VECS = CRIA_PAGE_LEN / VEC_LANES,
    TILE_QUERIES = 4,
    MAX_TILE_VECS = 4,
    TILE_SUMS = REG_COUNT / VEC_REGS > 8 ? 16 : 4, /* Vectors that stay in registers. */
};

/* The part of a range that lies within `len` positions from `first`, counted from there. */
static inline cria_range within(cria_range range, size_t first, size_t len) {
    return (cria_range){cria_min(cria_max(range.begin, first) - first, len),
                        cria_min(cria_max(range.end, first) - first, len)};
}

static inline cria_range whole_vecs(cria_range range) {
    return (cria_range){range.begin / VEC_LANES * VEC_LANES, cria_round_up(range.end, VEC_LANES)};
}

/* The slots of a page that any of some queries sees. */
static inline cria_range seen_by_any(const cria_query_block *block, size_t q, size_t n_queries, size_t page_begin) {
    cria_range positions = {block->visible[q].begin, block->visible[q + n_queries - 1].end};
    return within(positions, page_begin, CRIA_PAGE_LEN);
}

/* The places of a page for which some queries need scores, as whole vectors. */
static inline cria_range scored_by_any(const cria_query_block *block, size_t q, size_t n_queries, size_t page_begin) {
    cria_range slots = seen_by_any(block, q, n_queries, page_begin);
    size_t period = block->head.layout->period;
    return whole_vecs(period == 1 ? slots : (cria_range){0, slots.end / period});
}

/* The lanes from `first` on that lie in a range, of which they hold something. */
SIMD_INLINE vmask lanes_within(cria_range range, size_t first) {
    return ivec_and(ivec_not(vmask_first(cria_max(range.begin, first) - first)), vmask_first(range.end - first));
}

/* Makes the scores beside those seen minus infinity, up to whole vectors, and returns the largest. */
static inline float hide_and_find_largest(float *scores, cria_range seen) {
    cria_range vecs = whole_vecs(seen);
    vec hidden = vec_splat(-INFINITY), largest = hidden;
    const size_t edges[] = {vecs.begin, vecs.end - VEC_LANES};
    for (size_t i = 0; i < 2 && seen.end - seen.begin < vecs.end - vecs.begin; i++)
        vec_store(scores + edges[i], vec_select(lanes_within(seen, edges[i]), vec_load(scores + edges[i]), hidden));
    for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES) largest = vec_max(vec_load(scores + i), largest);
    return vec_largest(largest);
}
