/* Low-rank adapters (graph/adapters.h). While a few rows generate, their cost is that of reading them, so each part of
 * an adapter goes to one thread, which uses it for all the rows that chose it. `up` is elementwise once h is there, and
 * so joins the task of the product that it adds to. */
#include "backend/cpu/kernels/adapters.h"

#include "backend/cpu/kernels/product.h"
#include "backend/cpu/operators.h"
#include "base/half.h"

#include <stdio.h>

static const cria_adapter_mix *mix_of(const cria_executor *executor, size_t row) {
    return &executor->batch.runs[executor->batch.rows[row].run].adapters;
}

static cria_adapter_slot slot_of(const cria_adapter_site *site, cria_adapter_use use) {
    return use.adapter < site->n_slots ? site->slots[use.adapter] : (cria_adapter_slot){0};
}

static size_t slice_of(const cria_executor *executor, const cria_instruction *experts, size_t row, size_t part) {
    return experts ? ((const uint32_t *)cria_buffer_row(executor, experts, row))[part] : 0;
}

static const uint16_t *halves_of(const cria_instruction *self) {
    return (const uint16_t *)self->node->weight->data;
}

/* These streams are a few kilobytes long, and so end before the CPU's own prefetching would pay. */
static void prefetch(const uint16_t *weights, size_t len) {
    for (size_t i = 0; i < len; i += CRIA_CACHE_LINE / sizeof *weights)
        cria_prefetch_weights((const uint8_t *)(weights + i));
}

/* ---- Down. An item is CRIA_ADAPTER_RANK_STEP numbers of h, for some rows. ---- */

enum { ITEM_ROWS = 32 };

typedef struct {
    const cria_executor *executor;
    const cria_instruction *self;
    size_t n_rows, n_across;
} down_grid;

/* `last_read` is the part of A that the item has just used. */
static void project_row(const down_grid *grid, size_t row, cria_adapter_use use, size_t column,
                        const uint16_t **last_read) {
    const cria_executor *executor = grid->executor;
    const cria_instruction *self = grid->self, *x = self->inputs[0];
    const cria_adapter_site *site = &self->node->adapters;
    cria_adapter_slot slot = slot_of(site, use);
    if (column < slot.first || column >= slot.first + slot.rank) return;
    size_t len = site->n_inputs, stride = cria_adapter_padded(len);
    float factor = use.scale * slot.factor;
    for (size_t part = 0; part * site->total_rank < self->width; part++) {
        size_t start = cria_adapter_offset(site, slot, slice_of(executor, self->inputs[1], row, part), len);
        const uint16_t *weights = halves_of(self) + start + (column - slot.first) * stride;
        float *out = (float *)cria_buffer_row(executor, self, row) + part * site->total_rank + column;
        if (!x) {
            size_t index = cria_row_select(&executor->batch.rows[row], (cria_row_index)site->index);
            for (size_t k = 0; k < CRIA_ADAPTER_RANK_STEP; k++)
                out[k] = factor * cria_f16_to_f32(weights[k * stride + index]);
            continue;
        }
        if (weights != *last_read) prefetch(weights, CRIA_ADAPTER_RANK_STEP * stride);
        *last_read = weights;
        const float *inputs = (const float *)cria_buffer_row(executor, x, row) + (x->width > len ? part * len : 0);
        CRIA_KERNELS(cria_adapter_kernels, executor->level)->down(weights, (cria_f32_span){inputs, len}, factor, out);
    }
}

static void run_down_item(void *context, size_t item, CRIA_UNUSED size_t thread) {
    const down_grid *grid = context;
    size_t first_row = item / grid->n_across * ITEM_ROWS, column = item % grid->n_across * CRIA_ADAPTER_RANK_STEP;
    const uint16_t *last_read = NULL;
    for (size_t row = first_row; row < cria_min(grid->n_rows, first_row + ITEM_ROWS); row++) {
        const cria_adapter_mix *mix = mix_of(grid->executor, row);
        for (size_t i = 0; i < mix->len; i++) project_row(grid, row, mix->uses[i], column, &last_read);
    }
}

