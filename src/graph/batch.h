/* batch.h: the inputs of one step. */
#pragma once

#include "graph/sampling.h"

enum { CRIA_PAGE_LEN = 64 }; /* Positions in a page of the cache. */

/* Layers with a window draw on a pool of their own, so that they can give pages back as a sequence advances. A page
 * holds its positions for all the layers of its pool. */
typedef enum { CRIA_POOL_FULL, CRIA_POOL_WINDOW, CRIA_POOL_COUNT } cria_page_pool;

/* Consecutive rows that are consecutive positions of one sequence. */
typedef struct {
    uint32_t first_row, n_rows;
    uint32_t first_position;
    uint32_t sequence_len; /* Where bidirectional attention ends: as a rule, one past the step's last position. */
    /* Position p lies in page pages[pool][p / CRIA_PAGE_LEN]. Entries that no row of the run can see are not valid.
     * A page's slots past the sequence's end hold anything, NaN included. */
    const uint32_t *pages[CRIA_POOL_COUNT];
    uint32_t state_slot; /* The sequence's recurrent state. */
} cria_run;

/* The first n_outputs rows are those whose results the host wants. A sequence has one run, or two that are listed one
 * after the other: its rows without output, then its output rows. No run crosses row n_outputs. */
typedef struct {
    uint32_t n_rows, n_outputs, n_runs;
    const cria_run *runs;
    const cria_token *tokens; /* These three have an entry for each row. */
    const uint32_t *positions;
    const uint32_t *segments;
    const cria_sample_row *samples; /* One for each output row, if the graph has logits. */
    const float *const *imports;    /* For each of the graph's: its node's rows, one after another. */
} cria_batch;
