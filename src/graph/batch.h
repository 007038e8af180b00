/* batch.h: the inputs of one step, as a table of rows. The host works out each row's facts once, and kernels only read
 * them. Batches are allocated, filled, sliced and packed here and nowhere else, and rows are copied whole, so a new
 * column concerns only cria_row, whoever sets it and whoever reads it. */
#pragma once

#include "graph/graph.h"
#include "graph/sampling.h"

enum { CRIA_PAGE_LEN = 64 }; /* Slots in a page of the cache. */

/* Layers with a window draw on a pool of their own, so that they can give pages back as a sequence advances. A page
 * holds its slots for all the layers of its pool. */
typedef enum { CRIA_POOL_FULL, CRIA_POOL_WINDOW, CRIA_POOL_COUNT } cria_page_pool;

static inline cria_page_pool cria_pool_for_window(size_t window) {
    return window ? CRIA_POOL_WINDOW : CRIA_POOL_FULL;
}

typedef struct {
    uint32_t begin, end;
} cria_range;

typedef struct {
    cria_token token;
    uint32_t slot;     /* Where its keys and values go: how many rows of its sequence come before it. */
    uint32_t position; /* Where the model takes it to be, in ropes, tables of positions and temperatures. */
    uint16_t y, x;     /* Its place in an image, which ropes may add to the position. */
    uint32_t segment;
    uint32_t is_image;
    uint32_t run;
    uint32_t is_long; /* Its text has more tokens than the graph's long_after. */
    /* The slots that it sees under each of the graph's masks, which may be none. Neither bound falls within a run. */
    cria_range visible[CRIA_MAX_MASKS];
} cria_row;

CRIA_ANY_DEVICE static inline uint32_t cria_row_select(const cria_row *row, cria_row_index index) {
    return index == CRIA_BY_TOKEN ? row->token : index == CRIA_BY_POSITION ? row->position : row->segment;
}

/* Where the row's list of frequencies begins. */
CRIA_ANY_DEVICE static inline size_t cria_row_first_frequency(const cria_row *row, const cria_rope_options *rope) {
    return row->is_long && rope->long_after ? rope->n_pairs : 0;
}

/* What a pair's frequency is multiplied by. */
CRIA_ANY_DEVICE static inline float cria_row_turns(const cria_row *row, const cria_rope_options *rope, uint32_t pair) {
    cria_rope_axes axes = rope->axes;
    uint32_t first_x = axes.n_plain + axes.n_y;
    bool by_y = axes.take_turns ? pair % 3 == 1 && pair / 3 < axes.n_y : pair >= axes.n_plain && pair < first_x;
    bool by_x = axes.take_turns ? pair % 3 == 2 && pair / 3 < axes.n_x : pair >= first_x && pair < first_x + axes.n_x;
    return (float)(row->position + (by_y ? row->y : by_x ? row->x : 0)) - (float)rope->lag;
}

/* Consecutive rows that have consecutive slots of one sequence. */
typedef struct {
    uint32_t n_rows, first_slot;
    /* Slot s lies in page pages[pool][s / CRIA_PAGE_LEN]. Entries that no row of the run can see are not valid, and a
     * batch drops the table of a pool that its graph does not use. Slots past the sequence's end hold anything, NaN
     * included. */
    const uint32_t *pages[CRIA_POOL_COUNT];
    uint32_t state_slot;       /* The sequence's recurrent state. */
    uint32_t is_long;          /* For its rows. */
    cria_adapter_mix adapters; /* Likewise. */

    /* The batch sets these. */
    uint32_t first_row;
    uint32_t n_pages; /* The entries of each table up to the last that a row writes or sees. */
} cria_run;

/* The first n_outputs rows are those whose results the host wants. A sequence has one run, or two that are listed one
 * after the other: its rows without output, then its output rows. No run crosses row n_outputs. */
