/* Sizes matrices, and walks a product through passes of rows, panels, and chunks of columns. */
#include "backend/cpu/matrix.h"

#include "backend/cpu/kernels/product_shorts.h"
#include "base/span.h"

enum {
    PASS_ROWS = 512, /* Rows that share one unpacking of the weights. Their totals stay in the second-level cache. */
    SPARE_ROWS = 8,  /* Kernels prefetch the rows of the tile after their own. */
};

typedef struct {
    _Alignas(CRIA_CACHE_LINE) uint8_t unpacked[CRIA_UNPACKED_BYTES];
    float totals[PASS_ROWS][CRIA_PANEL_ROWS];
    const uint8_t *rows[PASS_ROWS + SPARE_ROWS];
} product_scratch;

bool cria_matrix_supports(cria_type type) {
    return cria_type_describe(type) &&
           (cria_float_products_portable.of[type].multiply || cria_integer_products_portable.of[type].multiply);
}

cria_matrix cria_matrix_describe(const cria_tensor *tensor) {
    bool is_float = cria_type_describe(tensor->type)->block_len == 1;
    return (cria_matrix){
        .type = tensor->type,
        .input = is_float ? (cria_input_format){.block_len = 1} : cria_input_kernels_portable.format_for(tensor->type),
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
    size_t packing_bytes = matrix->panel_bytes / CRIA_PANEL_ROWS * CRIA_STRIP_ROWS;
    return cria_round_up(cria_max(sizeof(product_scratch), packing_bytes), CRIA_CACHE_LINE);
}

size_t cria_input_bytes(cria_input_format format, size_t len) {
    if (cria_input_is_short(format)) return cria_ceil_div(len, CRIA_SHORT_BLOCK_LEN) * sizeof(cria_short_block);
    return cria_input_is_float(format) ? len * sizeof(float)
                                       : cria_ceil_div(len, CRIA_INPUT_SPAN) * sizeof(cria_input_span);
}

void cria_input_prepare(cria_cpu_level level, cria_input_format format, const float *values, size_t len, void *out) {
    if (cria_input_is_float(format))
        memmove(out, values, len * sizeof(float));
    else if (cria_input_is_short(format))
        CRIA_KERNELS(cria_short_products, level)->prepare(values, len, out);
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
    whole.weights = cria_matrix_panel(matrix, product->slice, panel);
    if (partial) whole.after = scratch->totals[0], whole.after_stride = CRIA_PANEL_ROWS;
    if (kernel->stream && whole.n_rows <= kernel->stream_rows)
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

    /* The kernels prefetch only what lies well ahead of them. */
    const uint8_t *weights = cria_matrix_panel(product->matrix, product->slice, product->first_panel);
    for (size_t i = 0; i < CRIA_AHEAD_BYTES; i += CRIA_CACHE_LINE) cria_prefetch_weights(weights + i);

    for (size_t i = 0; i < product->n_panels; i++)
        multiply_panel(kernel, product, product->first_panel + i,
                       (cria_chunk){.len = product->matrix->n_inputs,
                                    .rows = scratch->rows,
                                    .n_rows = n_rows,
                                    .after = product->out + first_row * product->out_stride + i * CRIA_PANEL_ROWS,
                                    .after_stride = product->out_stride,
                                    .unpacked = scratch->unpacked});
}

static const cria_product_kernel *choose_kernel(cria_cpu_level level, const cria_product *product) {
    cria_type type = product->matrix->type;
    if (cria_input_is_float(product->matrix->input)) return &CRIA_KERNELS(cria_float_products, level)->of[type];
    if (cria_input_is_short(product->matrix->input)) return &CRIA_KERNELS(cria_short_products, level)->of[type];
#ifdef __x86_64__
    if (level == cria_level_amx && product->n_rows >= CRIA_AMX_ROWS) return &cria_amx_products.of[type];
#endif
    return &CRIA_KERNELS(cria_integer_products, level)->of[type];
}

void cria_matrix_multiply(cria_cpu_level level, const cria_product *product) {
    for (size_t row = 0; row < product->n_rows; row += PASS_ROWS)
        multiply_pass(choose_kernel(level, product), product, row);
}
