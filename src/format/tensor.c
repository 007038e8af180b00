#include "format/tensor.h"

#include "base/file.h"
#include "base/span.h"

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

const void *cria_tensor_rows(const cria_tensor *tensor, size_t first_row, size_t n_rows, void *scratch) {
    size_t row_bytes = cria_tensor_row_bytes(tensor);
    if (tensor->data) return tensor->data + first_row * row_bytes;
    for (size_t i = 0; i < n_rows; i++)
        tensor->derivation->read(tensor, first_row + i, 0, tensor->shape[0], (uint8_t *)scratch + i * row_bytes);
    return scratch;
}

void cria_tensor_decode(const cria_tensor *tensor, size_t row, size_t first, size_t len, float *out) {
    if (tensor->data) {
        const uint8_t *stored = cria_tensor_rows(tensor, row, 1, NULL);
        cria_type_decode(tensor->type, stored + cria_type_bytes(tensor->type, first), len, out);
        return;
    }
    double blocks[CRIA_TENSOR_PIECE]; /* No type is wider. */
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        size_t n = cria_min(len - done, CRIA_TENSOR_PIECE);
        tensor->derivation->read(tensor, row, first + done, n, blocks);
        cria_type_decode(tensor->type, blocks, n, out + done);
    }
}

void cria_tensor_release(const cria_tensor *tensor, size_t first_row, size_t n_rows) {
    if (tensor->data && tensor->mapped)
        cria_mapping_release(cria_tensor_rows(tensor, first_row, n_rows, NULL), n_rows * cria_tensor_row_bytes(tensor));
    else if (!tensor->data && tensor->derivation->release)
        tensor->derivation->release(tensor, first_row, n_rows);
}