typedef struct {
    uint32_t n_rows, n_outputs, n_runs;
    cria_row *rows;
    cria_run *runs;
    cria_sample_row *samples; /* One for each output row, if the graph has logits. */
    /* For each of the graph's: its node's rows, one after another, or NULL if no result depends on them. Borrowed. */
    const float *const *imports;

    /* For filling it. */
    const cria_graph *graph;
    bool uses_pool[CRIA_POOL_COUNT];
    uint32_t n_outputs_added;
} cria_batch;

CRIA_ANY_DEVICE static inline size_t cria_count_rows(cria_rows rows, size_t n_all, size_t n_outputs) {
    return rows == CRIA_ROWS_ALL ? n_all : rows == CRIA_ROWS_OUTPUT ? n_outputs : 0;
}

static inline size_t cria_batch_count(const cria_batch *batch, cria_rows rows) {
    return cria_count_rows(rows, batch->n_rows, batch->n_outputs);
}

/* ---- Filling ---- */

typedef struct {
    uint32_t max_rows, max_outputs, max_runs;
    uint32_t max_positions; /* Of one sequence. */
} cria_batch_limits;

/* Makes room in the arena for the largest step. The graph is finished, and outlives the batch. False when memory runs
 * out. */
bool cria_batch_init(cria_batch *batch, const cria_graph *graph, cria_batch_limits limits, cria_arena *arena);

/* Drops the rows, and leaves the samples and imports. The runs that follow must bring `n_outputs` output rows. */
void cria_batch_begin(cria_batch *batch, uint32_t n_outputs);
/* Returns the first row of the run, which may be empty. Each row starts with token and segment 0, its slot as its
 * position, and a horizon just past itself. */
uint32_t cria_batch_add_run(cria_batch *batch, cria_run run, bool is_output);
/* Makes a row see the slots below `horizon`, where a mask allows: a row in a span sees up to the span's end. Slots past
 * its own must be this batch's. */
void cria_batch_set_horizon(cria_batch *batch, uint32_t row, uint32_t horizon);
/* For a tower, which fills its cache before any row attends: makes a row see just these slots under every mask. */
void cria_batch_show(cria_batch *batch, uint32_t row, cria_range slots);

/* ---- Slicing ---- */

/* Some rows of a batch that can run as a batch of their own, after the slices before them. */
typedef struct {
    cria_range outputs, others;
} cria_batch_slice;

/* In the order in which slices take them, output rows come last, so each sequence's rows stay in order. This takes the
 * rows from `begin` up to `end` in that order, and as many more as it must so that none sees a row that is left.
 * `begin` is 0, or where the last slice ended. */
cria_batch_slice cria_batch_cut(const cria_batch *batch, uint32_t begin, uint32_t end);

static inline cria_batch_slice cria_batch_whole(const cria_batch *batch) {
    return (cria_batch_slice){{0, batch->n_outputs}, {batch->n_outputs, batch->n_rows}};
}

static inline uint32_t cria_batch_slice_len(cria_batch_slice slice) {
    return slice.outputs.end - slice.outputs.begin + slice.others.end - slice.others.begin;
}

/* Copies a slice's rows of a value to their places among the whole batch's. */
void cria_batch_scatter(cria_batch_slice slice, cria_rows rows, size_t row_bytes, const void *from, void *to);

/* ---- Packing ---- */

/* The start of a block of memory that has all that a batch points to, but for its samples. The block can outlive the
 * batch that it was made from, and travel to another device or machine. */
typedef struct {
    cria_batch batch;
    size_t size_bytes; /* Of the block: a multiple of 16. */
    size_t n_imports;
    uintptr_t address; /* Where the batch's pointers take the block to be. */
} cria_packed_batch;

/* In these two, `importer` is the graph whose imports go along, or NULL to leave them out. Rows and runs lie at offsets
 * that depend only on their numbers. */
size_t cria_batch_most_packed_bytes(cria_batch_limits limits, const cria_graph *importer);
void cria_batch_pack(const cria_batch *batch, cria_batch_slice slice, const cria_graph *importer,
                     cria_packed_batch *out);
/* Makes the pointers right for a copy of the block at `address`, which may be its own. */
void cria_batch_relocate(cria_packed_batch *packed, const void *address);
