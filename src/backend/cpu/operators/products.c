/* Products with weight matrices, dense and by expert. */
#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/operators.h"

#include <stdio.h>

static void run_prepare_input(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const cria_matrix *matrix = self->weights.matrix;
    size_t part_len = matrix->n_inputs, part_bytes = cria_input_bytes(matrix->input, part_len);
    cria_view x = cria_tile_view(executor, tile, self->inputs[0]), out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++)
        for (size_t part = 0; part * part_len < self->width; part++)
            cria_input_prepare(executor->level, matrix->input, (const float *)cria_view_row(x, i) + part * part_len,
                               part_len, (uint8_t *)cria_view_row(out, i) + part * part_bytes);
}

const cria_operator cria_cpu_prepare_input = {CRIA_REACH_ROW, .run_tile = run_prepare_input};

/* ---- Dense products ---- */

static size_t kernel_scratch_bytes(const cria_matrix *matrix) {
    return cria_round_up(cria_matrix_scratch_bytes(matrix), 64);
}

/* For a matrix that is not kept in panels: packs one at a time, after the kernel's scratch. */
static void multiply_from_file(cria_cpu_level level, const cria_tensor *tensor, const cria_product *whole) {
    cria_matrix piece = *whole->matrix;
    piece.n_slices = piece.n_panels = 1;
    piece.panels = (uint8_t *)whole->scratch + kernel_scratch_bytes(whole->matrix);
    cria_product product = *whole;
    product.matrix = &piece;
    product.slice = product.first_panel = 0;
    product.n_panels = 1;
    for (size_t i = 0; i < whole->n_panels; i++, product.out += piece.n_outputs) {
        size_t panel = whole->first_panel + i;
        piece.n_outputs = cria_min(CRIA_PANEL_ROWS, whole->matrix->n_outputs - panel * CRIA_PANEL_ROWS);
        cria_matrix_pack_range(tensor, whole->slice, panel, 1, whole->scratch, piece.panels);
        cria_matrix_multiply(level, &product);
    }
}

/* `product` comes with its inputs, results and scratch; the rest is the tile's. */
static void multiply(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile,
                     cria_product product) {
    product.matrix = self->weights.matrix;
    product.slice = tile->expert;
    product.first_panel = tile->first_column / CRIA_PANEL_ROWS;
    product.n_panels = cria_ceil_div(tile->n_columns, CRIA_PANEL_ROWS);
    product.n_rows = tile->n_rows;
    if (product.matrix->panels)
        cria_matrix_multiply(executor->level, &product);
    else
        multiply_from_file(executor->level, self->node->weight, &product);
}

static void run_linear(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view out = cria_tile_view(executor, tile, self);
    multiply(executor, self, tile,
             (cria_product){.inputs = cria_buffer_row(executor, self->inputs[0], tile->first_row),
                            .input_stride_bytes = self->inputs[0]->row_bytes,
                            .out = cria_view_row(out, 0),
                            .out_stride = out.stride_bytes / sizeof(float),
                            .scratch = cria_tile_scratch(tile)});
}

static cria_cpu_needs linear_needs(CRIA_UNUSED const cria_executor *executor, const cria_instruction *self) {
    const cria_matrix *matrix = self->weights.matrix;
    return (cria_cpu_needs){.scratch_bytes = kernel_scratch_bytes(matrix) + (matrix->panels ? 0 : matrix->panel_bytes)};
}

static void count_product(const char *kind, const cria_matrix *matrix, size_t n_slices, size_t n_rows,
                          cria_profile_line *line) {
    snprintf(line->name, sizeof line->name, "%s %s", kind, cria_type_describe(matrix->type)->name);
    line->n_bytes += (double)(n_slices * matrix->n_panels * matrix->panel_bytes);
    *(cria_input_is_float(matrix->input) ? &line->n_float_products : &line->n_integer_products) +=
        (double)(n_rows * matrix->n_inputs * matrix->n_outputs);
}

static void count_linear(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line) {
    size_t n_rows = cria_batch_count(&executor->batch, self->rows);
    count_product("products", self->weights.matrix, n_rows > 0, n_rows, line);
}

