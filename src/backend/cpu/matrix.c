/* Packs tensors into panels, and walks a product through groups of panels and chunks of columns. */
#include "backend/cpu/matrix.h"

#include "backend/cpu/kernels/product.h"
#include "base/span.h"

enum {
    PART_BYTES = 2 << 20,
    MAX_BLOCK_BYTES = 256,
    PASS_ROWS = 512, /* Rows that share one unpacking of the weights. Their totals stay in the second-level cache. */
    SPARE_ROWS = 8,  /* Kernels prefetch the rows of the tile after their own. */
};

typedef struct {
    _Alignas(CRIA_CACHE_LINE) uint8_t unpacked[CRIA_UNPACKED_BYTES];
    float totals[PASS_ROWS][CRIA_GROUP_OUTPUTS];
    const uint8_t *rows[PASS_ROWS + SPARE_ROWS];
} product_scratch;

/* A block's fields are 4-byte words, apart from some narrower ones at its start or its end. */
typedef struct {
    size_t block_len, block_bytes;
    size_t words_begin, words_end;
    size_t narrow_bytes; /* Of each narrower field. */
} block_layout;

static block_layout layout_of(cria_type type) {
    const cria_type_info *info = cria_type_describe(type);
    size_t size = info->block_bytes, odd = size % 4;
    block_layout layout = {info->block_len, size, odd, size, odd == 1 ? 1 : 2};
    switch (type) {
    case CRIA_TYPE_Q4_1:
    case CRIA_TYPE_Q5_1:
    case CRIA_TYPE_Q4_K:
    case CRIA_TYPE_Q5_K:
    case CRIA_TYPE_IQ4_XS: layout.words_begin = 4; break;
    case CRIA_TYPE_Q2_K: layout.words_end -= 4; break;
    case CRIA_TYPE_Q3_K:
    case CRIA_TYPE_Q6_K:
    case CRIA_TYPE_TQ1_0:
    case CRIA_TYPE_TQ2_0: layout.words_begin = 0, layout.words_end -= 2; break;
    default: break;
    }
    return layout;
}

static size_t field_bytes(const block_layout *layout, size_t offset) {
    return offset >= layout->words_begin && offset < layout->words_end ? 4 : layout->narrow_bytes;
}

bool cria_matrix_supports(cria_type type) {
    return cria_type_describe(type) &&
           (cria_float_products_portable.of[type].multiply || cria_integer_products_portable.of[type].multiply);
}

cria_matrix cria_matrix_describe(const cria_tensor *tensor) {
    size_t block_len = cria_type_describe(tensor->type)->block_len;
    cria_input_format integers = block_len == CRIA_INPUT_SPAN ? CRIA_INPUT_INT8_256 : CRIA_INPUT_INT8_32;
    return (cria_matrix){
        .type = tensor->type,
        .input = block_len == 1 ? CRIA_INPUT_F32 : integers,
        .n_inputs = tensor->shape[0],
        .n_outputs = tensor->shape[1],
        .n_slices = tensor->shape[2] * tensor->shape[3],
        .n_panels = cria_ceil_div(tensor->shape[1], CRIA_PANEL_ROWS),
        .panel_bytes = CRIA_PANEL_ROWS * cria_tensor_row_bytes(tensor),
    };
}

size_t cria_matrix_bytes(const cria_matrix *matrix) {
    return cria_round_up(matrix->n_slices * matrix->n_panels * matrix->panel_bytes, CRIA_CACHE_LINE);
}

size_t cria_matrix_scratch_bytes(const cria_matrix *matrix) {
    return cria_round_up(cria_max(sizeof(product_scratch), matrix->panel_bytes), CRIA_CACHE_LINE);
}

/* Packing. */

static inline __attribute__((always_inline)) void interleave_field(const uint8_t *field, size_t size, size_t n_rows,
                                                                   size_t row_bytes, uint8_t *out) {
#pragma GCC unroll 16
    for (size_t row = 0; row < n_rows; row++) memcpy(out + row * size, field + row * row_bytes, size);
}

