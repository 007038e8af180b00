#include "graph/batch.h"

#include "base/span.h"

/* ---- Filling ---- */

bool cria_batch_init(cria_batch *batch, const cria_graph *graph, cria_batch_limits limits, cria_arena *arena) {
    *batch = (cria_batch){.rows = cria_arena_alloc(arena, limits.max_rows, sizeof *batch->rows),
                          .runs = cria_arena_alloc(arena, limits.max_runs, sizeof *batch->runs),
                          .samples = cria_arena_alloc(arena, limits.max_outputs, sizeof *batch->samples),
                          .graph = graph};
    for (const cria_node *node = graph->nodes.data; node < graph->nodes.data + graph->nodes.len; node++)
        if (cria_traits_of(node->op).result == CRIA_GIVES_CACHE)
            batch->uses_pool[cria_pool_for_window(cria_graph_cache_layer(graph, node).window)] = true;
    return batch->rows && batch->runs && batch->samples;
}

void cria_batch_begin(cria_batch *batch, uint32_t n_outputs) {
    batch->n_rows = batch->n_outputs = n_outputs;
    batch->n_runs = batch->n_outputs_added = 0;
}

/* The only rule about masks. A window counts from the row itself, within a span too. */
static cria_range visible_under(cria_mask mask, uint32_t slot, uint32_t horizon) {
    size_t next = slot + 1, end = mask.ignores_spans ? next : horizon;
    if (!mask.window) return (cria_range){0, end};
    size_t begin = mask.shape == CRIA_WINDOW_CHUNK ? slot - slot % mask.window : next - cria_min(next, mask.window);
    if (mask.shape == CRIA_WINDOW_CHUNK) end = cria_min(end, begin + mask.window);
    if (mask.shape == CRIA_WINDOW_AROUND) end = cria_min(end, slot + mask.window);
    return (cria_range){cria_min(begin, end), end};
}

void cria_batch_set_horizon(cria_batch *batch, uint32_t row, uint32_t horizon) {
    cria_row *it = &batch->rows[row];
    for (size_t i = 0; i < batch->graph->n_masks; i++)
        it->visible[i] = visible_under(batch->graph->masks[i], it->slot, horizon);
    cria_run *run = &batch->runs[it->run];
    run->n_pages = cria_max(run->n_pages, cria_ceil_div(horizon, CRIA_PAGE_LEN));
}

void cria_batch_show(cria_batch *batch, uint32_t row, cria_range slots) {
    cria_batch_set_horizon(batch, row, slots.end);
    for (size_t i = 0; i < batch->graph->n_masks; i++) batch->rows[row].visible[i] = slots;
}

uint32_t cria_batch_add_run(cria_batch *batch, cria_run run, bool is_output) {
    uint32_t *n_added = is_output ? &batch->n_outputs_added : &batch->n_rows;
    run.first_row = *n_added;
    if (run.n_rows == 0) return run.first_row;
    *n_added += run.n_rows;
    run.n_pages = 0;
    for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++)
        if (!batch->uses_pool[pool]) run.pages[pool] = NULL;
    batch->runs[batch->n_runs] = run;
    for (uint32_t row = run.first_row, slot = run.first_slot; row < *n_added; row++, slot++) {
        batch->rows[row] = (cria_row){.slot = slot, .position = slot, .run = batch->n_runs, .is_long = run.is_long};
        cria_batch_set_horizon(batch, row, slot + 1);
    }
    batch->n_runs++;
    return run.first_row;
}

/* ---- Slicing. A row's turn is its place in the order of slices. ---- */

static uint32_t count_others(const cria_batch *batch) {
    return batch->n_rows - batch->n_outputs;
}

static uint32_t turn_of(const cria_batch *batch, uint32_t row) {
    return (row + count_others(batch)) % batch->n_rows;
}

