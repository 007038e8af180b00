/* Packs tensors into panels, and walks a product through panels and chunks of columns. */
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
    float totals[PASS_ROWS][CRIA_PANEL_ROWS];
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
    return matrix->n_slices * matrix->n_panels * matrix->panel_bytes;
}

size_t cria_matrix_scratch_bytes(const cria_matrix *matrix) {
    return cria_round_up(cria_max(sizeof(product_scratch), matrix->panel_bytes / CRIA_PANEL_ROWS * CRIA_STRIP_ROWS),
                         CRIA_CACHE_LINE);
}

/* Packing. */

/* Where the strip of a row's first block starts in its panel. */
static size_t strip_offset(const block_layout *layout, size_t row) {
    return row / CRIA_STRIP_ROWS * CRIA_STRIP_ROWS * layout->block_bytes;
}

static inline __attribute__((always_inline)) void interleave_field(const uint8_t *field, size_t size, size_t n_rows,
                                                                   size_t row_bytes, uint8_t *out) {
#pragma GCC unroll 16
    for (size_t row = 0; row < n_rows; row++) memcpy(out + row * size, field + row * row_bytes, size);
}

/* Writes the strips of up to 16 rows. */
static void interleave(const block_layout *layout, const uint8_t *rows, size_t n_rows, size_t row_bytes, uint8_t *out) {
    bool full = n_rows == CRIA_STRIP_ROWS;
    for (size_t block = 0; block < row_bytes; block += layout->block_bytes) {
        for (size_t offset = 0, size; offset < layout->block_bytes; offset += size) {
            const uint8_t *from = rows + block + offset;
            uint8_t *to = out + CRIA_PANEL_ROWS * block + CRIA_STRIP_ROWS * offset;
            size = field_bytes(layout, offset);
            /* The usual cases get copies of a constant size. */
            if (full && size == 4)
                interleave_field(from, 4, CRIA_STRIP_ROWS, row_bytes, to);
            else if (full && size == 2)
                interleave_field(from, 2, CRIA_STRIP_ROWS, row_bytes, to);
            else
                interleave_field(from, size, n_rows, row_bytes, to);
        }
    }
}