static void interleave(const block_layout *layout, const uint8_t *rows, size_t n_rows, size_t row_bytes, uint8_t *out) {
    bool full = n_rows == CRIA_PANEL_ROWS;
    if (!full) memset(out, 0, CRIA_PANEL_ROWS * row_bytes);
    for (size_t block = 0; block < row_bytes; block += layout->block_bytes) {
        for (size_t offset = 0, size; offset < layout->block_bytes; offset += size) {
            const uint8_t *from = rows + block + offset;
            uint8_t *to = out + CRIA_PANEL_ROWS * (block + offset);
            size = field_bytes(layout, offset);
            /* The usual cases get copies of a constant size. */
            if (full && size == 4)
                interleave_field(from, 4, CRIA_PANEL_ROWS, row_bytes, to);
            else if (full && size == 2)
                interleave_field(from, 2, CRIA_PANEL_ROWS, row_bytes, to);
            else
                interleave_field(from, size, n_rows, row_bytes, to);
        }
    }
}

void cria_matrix_pack_range(const cria_tensor *tensor, size_t slice, size_t first_panel, size_t n_panels, void *scratch,
                            uint8_t *out) {
    block_layout layout = layout_of(tensor->type);
    size_t row_bytes = cria_tensor_row_bytes(tensor), n_outputs = tensor->shape[1];
    for (size_t i = 0; i < n_panels; i++) {
        size_t first = (first_panel + i) * CRIA_PANEL_ROWS, n_rows = cria_min(CRIA_PANEL_ROWS, n_outputs - first);
        const uint8_t *rows = cria_tensor_rows(tensor, slice * n_outputs + first, n_rows, scratch);
        interleave(&layout, rows, n_rows, row_bytes, out + i * CRIA_PANEL_ROWS * row_bytes);
    }
}

static uint8_t *panel_at(const cria_matrix *matrix, size_t slice, size_t panel) {
    return matrix->panels + (slice * matrix->n_panels + panel) * matrix->panel_bytes;
}

static size_t panels_per_part(const cria_matrix *matrix) {
    return cria_ceil_div(PART_BYTES, matrix->panel_bytes);
}

size_t cria_matrix_n_parts(const cria_matrix *matrix) {
    return matrix->n_slices * cria_ceil_div(matrix->n_panels, panels_per_part(matrix));
}

void cria_matrix_pack_part(const cria_matrix *matrix, const cria_tensor *tensor, size_t part, void *scratch) {
    size_t most = panels_per_part(matrix), parts_per_slice = cria_ceil_div(matrix->n_panels, most);
    size_t slice = part / parts_per_slice, first = part % parts_per_slice * most;
    cria_matrix_pack_range(tensor, slice, first, cria_min(most, matrix->n_panels - first), scratch,
                           panel_at(matrix, slice, first));
    size_t first_row = first * CRIA_PANEL_ROWS,
           n_rows = cria_min(most * CRIA_PANEL_ROWS, matrix->n_outputs - first_row);
    cria_tensor_release(tensor, slice * matrix->n_outputs + first_row, n_rows);
}

void cria_matrix_gather(const cria_matrix *matrix, size_t output, float *out) {
    block_layout layout = layout_of(matrix->type);
    const uint8_t *from = panel_at(matrix, 0, output / CRIA_PANEL_ROWS);
    size_t row = output % CRIA_PANEL_ROWS;
    for (size_t i = 0; i < matrix->n_inputs; i += layout.block_len, from += CRIA_PANEL_ROWS * layout.block_bytes) {
        uint8_t block[MAX_BLOCK_BYTES];
        for (size_t offset = 0, size; offset < layout.block_bytes; offset += size) {
            size = field_bytes(&layout, offset);
            memcpy(block + offset, from + CRIA_PANEL_ROWS * offset + row * size, size);
        }
        cria_type_decode(matrix->type, block, layout.block_len, out + i);
    }
}

/* Products. */

size_t cria_input_bytes(cria_input_format format, size_t len) {
    return format == CRIA_INPUT_F32 ? len * sizeof(float) : len / CRIA_RUN_LEN * sizeof(cria_input_run);
}

