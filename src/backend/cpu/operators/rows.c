/* Operators that stay within a row. */
#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/operators.h"
#include "base/elementary.h"
#include "graph/scalar.h"

static void run_row_kernel(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    void (*kernel)(const cria_row_call *) = CRIA_KERNELS(cria_row_kernels, executor->level)->by_op[self->node->op];
    const cria_instruction *first = self->inputs[0], *second = self->inputs[1] ? self->inputs[1] : first;
    cria_view x = cria_tile_view(executor, tile, first), y = cria_tile_view(executor, tile, second);
    cria_view out = cria_tile_view(executor, tile, self);
    cria_row_call call = {.node = self->node,
                          .weight = self->weights.vector,
                          .bias = self->weights.bias,
                          .x_width = first->width,
                          .y_width = second->width,
                          .len = tile->n_columns};
    for (size_t i = 0; i < tile->n_rows; i++) {
        call.x = cria_view_row(x, i);
        call.y = cria_view_row(y, i);
        call.out = cria_view_row(out, i);
        if (!tile->choices) call.position = executor->batch.rows[tile->first_row + i].position;
        kernel(&call);
    }
}

const cria_operator cria_cpu_elementwise = {CRIA_REACH_ELEMENT, .run_tile = run_row_kernel};
const cria_operator cria_cpu_rowwise = {CRIA_REACH_ROW, .run_tile = run_row_kernel};

static size_t selected_row(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile,
                           size_t i) {
    const cria_node *node = self->node;
    if (node->op == CRIA_OP_EMBED) return cria_row_select(&executor->batch.rows[tile->first_row + i], node->index);
    return cria_ngram_select(&node->ngram, cria_view_row(cria_tile_view(executor, tile, self->inputs[0]), i));
}

static void run_embed(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const cria_matrix *tied = self->weights.matrix;
    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        size_t index = selected_row(executor, self, tile, i);
        /* Reading the file instead would bring a second copy of the table into its cache. */
        if (tied && tied->panels)
            cria_matrix_gather(tied, index, cria_view_row(out, i));
        else
            cria_tensor_decode(self->node->weight, index, 0, self->width, cria_view_row(out, i));
    }
}

const cria_operator cria_cpu_embed = {CRIA_REACH_ROW, .run_tile = run_embed};

static void run_import(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const float *rows = executor->batch.imports[self->node->import_index];
    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; rows && i < tile->n_rows; i++)
        memcpy(cria_view_row(out, i), rows + (tile->first_row + i) * self->width, self->row_bytes);
}

const cria_operator cria_cpu_import = {CRIA_REACH_ROW, .run_tile = run_import};

static bool takes_second(const cria_batch *batch, cria_op op, size_t row) {
    return op == CRIA_OP_OVERLAY ? batch->rows[row].is_image : row >= batch->n_outputs;
}

static void run_merge_rows(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        const cria_instruction *source =
            self->inputs[takes_second(&executor->batch, self->node->op, tile->first_row + i)];
        memcpy(cria_view_row(out, i), cria_view_row(cria_tile_view(executor, tile, source), i), self->row_bytes);
    }
}

const cria_operator cria_cpu_merge_rows = {CRIA_REACH_ROW, .run_tile = run_merge_rows};

static void write_angles(const cria_rope_options *rope, const cria_row *row, float *cosines) {
    const float *frequencies = rope->frequencies + cria_row_first_frequency(row, rope);
    float *sines = cosines + 2 * rope->n_pairs;
    bool adjacent = rope->pairing == CRIA_ROPE_ADJACENT;
    for (size_t pair = 0; pair < rope->n_pairs; pair++) {
        /* Rounded as it was when the model was trained. */
        float angle = cria_row_turns(row, rope, pair) * frequencies[pair];
        double sine, cosine;
        cria_sincos(angle, &sine, &cosine);
        size_t first = adjacent ? 2 * pair : pair, second = first + (adjacent ? 1 : rope->n_pairs);
        cosines[first] = cosines[second] = (float)(rope->magnitude * cosine);
        sines[second] = (float)(rope->magnitude * sine);
        sines[first] = -sines[second];
    }
}

static void run_rope_angles(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++)
        write_angles(&self->node->rope, &executor->batch.rows[tile->first_row + i], cria_view_row(out, i));
}

const cria_operator cria_cpu_rope_angles = {CRIA_REACH_ROW, .run_tile = run_rope_angles};
