#include "model/import/kernel.h"

static void read_recut(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const cria_tensor *source = tensor->state;
    size_t start = row * tensor->shape[0] + first;
    for (size_t done = 0, n; done < len; done += n) {
        size_t column = (start + done) % source->shape[0];
        /* A file's rows follow one another, and each read of it is a system call. */
        n = source->derivation ? cria_min(len - done, source->shape[0] - column) : len;
        cria_tensor_read(source, (start + done) / source->shape[0], column, n,
                         (uint8_t *)out + cria_type_bytes(source->type, done));
    }
}

static const cria_tensor *recut_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? tensor->state : NULL;
}

const cria_tensor *cria_recut(cria_importer *im, const cria_tensor *source, size_t rank, const size_t *shape) {
    static const cria_derivation recutting = {read_recut, recut_source};
    size_t n_values = 1;
    bool fits = cria_type_describe(source->type)->block_len == 1;
    for (size_t axis = 0; axis < rank; axis++) fits &= !__builtin_mul_overflow(n_values, shape[axis], &n_values);
    if (!fits || n_values != source->shape[0] * cria_tensor_n_rows(source))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is not a kernel of floats that fits the settings",
                         source->name);
    cria_tensor *recut = cria_import_alloc(im, 1, sizeof *recut);
    if (!recut) return source;
    *recut = cria_tensor_like(source, &recutting, source);
    recut->rank = rank;
    for (size_t axis = 0; axis < CRIA_MAX_RANK; axis++) recut->shape[axis] = axis < rank ? shape[axis] : 1;
    return recut;
}

static const cria_tensor *frame_of(cria_importer *im, const cria_tensor *kernel, size_t frame) {
    const size_t *shape = kernel->shape;
    const cria_tensor *frames = cria_recut(im, kernel, 3, (size_t[]){shape[0] * shape[1], 2, shape[3]});
    const cria_tensor *one = cria_equal_part(im, frames, CRIA_ACROSS_ROWS, frame, 2);
    return cria_recut(im, one, 4, (size_t[]){shape[0], shape[1], 3, shape[3] / 3});
}

const cria_tensor *cria_first_frame(cria_importer *im, const cria_tensor *kernel) {
    return frame_of(im, kernel, 0);
}

const cria_tensor *cria_second_frame(cria_importer *im, const cria_tensor *kernel) {
    return frame_of(im, kernel, 1);
}
