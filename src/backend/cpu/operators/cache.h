/* cache.h: what the operators that write and read the cache share. `cache` is the instruction of a store or a borrow.
 */
#pragma once

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/operators.h"

static inline const cria_executor *cria_cache_owner(const cria_executor *executor, const cria_instruction *cache) {
    return cache->node->op == CRIA_OP_CACHE_BORROW ? executor->options.companion : executor;
}

static inline const cria_layer_layout *cria_cache_layout(const cria_executor *executor, const cria_instruction *cache) {
    return &cria_cache_owner(executor, cache)->layers[cache->node->cache_layer];
}

static inline const cria_run *cria_run_of(const cria_executor *executor, size_t row) {
    return &executor->batch.runs[executor->batch.rows[row].run];
}

/* That of the row's sequence. */
cria_cache_head cria_cache_find_head(const cria_executor *executor, const cria_instruction *cache, size_t row,
                                     size_t head);

/* Hands out a thread's scratch piece by piece. */
typedef struct {
    uint8_t *memory;
    size_t used_bytes;
    bool only_counts; /* It has no memory, and its pieces are NULL. */
} cria_carver;

static inline void *cria_carve(cria_carver *carver, size_t count, size_t size) {
    void *piece = carver->only_counts ? NULL : carver->memory + carver->used_bytes;
    carver->used_bytes += cria_round_up(count * size, 64);
    return piece;
}

/* All but the numbers. */
cria_query_part cria_carve_query_part(cria_carver *carver, size_t n_queries, size_t len);
