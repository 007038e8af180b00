#include "model/import/join.h"

typedef struct {
    const cria_tensor *tensor;
    size_t start; /* Along the axis. */
} part;

typedef struct {
    cria_tensor tensor;
    const part *parts;
    size_t n_parts;
} joined;

static const part *part_at(const joined *whole, size_t index) {
    size_t low = 0, high = whole->n_parts;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(whole->parts[middle].start <= index ? &low : &high) = middle;
    }
    return &whole->parts[low];
}

static void read_joined_rows(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const part *holder = part_at(tensor->state, row);
    cria_tensor_read(holder->tensor, row - holder->start, first, len, out);
}

static void read_joined_values(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    for (size_t at = first, end = first + len, n; at < end; at += n) {
        const part *holder = part_at(tensor->state, at);
        n = cria_min(end, holder->start + holder->tensor->shape[0]) - at;
        cria_tensor_read(holder->tensor, row, at - holder->start, n,
                         (uint8_t *)out + cria_type_bytes(tensor->type, at - first));
    }
}

static const cria_tensor *joined_source(const cria_tensor *tensor, size_t index) {
    const joined *whole = tensor->state;
    return index < whole->n_parts ? whole->parts[index].tensor : NULL;
}

const cria_tensor *cria_join(cria_importer *im, const cria_tensor *const *parts, size_t n_parts, cria_axis axis) {
    static const cria_derivation by_axis[] = {
        [CRIA_ALONG_ROW] = {read_joined_values, joined_source}, [CRIA_ACROSS_ROWS] = {read_joined_rows, joined_source}};
    joined *whole = cria_import_alloc(im, 1, sizeof *whole);
    part *listed = cria_import_alloc(im, n_parts, sizeof *listed);
    if (!whole || !listed) return NULL;
    const cria_tensor *first = parts[0];
    size_t len = 0, other_axis = 1 - axis;
    for (size_t i = 0; i < n_parts; len += parts[i++]->shape[axis]) {
        const cria_tensor *next = parts[i];
        if (next->rank != 2 || next->type != first->type || next->shape[other_axis] != first->shape[other_axis])
            cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is not a matrix that can be joined to %.200s",
                             next->name, first->name);
        listed[i] = (part){next, len};
    }
    *whole = (joined){cria_tensor_like(first, &by_axis[axis], whole), listed, n_parts};
    whole->tensor.shape[axis] = len;
    return cria_import_failed(im) ? NULL : &whole->tensor;
}