/* The last row that this one sees, or itself. */
static uint32_t furthest_seen(const cria_batch *batch, uint32_t row) {
    const cria_row *it = &batch->rows[row];
    uint32_t end = it->slot + 1;
    for (size_t i = 0; i < CRIA_MAX_MASKS; i++) end = cria_max(end, it->visible[i].end);
    const cria_run *run = &batch->runs[it->run];
    if (end > run->first_slot + run->n_rows) run++;
    return run->first_row + (end - 1 - run->first_slot);
}

cria_batch_slice cria_batch_cut(const cria_batch *batch, uint32_t begin, uint32_t end) {
    for (uint32_t turn = begin; turn < end && end < batch->n_rows; turn++) {
        uint32_t row = (turn + batch->n_outputs) % batch->n_rows;
        end = cria_max(end, turn_of(batch, furthest_seen(batch, row)) + 1);
    }
    uint32_t others_begin = cria_min(begin, count_others(batch)), others_end = cria_min(end, count_others(batch));
    return (cria_batch_slice){.outputs = {begin - others_begin, end - others_end},
                              .others = {batch->n_outputs + others_begin, batch->n_outputs + others_end}};
}

static uint32_t len_of(cria_range range) {
    return range.end - range.begin;
}

static void copy_rows(void *to, size_t to_row, const void *from, size_t from_row, size_t n_rows, size_t row_bytes) {
    if (n_rows)
        memcpy((uint8_t *)to + to_row * row_bytes, (const uint8_t *)from + from_row * row_bytes, n_rows * row_bytes);
}

static void gather(cria_batch_slice slice, cria_rows rows, size_t row_bytes, const void *from, void *to) {
    if (rows >= CRIA_ROWS_OUTPUT) copy_rows(to, 0, from, slice.outputs.begin, len_of(slice.outputs), row_bytes);
    if (rows == CRIA_ROWS_ALL)
        copy_rows(to, len_of(slice.outputs), from, slice.others.begin, len_of(slice.others), row_bytes);
}

void cria_batch_scatter(cria_batch_slice slice, cria_rows rows, size_t row_bytes, const void *from, void *to) {
    if (rows >= CRIA_ROWS_OUTPUT) copy_rows(to, slice.outputs.begin, from, 0, len_of(slice.outputs), row_bytes);
    if (rows == CRIA_ROWS_ALL)
        copy_rows(to, slice.others.begin, from, len_of(slice.outputs), len_of(slice.others), row_bytes);
}

/* ---- Packing ---- */

static size_t padded_bytes(size_t count, size_t size) {
    return cria_round_up(count * size, 16);
}

static size_t count_imports(const cria_graph *importer) {
    return importer ? importer->imports.len : 0;
}

static const cria_node *import_at(const cria_graph *importer, size_t index) {
    return cria_graph_node(importer, importer->imports.data[index]);
}

size_t cria_batch_most_packed_bytes(cria_batch_limits limits, const cria_graph *importer) {
    size_t table_bytes = padded_bytes(cria_ceil_div(limits.max_positions, CRIA_PAGE_LEN), sizeof(uint32_t));
    size_t size_bytes = padded_bytes(1, sizeof(cria_packed_batch)) + padded_bytes(limits.max_rows, sizeof(cria_row)) +
                        padded_bytes(limits.max_runs, sizeof(cria_run)) +
                        table_bytes * CRIA_POOL_COUNT * limits.max_runs +
                        padded_bytes(count_imports(importer), sizeof(float *));
    for (size_t i = 0; i < count_imports(importer); i++) {
        const cria_node *node = import_at(importer, i);
        size_bytes +=
            padded_bytes(cria_count_rows(node->rows, limits.max_rows, limits.max_outputs), cria_node_row_bytes(node));
    }
    return size_bytes;
}

static void *extend(cria_packed_batch *packed, size_t count, size_t size) {
    void *items = (uint8_t *)packed + packed->size_bytes;
    packed->size_bytes += padded_bytes(count, size);
    return items;
}