const cria_operator cria_cpu_linear = {CRIA_REACH_PRODUCT, .run_tile = run_linear, .needs = linear_needs,
                                       .count_work = count_linear};

/* ---- Routing ---- */

static size_t count_experts(const cria_instruction *route) {
    return route->node->weight->shape[2];
}

/* A counting sort. */
static void run_route(const cria_executor *executor, const cria_instruction *self) {
    size_t k = self->width, n_choices = cria_batch_count(&executor->batch, self->rows) * k,
           n_experts = count_experts(self);
    const uint32_t *experts = cria_buffer_row(executor, self->inputs[0], 0);
    cria_cpu_routing routing = cria_routing_of(executor, self);
    uint32_t *next = memset(cria_thread_scratch(executor, 0), 0, n_experts * sizeof(uint32_t));
    for (size_t choice = 0; choice < n_choices; choice++) next[experts[choice]]++;

    *routing.n_groups = 0;
    for (uint32_t expert = 0, first = 0; expert < n_experts; expert++) {
        uint32_t end = first + next[expert];
        next[expert] = first;
        for (; first < end; first = cria_min(end, first + CRIA_MAX_GROUP_LEN))
            routing.groups[(*routing.n_groups)++] =
                (cria_expert_group){expert, first, cria_min(CRIA_MAX_GROUP_LEN, end - first)};
    }
    for (size_t choice = 0; choice < n_choices; choice++) {
        uint32_t at = next[experts[choice]]++;
        routing.choices[at] = choice;
        routing.chosen_by[at] = choice / k;
    }
}

static cria_cpu_needs route_needs(CRIA_UNUSED const cria_executor *executor, const cria_instruction *self) {
    return (cria_cpu_needs){.scratch_bytes = count_experts(self) * sizeof(uint32_t)};
}

const cria_operator cria_cpu_route = {CRIA_REACH_STEP, .run_step = run_route, .needs = route_needs};

/* ---- Experts' products ---- */

/* The kernel writes evenly spaced rows, so they pass through scratch on the way to their choices' places. */
static void run_expert_linear(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const cria_matrix *matrix = self->weights.matrix;
    const cria_instruction *x = self->inputs[0];
    size_t n_parts = x->width / matrix->n_inputs, len = tile->n_columns;
    float *results = cria_tile_scratch(tile);
    multiply(executor, self, tile,
             (cria_product){.inputs = cria_buffer_row(executor, x, 0),
                            .input_stride_bytes = x->row_bytes / n_parts,
                            .rows = (n_parts > 1 ? tile->choices : tile->chosen_by) + tile->first_row,
                            .out = results,
                            .out_stride = len,
                            .scratch = results + CRIA_TILE_FLOATS});

    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        const float *result = results + i * len;
        if (!self->weights.bias) {
            memcpy(cria_view_row(out, i), result, len * sizeof(float));
            continue;
        }
        const float *bias = self->weights.bias + tile->expert * matrix->n_outputs + tile->first_column;
        CRIA_KERNELS(cria_row_kernels, executor->level)
            ->by_op[CRIA_OP_ADD](
                &(cria_row_call){.x = result, .y = bias, .y_width = len, .out = cria_view_row(out, i), .len = len});
    }
}

static cria_cpu_needs expert_linear_needs(const cria_executor *executor, const cria_instruction *self) {
    return (cria_cpu_needs){.scratch_bytes =
                                CRIA_TILE_FLOATS * sizeof(float) + linear_needs(executor, self).scratch_bytes};
}

static void count_experts_work(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line) {
    cria_cpu_routing routing = cria_routing_of(executor, self->inputs[1]);
    size_t n_choices = cria_batch_count(&executor->batch, self->rows) * self->inputs[1]->width, n_used = 0;
    for (size_t i = 0; i < *routing.n_groups; i++)
        n_used += i == 0 || routing.groups[i].expert != routing.groups[i - 1].expert;
    count_product("experts", self->weights.matrix, n_used, n_choices, line);
}

const cria_operator cria_cpu_expert_linear = {CRIA_REACH_EXPERTS, .run_tile = run_expert_linear,
                                              .needs = expert_linear_needs, .count_work = count_experts_work};
