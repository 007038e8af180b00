#include "backend/stages/chunk.h"

bool cria_chunk_init(cria_chunk *chunk, const cria_executor_options *limits, cria_arena *arena) {
    size_t table_len = cria_ceil_div(limits->max_positions, CRIA_PAGE_LEN);
    *chunk = (cria_chunk){
        .runs = cria_arena_alloc(arena, limits->max_runs, sizeof *chunk->runs),
        .tokens = cria_arena_alloc(arena, limits->max_rows, sizeof *chunk->tokens),
        .positions = cria_arena_alloc(arena, limits->max_rows, sizeof *chunk->positions),
        .segments = cria_arena_alloc(arena, limits->max_rows, sizeof *chunk->segments),
        .pages = cria_arena_alloc(arena, limits->max_runs * CRIA_POOL_COUNT, table_len * sizeof *chunk->pages),
    };
    return chunk->runs && chunk->tokens && chunk->positions && chunk->segments && chunk->pages;
}

static cria_row_range intersect(cria_row_range a, cria_row_range b) {
    uint32_t first = cria_max(a.first, b.first), end = cria_min(a.first + a.len, b.first + b.len);
    return (cria_row_range){first, end > first ? end - first : 0};
}

static void gather(const cria_chunk *chunk, const uint32_t *from, uint32_t *to) {
    memcpy(to, from + chunk->outputs.first, chunk->outputs.len * sizeof *to);
    memcpy(to + chunk->outputs.len, from + chunk->others.first, chunk->others.len * sizeof *to);
}

static void take_runs(cria_chunk *chunk, const cria_batch *step) {
    uint32_t *table = chunk->pages;
    for (const cria_run *whole = step->runs; whole < step->runs + step->n_runs; whole++) {
        bool is_output = whole->first_row < step->n_outputs;
        cria_row_range ours = is_output ? chunk->outputs : chunk->others;
        cria_row_range rows = intersect(ours, (cria_row_range){whole->first_row, whole->n_rows});
        if (rows.len == 0) continue;
        cria_run *run = &chunk->runs[chunk->batch.n_runs++];
        *run = *whole;
        run->first_row = rows.first - ours.first + (is_output ? 0 : chunk->outputs.len);
        run->n_rows = rows.len;
        run->first_position += rows.first - whole->first_row;
        size_t n_pages = cria_run_n_pages(run);
        for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++, table += n_pages)
            run->pages[pool] = memcpy(table, whole->pages[pool], n_pages * sizeof *table);
    }
}

void cria_chunk_take(cria_chunk *chunk, const cria_batch *step, uint32_t index, uint32_t n_chunks) {
    uint32_t begin = (uint64_t)step->n_rows * index / n_chunks, end = (uint64_t)step->n_rows * (index + 1) / n_chunks;
    uint32_t n_others = step->n_rows - step->n_outputs;
    uint32_t others_begin = cria_min(begin, n_others), others_end = cria_min(end, n_others);
    chunk->others = (cria_row_range){step->n_outputs + others_begin, others_end - others_begin};
    chunk->outputs = (cria_row_range){begin - others_begin, end - begin - chunk->others.len};
    chunk->stage = 0;
    chunk->batch = (cria_batch){.n_rows = end - begin,
                                .n_outputs = chunk->outputs.len,
                                .runs = chunk->runs,
                                .tokens = chunk->tokens,
                                .positions = chunk->positions,
                                .segments = chunk->segments,
                                .samples = step->samples ? step->samples + chunk->outputs.first : NULL};
    gather(chunk, step->tokens, chunk->tokens);
    gather(chunk, step->positions, chunk->positions);
    gather(chunk, step->segments, chunk->segments);
    take_runs(chunk, step);
}

void cria_chunk_scatter(const cria_chunk *chunk, cria_rows rows, size_t row_bytes, const void *from, void *to) {
    size_t output_bytes = chunk->outputs.len * row_bytes;
    if (output_bytes) memcpy((uint8_t *)to + chunk->outputs.first * row_bytes, from, output_bytes);
    if (rows == CRIA_ROWS_ALL)
        memcpy((uint8_t *)to + chunk->others.first * row_bytes, (const uint8_t *)from + output_bytes,
               chunk->others.len * row_bytes);
}