/* What the slice has of a run, with the slice's numbers for its rows. */
static cria_run slice_run(const cria_batch *batch, cria_batch_slice slice, cria_run run) {
    bool is_output = run.first_row < batch->n_outputs;
    cria_range taken = is_output ? slice.outputs : slice.others;
    uint32_t begin = cria_max(taken.begin, run.first_row), end = cria_min(taken.end, run.first_row + run.n_rows);
    run.n_rows = end > begin ? end - begin : 0;
    run.first_slot += begin - run.first_row;
    run.first_row = begin - taken.begin + (is_output ? 0 : len_of(slice.outputs));
    return run;
}

static void pack_runs(const cria_batch *batch, cria_batch_slice slice, cria_packed_batch *packed) {
    cria_batch *copy = &packed->batch;
    copy->runs = extend(packed, 0, sizeof *copy->runs);
    for (uint32_t i = 0; i < batch->n_runs; i++) {
        cria_run run = slice_run(batch, slice, batch->runs[i]);
        if (run.n_rows == 0) continue;
        for (uint32_t row = run.first_row; row < run.first_row + run.n_rows; row++) copy->rows[row].run = copy->n_runs;
        copy->runs[copy->n_runs++] = run;
    }
    extend(packed, copy->n_runs, sizeof *copy->runs);
    for (cria_run *run = copy->runs; run < copy->runs + copy->n_runs; run++)
        for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++)
            if (run->pages[pool])
                run->pages[pool] = memcpy(extend(packed, run->n_pages, sizeof(uint32_t)), run->pages[pool],
                                          run->n_pages * sizeof(uint32_t));
}

static void pack_imports(const cria_batch *batch, cria_batch_slice slice, const cria_graph *importer,
                         cria_packed_batch *packed) {
    const float **imports = extend(packed, packed->n_imports, sizeof *imports);
    for (size_t i = 0; i < packed->n_imports; i++) {
        imports[i] = NULL;
        if (!batch->imports[i]) continue;
        const cria_node *node = import_at(importer, i);
        float *numbers = extend(packed, cria_batch_count(&packed->batch, node->rows), cria_node_row_bytes(node));
        gather(slice, node->rows, cria_node_row_bytes(node), batch->imports[i], numbers);
        imports[i] = numbers;
    }
    packed->batch.imports = imports;
}

void cria_batch_pack(const cria_batch *batch, cria_batch_slice slice, const cria_graph *importer,
                     cria_packed_batch *out) {
    *out = (cria_packed_batch){.batch = {.n_rows = cria_batch_slice_len(slice),
                                         .n_outputs = len_of(slice.outputs),
                                         .samples = batch->samples ? batch->samples + slice.outputs.begin : NULL},
                               .size_bytes = padded_bytes(1, sizeof *out),
                               .n_imports = count_imports(importer),
                               .address = (uintptr_t)out};
    out->batch.rows = extend(out, out->batch.n_rows, sizeof(cria_row));
    gather(slice, CRIA_ROWS_ALL, sizeof(cria_row), batch->rows, out->batch.rows);
    pack_runs(batch, slice, out);
    pack_imports(batch, slice, importer, out);
}

/* Where one of the batch's pointers leads in a copy of the block at `address`. */
static void *within_copy(const cria_packed_batch *packed, const void *pointer, const void *address) {
    return pointer ? (uint8_t *)address + ((uintptr_t)pointer - packed->address) : NULL;
}

void cria_batch_relocate(cria_packed_batch *packed, const void *address) {
    cria_batch *batch = &packed->batch;
    cria_run *runs = within_copy(packed, batch->runs, packed);
    const float **imports = within_copy(packed, batch->imports, packed);
    for (cria_run *run = runs; run < runs + batch->n_runs; run++)
        for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++)
            run->pages[pool] = within_copy(packed, run->pages[pool], address);
    for (size_t i = 0; i < packed->n_imports; i++) imports[i] = within_copy(packed, imports[i], address);
    batch->rows = within_copy(packed, batch->rows, address);
    batch->runs = within_copy(packed, batch->runs, address);
    batch->imports = within_copy(packed, batch->imports, address);
    batch->samples = NULL;
    packed->address = (uintptr_t)address;
}
