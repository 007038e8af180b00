/* chunk.h: some of a step's rows as a batch of their own. It has its own copy of all but the sampling rows, so one
 * without outputs can outlive its step. */
#pragma once

#include "base/span.h"
#include "graph/backend.h"

typedef struct {
    uint32_t first, len;
} cria_row_range;

typedef struct {
    cria_batch batch;               /* Its arrays are those below. */
    cria_row_range outputs, others; /* Where its rows lie in the step. */
    size_t stage;                   /* The next that it goes through. */
    cria_run *runs;
    cria_token *tokens;
    uint32_t *positions, *segments, *pages;
} cria_chunk;

/* Makes room for the largest step. False when memory runs out. */
bool cria_chunk_init(cria_chunk *chunk, const cria_executor_options *limits, cria_arena *arena);

/* Takes one of `n_chunks` equal shares. Output rows go last, so each sequence's positions stay in order. */
void cria_chunk_take(cria_chunk *chunk, const cria_batch *step, uint32_t index, uint32_t n_chunks);

/* Copies the chunk's rows of a value to their places among the step's. */
void cria_chunk_scatter(const cria_chunk *chunk, cria_rows rows, size_t row_bytes, const void *from, void *to);

/* How many entries of its page tables a run can use. */
static inline size_t cria_run_n_pages(const cria_run *run) {
    return cria_ceil_div(cria_max(run->sequence_len, run->first_position + run->n_rows), CRIA_PAGE_LEN);
}