void cria_matrix_pack_range(const cria_tensor *tensor, size_t slice, size_t first_panel, size_t n_panels, void *scratch,
                            uint8_t *out) {
    block_layout layout = layout_of(tensor->type);
    size_t row_bytes = cria_tensor_row_bytes(tensor), n_outputs = tensor->shape[1];
    for (size_t panel = first_panel; panel < first_panel + n_panels; panel++, out += CRIA_PANEL_ROWS * row_bytes) {
        size_t first = panel * CRIA_PANEL_ROWS, n_rows = cria_min(CRIA_PANEL_ROWS, n_outputs - first);
        if (n_rows < CRIA_PANEL_ROWS) memset(out, 0, CRIA_PANEL_ROWS * row_bytes);
        for (size_t row = 0; row < n_rows; row += CRIA_STRIP_ROWS) {
            size_t n = cria_min(CRIA_STRIP_ROWS, n_rows - row);
            const uint8_t *rows = cria_tensor_rows(tensor, slice * n_outputs + first + row, n, scratch);
            interleave(&layout, rows, n, row_bytes, out + strip_offset(&layout, row));
        }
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
    const uint8_t *from =
        panel_at(matrix, 0, output / CRIA_PANEL_ROWS) + strip_offset(&layout, output % CRIA_PANEL_ROWS);
    size_t row = output % CRIA_STRIP_ROWS;
    for (size_t i = 0; i < matrix->n_inputs; i += layout.block_len, from += CRIA_PANEL_ROWS * layout.block_bytes) {
        uint8_t block[MAX_BLOCK_BYTES];
        for (size_t offset = 0, size; offset < layout.block_bytes; offset += size) {
            size = field_bytes(&layout, offset);
            memcpy(block + offset, from + CRIA_STRIP_ROWS * offset + row * size, size);
        }
        cria_type_decode(matrix->type, block, layout.block_len, out + i);
    }
}

/* Products. */

size_t cria_input_bytes(cria_input_format format, size_t len) {
    return format == CRIA_INPUT_F32 ? len * sizeof(float) : len / CRIA_RUN_LEN * sizeof(cria_input_run);
}

void cria_input_prepare(cria_cpu_level level, cria_input_format format, const float *values, size_t len, void *out) {
    if (format == CRIA_INPUT_F32)
        memmove(out, values, len * sizeof(float));
    else
        CRIA_KERNELS(cria_input_kernels, level)->quantise(format, values, len, out);
}

/* `whole` spans all columns. Between chunks, the totals rest in scratch. */
static void multiply_by_chunks(const cria_product_kernel *kernel, cria_type type, const cria_chunk *whole,
                               float *totals) {
    static const float zeros[CRIA_PANEL_ROWS];
    size_t chunk_bytes = CRIA_PANEL_ROWS * cria_type_bytes(type, kernel->chunk_len);
    cria_chunk chunk = *whole;
    chunk.before = zeros, chunk.before_stride = 0;
    for (; chunk.first < whole->len; chunk.first += chunk.len, chunk.weights += chunk_bytes) {
        chunk.len = cria_min(kernel->chunk_len, whole->len - chunk.first);
        bool last = chunk.first + chunk.len == whole->len;
        chunk.after = last ? whole->after : totals, chunk.after_stride = last ? whole->after_stride : CRIA_PANEL_ROWS;
        chunk.next.at = chunk.weights + chunk_bytes + CRIA_AHEAD_BYTES;
        chunk.next.end = chunk.next.at + chunk_bytes;
        kernel->unpack(&chunk);
        kernel->multiply(&chunk);
        chunk.before = totals, chunk.before_stride = CRIA_PANEL_ROWS;
    }
}

/* `whole` comes with its rows, and with where their results go. */
static void multiply_panel(const cria_product_kernel *kernel, const cria_product *product, size_t panel,
                           cria_chunk whole) {
    const cria_matrix *matrix = product->matrix;
    product_scratch *scratch = product->scratch;
    size_t n_outputs = matrix->n_outputs - panel * CRIA_PANEL_ROWS;
    bool partial = n_outputs < CRIA_PANEL_ROWS;
    float *out = whole.after;
    whole.weights = panel_at(matrix, product->slice, panel);
    if (partial) whole.after = scratch->totals[0], whole.after_stride = CRIA_PANEL_ROWS;
    if (whole.n_rows == 1 && kernel->stream)
        kernel->stream(&whole);
    else
        multiply_by_chunks(kernel, matrix->type, &whole, scratch->totals[0]);
    for (size_t i = 0; partial && i < whole.n_rows; i++)
        memcpy(out + i * product->out_stride, scratch->totals[i], n_outputs * sizeof(float));
}

/* Up to PASS_ROWS rows, from `first_row` of those taken. */
static void multiply_pass(const cria_product_kernel *kernel, const cria_product *product, size_t first_row) {
    product_scratch *scratch = product->scratch;
    size_t n_rows = cria_min(PASS_ROWS, product->n_rows - first_row);
    for (size_t i = 0; i < n_rows + SPARE_ROWS; i++) {
        size_t taken = first_row + (i < n_rows ? i : 0), row = product->rows ? product->rows[taken] : taken;
        scratch->rows[i] = (const uint8_t *)product->inputs + row * product->input_stride_bytes;
    }

    const uint8_t *weights = panel_at(product->matrix, product->slice, product->first_panel);
    for (size_t i = 0; i < CRIA_AHEAD_BYTES; i += CRIA_CACHE_LINE) __builtin_prefetch(weights + i);

    for (size_t i = 0; i < product->n_panels; i++)
        multiply_panel(kernel, product, product->first_panel + i,
                       (cria_chunk){.len = product->matrix->n_inputs,
                                    .rows = scratch->rows,
                                    .n_rows = n_rows,
                                    .after = product->out + first_row * product->out_stride + i * CRIA_PANEL_ROWS,
                                    .after_stride = product->out_stride,
                                    .unpacked = scratch->unpacked});
}

void cria_matrix_multiply(cria_cpu_level level, const cria_product *product) {
    const cria_product_kernel *kernels = product->matrix->input == CRIA_INPUT_F32
                                             ? CRIA_KERNELS(cria_float_products, level)->of
                                             : CRIA_KERNELS(cria_integer_products, level)->of;
    for (size_t row = 0; row < product->n_rows; row += PASS_ROWS)
        multiply_pass(&kernels[product->matrix->type], product, row);
}
