#include "convert/convert.h"

#include "base/span.h"
#include "base/thread_pool.h"
#include "format/gguf.h"

#include <math.h>
#include <stdatomic.h>

enum { BATCH_BYTES = 8 << 20, TASK_BYTES = 32 << 10 };

typedef struct {
    cria_output *output;
    cria_pool *pool;
    uint8_t *scratch; /* One batch. */
    cria_progress progress;
    size_t done_bytes, total_bytes;
} writer;

/* Rows that are prepared in parallel and then written at once. */
typedef struct {
    const cria_tensor *tensor;
    size_t first_row, n_rows, rows_per_task;
    uint8_t *scratch;
    atomic_bool not_finite;
} batch;

static bool all_finite(cria_type type, const uint8_t *blocks, size_t n_values) {
    float values[CRIA_TENSOR_PIECE];
    bool finite = true;
    for (size_t done = 0; done < n_values; done += CRIA_TENSOR_PIECE) {
        size_t n = cria_min(n_values - done, CRIA_TENSOR_PIECE);
        cria_type_decode(type, blocks + cria_type_bytes(type, done), n, values);
        for (size_t i = 0; i < n; i++) finite &= isfinite(values[i]) != 0;
    }
    return finite;
}

static void prepare_rows(void *context, size_t task, CRIA_UNUSED size_t thread) {
    batch *b = context;
    const cria_tensor *tensor = b->tensor;
    size_t skipped = task * b->rows_per_task, n_rows = cria_min(b->rows_per_task, b->n_rows - skipped);
    uint8_t *scratch = b->scratch + skipped * cria_tensor_row_bytes(tensor);
    const uint8_t *rows = cria_tensor_rows(tensor, b->first_row + skipped, n_rows, scratch);
    /* A vector may hold a limit of infinity on purpose. */
    if (tensor->rank > 1 && !all_finite(tensor->type, rows, n_rows * tensor->shape[0])) b->not_finite = true;
}

static cria_status write_batch(writer *w, const cria_tensor *tensor, size_t first_row, size_t n_rows, cria_error *err) {
    size_t row_bytes = cria_tensor_row_bytes(tensor);
    batch b = {tensor, first_row, n_rows, cria_ceil_div(TASK_BYTES, row_bytes), w->scratch, false};
    cria_pool_run(w->pool, cria_ceil_div(n_rows, b.rows_per_task), prepare_rows, &b);
    CRIA_TRY(cria_tensor_check(tensor, err));
    if (b.not_finite)
        return cria_fail(err, CRIA_ERR_NOT_FINITE,
                         "tensor %.200s holds NaN, infinity or a value too large for %s; download the model again, or "
                         "convert it to BF16",
                         tensor->name, cria_type_describe(tensor->type)->name);
    const uint8_t *rows = tensor->data ? tensor->data + first_row * row_bytes : w->scratch;
    CRIA_TRY(cria_output_write(w->output, rows, n_rows * row_bytes, err));
    w->done_bytes += n_rows * row_bytes;
    if (w->progress.report && !w->progress.report(w->progress.user, "converting", w->done_bytes, w->total_bytes))
        return cria_fail(err, CRIA_ERR_CANCELLED, "the conversion was cancelled");
    return CRIA_OK;
}

static cria_status write_tensor(writer *w, const cria_tensor *tensor, cria_error *err) {
    static const uint8_t padding[CRIA_GGUF_ALIGNMENT];
    size_t size_bytes = cria_tensor_bytes(tensor), n_rows = cria_tensor_n_rows(tensor);
    if (size_bytes == 0) return CRIA_OK;
    size_t rows_per_batch = cria_max(BATCH_BYTES / cria_tensor_row_bytes(tensor), 1);
    for (size_t row = 0; row < n_rows; row += rows_per_batch)
        CRIA_TRY(write_batch(w, tensor, row, cria_min(rows_per_batch, n_rows - row), err));
    return cria_output_write(w->output, padding, cria_round_up(size_bytes, sizeof padding) - size_bytes, err);
}

static cria_status write_header(writer *w, const cria_checkpoint *checkpoint, cria_error *err) {
    cria_buffer header = {0};
    cria_gguf_write_header(checkpoint, &header);
    cria_status status =
        header.failed ? cria_no_memory(err) : cria_output_write(w->output, header.data, header.len, err);
    cria_buffer_deinit(&header);
    return status;
}

static cria_status write_file(writer *w, const cria_checkpoint *checkpoint, cria_error *err) {
    size_t scratch_bytes = BATCH_BYTES;
    for (size_t i = 0; i < checkpoint->tensors.len; i++) {
        const cria_tensor *tensor = checkpoint->tensors.data[i];
        if (cria_tensor_n_rows(tensor)) scratch_bytes = cria_max(scratch_bytes, cria_tensor_row_bytes(tensor));
    }
    w->scratch = cria_malloc(scratch_bytes, 1);
    if (!w->scratch) return cria_no_memory(err);
    CRIA_TRY(write_header(w, checkpoint, err));
    for (size_t i = 0; i < checkpoint->tensors.len; i++) CRIA_TRY(write_tensor(w, checkpoint->tensors.data[i], err));
    return cria_output_commit(w->output, err);
}

cria_status cria_convert(const cria_checkpoint *checkpoint, const char *path, cria_convert_options options,
                         cria_error *err) {
    writer w = {.progress = options.progress, .total_bytes = cria_checkpoint_measure(checkpoint).size_bytes};
    cria_status status = cria_output_open(path, &w.output, err);
    if (status == CRIA_OK) status = cria_pool_create(options.n_threads, &w.pool, err);
    if (status == CRIA_OK) status = write_file(&w, checkpoint, err);
    cria_free(w.scratch);
    cria_pool_destroy(w.pool);
    cria_output_close(w.output);
    return status;
}
