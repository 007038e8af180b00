#include "format/tensor.h"

#include "base/span.h"
#include "base/status.h"

/* Far above any model, and low enough that sums of sizes in bytes cannot overflow. */
#define MAX_VALUES ((size_t)1 << 40)

cria_status cria_tensor_check_shape(const cria_tensor *tensor, cria_error *err) {
    size_t n_values = 1;
    for (size_t i = 0; i < CRIA_MAX_RANK; i++)
        if (__builtin_mul_overflow(n_values, cria_max(tensor->shape[i], 1), &n_values) || n_values > MAX_VALUES)
            return cria_fail(err, CRIA_ERR_CORRUPT, "tensor %.200s has an impossible extent of %zu", tensor->name,
                             tensor->shape[i]);
    const cria_type_info *type = cria_type_describe(tensor->type);
    if (tensor->shape[0] % type->block_len != 0)
        return cria_fail(err, CRIA_ERR_CORRUPT, "tensor %.200s has rows of %zu values, but %s needs a multiple of %zu",
                         tensor->name, tensor->shape[0], type->name, type->block_len);
    return CRIA_OK;
}

cria_tensor cria_tensor_like(const cria_tensor *other, const cria_derivation *derivation, const void *state) {
    cria_tensor tensor = {other->name, other->type, other->rank, .derivation = derivation, .state = state};
    memcpy(tensor.shape, other->shape, sizeof tensor.shape);
    return tensor;
}

/* ---- Reading ---- */

void cria_tensor_read(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    if (tensor->derivation) {
        tensor->derivation->read(tensor, row, first, len, out);
        return;
    }
    size_t offset = row * cria_tensor_row_bytes(tensor) + cria_type_bytes(tensor->type, first);
    size_t size_bytes = cria_type_bytes(tensor->type, len);
    if (tensor->data)
        memcpy(out, tensor->data + offset, size_bytes);
    else
        cria_pinned_read((cria_file_span){tensor->in_file.file, tensor->in_file.offset + offset, size_bytes}, out);
}

const void *cria_tensor_rows(const cria_tensor *tensor, size_t first_row, size_t n_rows, void *scratch) {
    size_t row_bytes = cria_tensor_row_bytes(tensor), at_once = tensor->derivation ? 1 : n_rows;
    if (tensor->data) return tensor->data + first_row * row_bytes;
    for (size_t i = 0; i < n_rows; i += at_once)
        cria_tensor_read(tensor, first_row + i, 0, at_once * tensor->shape[0], (uint8_t *)scratch + i * row_bytes);
    return scratch;
}

void cria_tensor_decode(const cria_tensor *tensor, size_t row, size_t first, size_t len, float *out) {
    double blocks[CRIA_TENSOR_PIECE]; /* No type is wider. */
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        size_t n = cria_min(len - done, CRIA_TENSOR_PIECE);
        cria_tensor_read(tensor, row, first + done, n, blocks);
        cria_type_decode(tensor->type, blocks, n, out + done);
    }
}

/* ---- Files that change ---- */

static cria_status visit_spans(const cria_tensor *tensor, cria_status (*visit)(cria_file_span, cria_error *),
                               cria_error *err) {
    if (!tensor->derivation) return tensor->in_file.file ? visit(tensor->in_file, err) : CRIA_OK;
    const cria_tensor *source;
    for (size_t i = 0; (source = tensor->derivation->source(tensor, i)); i++) CRIA_TRY(visit_spans(source, visit, err));
    return CRIA_OK;
}

cria_status cria_tensor_check(const cria_tensor *tensor, cria_error *err) {
    return visit_spans(tensor, cria_pinned_check, err);
}

cria_status cria_tensor_keep(const cria_tensor *tensor, cria_error *err) {
    return visit_spans(tensor, cria_pinned_keep, err);
}