void cria_input_prepare(cria_cpu_level level, cria_input_format format, const float *values, size_t len, void *out) {
    size_t block_len = format == CRIA_INPUT_INT8_256 ? CRIA_INPUT_SPAN : CRIA_RUN_LEN;
    if (format == CRIA_INPUT_F32)
        memmove(out, values, len * sizeof(float));
    else
        CRIA_KERNELS(cria_input_kernels, level)->quantise(values, len, block_len, out);
}

/* `chunk` comes with its panels at column 0. */
static void multiply_by_chunks(const cria_product_kernel *kernel, const cria_matrix *matrix, cria_chunk *chunk) {
    size_t chunk_bytes = CRIA_PANEL_ROWS * cria_type_bytes(matrix->type, kernel->chunk_len);
    const uint8_t *next_group = chunk->panels[0] + CRIA_PANEL_GROUP * matrix->panel_bytes;
    memset(chunk->totals, 0, chunk->n_rows * sizeof *chunk->totals);
    chunk->next = (cria_lookahead){.panel_bytes = matrix->panel_bytes, .size_bytes = chunk_bytes};
    for (chunk->first = 0; chunk->first < matrix->n_inputs; chunk->first += chunk->len) {
        chunk->len = cria_min(kernel->chunk_len, matrix->n_inputs - chunk->first);
        chunk->next.first = chunk->first + chunk->len < matrix->n_inputs ? chunk->panels[0] + chunk_bytes : next_group;
        kernel->unpack(chunk);
        kernel->multiply(chunk);
        for (size_t p = 0; p < CRIA_PANEL_GROUP; p++) chunk->panels[p] += chunk_bytes;
    }
}

/* Up to PASS_ROWS rows, from `first_row` of those taken. */
static void multiply_pass(const cria_product_kernel *kernel, const cria_product *product, size_t first_row) {
    const cria_matrix *matrix = product->matrix;
    product_scratch *scratch = product->scratch;
    size_t n_rows = cria_min(PASS_ROWS, product->n_rows - first_row);
    for (size_t i = 0; i < n_rows + SPARE_ROWS; i++) {
        size_t taken = first_row + i % n_rows, row = product->rows ? product->rows[taken] : taken;
        scratch->rows[i] = (const uint8_t *)product->inputs + row * product->input_stride_bytes;
    }
    for (size_t done = 0; done < product->n_panels; done += CRIA_PANEL_GROUP) {
        size_t panel = product->first_panel + done, n_panels = cria_min(CRIA_PANEL_GROUP, product->n_panels - done);
        cria_chunk chunk = {.len = matrix->n_inputs,
                            .rows = scratch->rows,
                            .n_rows = n_rows,
                            .totals = scratch->totals,
                            .unpacked = scratch->unpacked};
        for (size_t p = 0; p < CRIA_PANEL_GROUP; p++)
            chunk.panels[p] = panel_at(matrix, product->slice, panel + cria_min(p, n_panels - 1));
        if (n_rows == 1 && kernel->stream)
            kernel->stream(&chunk);
        else
            multiply_by_chunks(kernel, matrix, &chunk);
        size_t n_outputs = cria_min(n_panels * CRIA_PANEL_ROWS, matrix->n_outputs - panel * CRIA_PANEL_ROWS);
        float *out = product->out + first_row * product->out_stride + done * CRIA_PANEL_ROWS;
        for (size_t i = 0; i < n_rows; i++)
            memcpy(out + i * product->out_stride, scratch->totals[i], n_outputs * sizeof(float));
    }
}

void cria_matrix_multiply(cria_cpu_level level, const cria_product *product) {
    const cria_product_kernel *kernels = product->matrix->input == CRIA_INPUT_F32
                                             ? CRIA_KERNELS(cria_float_products, level)->of
                                             : CRIA_KERNELS(cria_integer_products, level)->of;
    for (size_t row = 0; row < product->n_rows; row += PASS_ROWS)
        multiply_pass(&kernels[product->matrix->type], product, row);
}