static bool uses_any_adapter(const cria_batch *batch) {
    for (size_t i = 0; i < batch->n_runs; i++)
        if (batch->runs[i].adapters.len) return true;
    return false;
}

static void run_down(const cria_executor *executor, const cria_instruction *self) {
    if (!uses_any_adapter(&executor->batch)) return;
    down_grid grid = {executor, self, cria_batch_count(&executor->batch, self->rows),
                      self->node->adapters.total_rank / CRIA_ADAPTER_RANK_STEP};
    cria_pool_run(executor->pool, cria_ceil_div(grid.n_rows, ITEM_ROWS) * grid.n_across, run_down_item, &grid);
}

static void name_down(CRIA_UNUSED const cria_executor *executor, CRIA_UNUSED const cria_instruction *self,
                      cria_profile_line *line) {
    snprintf(line->name, sizeof line->name, "adapters' inputs");
}

const cria_operator cria_cpu_adapter_down = {CRIA_REACH_STEP, .run_step = run_down, .count_work = name_down};

/* ---- Up ---- */

/* A tile begins at a whole block of outputs. With experts it has whole rows, as their tasks take no `up`. */
static void add_adapter(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile, size_t row,
                        cria_adapter_use use, const float *y, float *out) {
    const cria_adapter_site *site = &self->node->adapters;
    cria_adapter_slot slot = slot_of(site, use);
    cria_up_call call = {.rank = slot.rank, .scale = use.scale, .len = cria_min(tile->n_columns, site->n_outputs)};
    if (slot.vectors) {
        call.gain = self->weights.bias + (size_t)(slot.vectors - 1) * site->n_outputs + tile->first_column;
        call.offset = call.gain + site->n_outputs;
    }
    bool is_new = row == 0 || mix_of(executor, row) != mix_of(executor, row - 1);
    for (size_t part = 0; part * site->n_outputs < self->width; part++) {
        size_t start = cria_adapter_offset(site, slot, slice_of(executor, self->inputs[2], row, part), site->n_outputs);
        call.weights = halves_of(self) + start + tile->first_column * slot.rank;
        call.h = (const float *)cria_buffer_row(executor, self->inputs[1], row) + part * site->total_rank + slot.first;
        call.y = y + part * site->n_outputs;
        call.out = out + part * site->n_outputs;
        if (is_new) prefetch(call.weights, call.len * slot.rank);
        CRIA_KERNELS(cria_adapter_kernels, executor->level)->up(&call);
    }
}

static void run_up(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view ys = cria_tile_view(executor, tile, self->inputs[0]), outs = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        const cria_adapter_mix *mix = mix_of(executor, tile->first_row + i);
        const float *y = cria_view_row(ys, i);
        float *out = cria_view_row(outs, i);
        for (const cria_adapter_use *use = mix->uses; use < mix->uses + mix->len; use++) {
            if (slot_of(&self->node->adapters, *use).rank == 0) continue;
            add_adapter(executor, self, tile, tile->first_row + i, *use, y, out);
            y = out;
        }
        if (y != out) memcpy(out, y, tile->n_columns * sizeof *out);
    }
}

const cria_operator cria_cpu_adapter_up = {CRIA_REACH_ELEMENT, .run_tile = run_up};

/* ---- Blend ---- */

static void run_blend(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view ys = cria_tile_view(executor, tile, self->inputs[0]);
    cria_view others = cria_tile_view(executor, tile, self->inputs[1]), outs = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        size_t row = tile->choices ? tile->chosen_by[tile->first_row + i] : tile->first_row + i;
        float scale = cria_adapter_scale(mix_of(executor, row), self->node->adapter), *out = cria_view_row(outs, i);
        const float *y = cria_view_row(ys, i), *other = cria_view_row(others, i);
        if (scale == 0 || scale == 1)
            memcpy(out, scale == 0 ? y : other, tile->n_columns * sizeof *out);
        else
            for (size_t j = 0; j < tile->n_columns; j++) out[j] = y[j] + scale * (other[j] - y[j]);
    }
}

const cria_operator cria_cpu_adapter_blend = {CRIA_REACH_ELEMENT, .run_tile = run_blend};
