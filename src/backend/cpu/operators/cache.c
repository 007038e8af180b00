/* Finding a head in the cache, and writing to it. */
#include "backend/cpu/operators/cache.h"

#include "backend/cpu/kernels/page_store.h"

cria_cache_head cria_cache_find_head(const cria_executor *executor, const cria_instruction *cache, size_t row,
                                     size_t head) {
    const cria_executor *owner = cria_cache_owner(executor, cache);
    const cria_layer_layout *layout = cria_cache_layout(executor, cache);
    return (cria_cache_head){
        .layout = layout,
        .in_first_page = owner->pages[layout->pool].data + layout->offset + head * layout->head_bytes,
        .page_bytes = owner->page_bytes[layout->pool],
        .pages = cria_run_of(executor, row)->pages[layout->pool],
    };
}

cria_query_part cria_carve_query_part(cria_carver *carver, size_t n_queries, size_t len) {
    cria_query_part part = {.len = len};
    if (len == 0) return part;
    part.codes = cria_carve(carver, n_queries * cria_n_pairs(len), sizeof *part.codes);
    part.steps = cria_carve(carver, n_queries, sizeof *part.steps);
    part.scores = cria_carve(carver, n_queries * CRIA_SPAN_LEN, sizeof *part.scores);
    return part;
}

static void run_cache_store(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const cria_page_kernels *kernels = CRIA_KERNELS(cria_page_kernels, executor->level);
    const cria_layer_layout *layout = cria_cache_layout(executor, self);
    cria_view keys = cria_tile_view(executor, tile, self->inputs[0]);
    cria_view values = cria_tile_view(executor, tile, self->inputs[1]);
    for (size_t i = 0; i < tile->n_rows; i++)
        for (size_t h = 0; h < layout->n_heads; h++) {
            cria_cache_head head = cria_cache_find_head(executor, self, tile->first_row + i, h);
            kernels->store(&head, executor->batch.rows[tile->first_row + i].slot,
                           (const float *)cria_view_row(keys, i) + h * layout->d_key,
                           (const float *)cria_view_row(values, i) + h * layout->d_value);
        }
}

const cria_operator cria_cpu_cache_store = {CRIA_REACH_ROW, .run_tile = run_cache_store};
