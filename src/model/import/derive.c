#include "model/import/derive.h"

/* A derived tensor, with room for what any derivation needs. */
typedef struct {
    cria_tensor tensor;
    const cria_tensor *source;
    union {
        const size_t *indices;
        const cria_tensor *const *matrices;
        float (*function)(float);
        const cria_tensor *scales;
    };
} derived;

/* Starts with the source's name, type and shape. NULL after a failure. */
static derived *derive(cria_importer *im, const cria_tensor *source, const cria_derivation *derivation) {
    derived *d = cria_import_alloc(im, 1, sizeof *d);
    if (!d) return NULL;
    d->source = source;
    d->tensor = cria_tensor_like(source, derivation, d);
    return d;
}

static bool shape_allows(cria_importer *im, const cria_tensor *tensor, bool condition) {
    const size_t *shape = tensor->shape;
    if (!condition)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is %zu x %zu x %zu, which does not fit config.json",
                         tensor->name, shape[0], shape[1], shape[2] * shape[3]);
    return condition;
}

static const cria_tensor *only_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? ((const derived *)tensor->state)->source : NULL;
}

/* ---- Choosing and ordering entries ---- */

static size_t gathered_row(const derived *d, size_t row) {
    size_t n_rows = d->tensor.shape[1];
    return row / n_rows * d->source->shape[1] + d->indices[row % n_rows];
}

static void read_gathered_rows(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    cria_tensor_read(d->source, gathered_row(d, row), first, len, out);
}

/* The source is read in pieces, since a system call for each run of neighbours would cost far more. */
static void read_gathered_values(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    const size_t *indices = d->indices + first;
    double piece[CRIA_TENSOR_PIECE]; /* No type is wider. */
    size_t value_bytes = cria_type_bytes(tensor->type, 1), begin = 0, end = 0;
    for (size_t i = 0, run; i < len; i += run) {
        if (indices[i] < begin || indices[i] >= end) {
            begin = indices[i] / CRIA_TENSOR_PIECE * CRIA_TENSOR_PIECE;
            end = cria_min(begin + CRIA_TENSOR_PIECE, d->source->shape[0]);
            cria_tensor_read(d->source, row, begin, end - begin, piece);
        }
        for (run = 1; i + run < len && indices[i + run] == indices[i] + run && indices[i + run] < end;) run++;
        memcpy((uint8_t *)out + i * value_bytes, (uint8_t *)piece + (indices[i] - begin) * value_bytes,
               run * value_bytes);
    }
}

const cria_tensor *cria_gather(cria_importer *im, const cria_tensor *source, cria_axis axis, const size_t *indices,
                               size_t len) {
    static const cria_derivation by_axis[] = {
        [CRIA_ALONG_ROW] = {read_gathered_values, only_source}, [CRIA_ACROSS_ROWS] = {read_gathered_rows, only_source}};
    derived *d = derive(im, source, &by_axis[axis]);
    if (!d) return source;
    bool fits = len > 0 && (axis == CRIA_ACROSS_ROWS || cria_type_describe(source->type)->block_len == 1);
    for (size_t i = 0; i < len; i++) fits = fits && indices[i] < source->shape[axis];
    d->indices = indices;
    d->tensor.shape[axis] = len;
    return shape_allows(im, source, fits) ? &d->tensor : source;
}

static const cria_tensor *take(cria_importer *im, const cria_tensor *source, cria_axis axis, size_t first, size_t step,
                               size_t len) {
    size_t *indices = cria_import_alloc(im, len, sizeof *indices);
    for (size_t i = 0; indices && i < len; i++) indices[i] = first + i * step;
    return cria_gather(im, source, axis, indices, len);
}

const cria_tensor *cria_every(cria_importer *im, const cria_tensor *source, cria_axis axis, size_t first, size_t step) {
    size_t end = source->shape[axis];
    return take(im, source, axis, first, step, cria_ceil_div(end - cria_min(first, end), step));
}

const cria_tensor *cria_first_half(cria_importer *im, const cria_tensor *source) {
    return take(im, source, CRIA_ACROSS_ROWS, 0, 1, source->shape[1] / 2);
}

const cria_tensor *cria_second_half(cria_importer *im, const cria_tensor *source) {
    return cria_every(im, source, CRIA_ACROSS_ROWS, source->shape[1] / 2, 1);
}

const cria_tensor *cria_interleave(cria_importer *im, const cria_tensor *source, cria_axis axis,
                                   cria_interleaving pattern) {
    size_t len = source->shape[axis], n_items = pattern.n_groups * pattern.group_len;
    bool fits = n_items > 0 && pattern.item_len > 0 && pattern.first < len &&
                (len - pattern.first) % pattern.item_len == 0 &&
                (len - pattern.first) / pattern.item_len % n_items == 0;
    size_t *indices = shape_allows(im, source, fits) ? cria_import_alloc(im, len, sizeof *indices) : NULL;
    if (!indices) return source;

    size_t next = 0;
    for (; next < pattern.first; next++) indices[next] = next;
    for (size_t start = next; start < len; start = next)
        for (size_t item = 0; item < pattern.group_len; item++)
            for (size_t group = 0; group < pattern.n_groups; group++)
                for (size_t i = 0; i < pattern.item_len; i++)
                    indices[next++] = start + (group * pattern.group_len + item) * pattern.item_len + i;
    return cria_gather(im, source, axis, indices, len);
}

/* ---- Changing the shape ---- */

const cria_tensor *cria_squeeze(cria_importer *im, const cria_tensor *stored) {
    cria_tensor *matrix = cria_import_alloc(im, 1, sizeof *matrix);
    if (!matrix) return stored;
    *matrix = *stored;
    matrix->shape[1] = cria_tensor_n_rows(stored);
    matrix->shape[2] = matrix->shape[3] = 1;
    matrix->rank = 2;
    return matrix;
}

static void read_stacked(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    cria_tensor_read(d->matrices[row / tensor->shape[1]], row % tensor->shape[1], first, len, out);
}

static const cria_tensor *stacked_source(const cria_tensor *tensor, size_t index) {
    const derived *d = tensor->state;
    return index < tensor->shape[2] ? d->matrices[index] : NULL;
}

const cria_tensor *cria_stack(cria_importer *im, const cria_tensor *const *matrices, size_t n_matrices) {
    static const cria_derivation stacked = {read_stacked, stacked_source};
    const cria_tensor *first = matrices[0];
    for (size_t i = 0; i < n_matrices; i++) {
        const cria_tensor *other = matrices[i];
        if (other->rank != 2 || other->type != first->type ||
            memcmp(other->shape, first->shape, sizeof first->shape) != 0)
            cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is not a matrix like the other experts'",
                             other->name);
    }
    derived *d = derive(im, first, &stacked);
    if (!d) return first;
    d->matrices = matrices;
    d->tensor.rank = 3;
    d->tensor.shape[2] = n_matrices;
    return &d->tensor;
}

/* ---- Changing the values ---- */

static void read_mapped(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        float values[CRIA_TENSOR_PIECE]; /* `out` need not be aligned for floats. */
        size_t n_values = cria_min(CRIA_TENSOR_PIECE, len - done);
        cria_tensor_decode(d->source, row, first + done, n_values, values);
        for (size_t i = 0; d->function && i < n_values; i++) values[i] = d->function(values[i]);
        memcpy((uint8_t *)out + done * sizeof(float), values, n_values * sizeof(float));
    }
}

const cria_tensor *cria_map_values(cria_importer *im, const cria_tensor *source, float (*function)(float)) {
    static const cria_derivation mapped = {read_mapped, only_source};
    derived *d = derive(im, source, &mapped);
    if (!d || !shape_allows(im, source, cria_type_describe(source->type)->block_len == 1)) return source;
    d->function = function;
    d->tensor.type = CRIA_TYPE_F32;
    return &d->tensor;
}

static float add_one(float x) {
    return x + 1;
}

const cria_tensor *cria_plus_one(cria_importer *im, const cria_tensor *source) {
    return cria_map_values(im, source, add_one);
}

const cria_tensor *cria_vector_of(cria_importer *im, const float *values, size_t len) {
    uint8_t *data = cria_import_alloc(im, len, sizeof *values);
    cria_tensor *vector = cria_import_alloc(im, 1, sizeof *vector);
    if (!data || !vector) return NULL;
    memcpy(data, values, len * sizeof *values);
    *vector = (cria_tensor){.name = "", .type = CRIA_TYPE_F32, .rank = 1, .shape = {len, 1, 1, 1}, .data = data};
    return vector;
}

/* ---- MXFP4 ---- */

enum { MXFP4_LEN = 32, MXFP4_CODE_BYTES = MXFP4_LEN / 2 };

/* A stored byte holds two neighbouring codes; GGUF's byte j holds codes j and j + 16, and follows the scale. */
static void join_blocks(const uint8_t *codes, const uint8_t *scales, size_t n_blocks, uint8_t *out) {
    enum { HALF = MXFP4_CODE_BYTES / 2 };
    for (size_t block = 0; block < n_blocks; block++, codes += MXFP4_CODE_BYTES) {
        *out++ = scales[block];
        for (size_t i = 0; i < HALF; i++) {
            *out++ = (uint8_t)((codes[i] & 0x0F) | codes[HALF + i] << 4);
            *out++ = (uint8_t)(codes[i] >> 4 | (codes[HALF + i] & 0xF0));
        }
    }
}

static void read_mxfp4(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    uint8_t codes[CRIA_TENSOR_PIECE / 2], scales[CRIA_TENSOR_PIECE / MXFP4_LEN];
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        size_t block = (first + done) / MXFP4_LEN, n_blocks = cria_min(CRIA_TENSOR_PIECE, len - done) / MXFP4_LEN;
        cria_tensor_read(d->source, row * d->scales->shape[0] + block, 0, n_blocks * MXFP4_CODE_BYTES, codes);
        cria_tensor_read(d->scales, row, block, n_blocks, scales);
        join_blocks(codes, scales, n_blocks, (uint8_t *)out + cria_type_bytes(tensor->type, done));
    }
}

static const cria_tensor *mxfp4_source(const cria_tensor *tensor, size_t index) {
    const derived *d = tensor->state;
    return index == 0 ? d->source : index == 1 ? d->scales : NULL;
}

const cria_tensor *cria_join_mxfp4(cria_importer *im, const cria_tensor *blocks, const cria_tensor *scales) {
    static const cria_derivation joined = {read_mxfp4, mxfp4_source};
    derived *d = derive(im, blocks, &joined);
    if (!d) return blocks;
    bool fits = blocks->type == CRIA_TYPE_I8 && scales->type == CRIA_TYPE_I8 && scales->rank == 3 &&
                blocks->shape[0] == MXFP4_CODE_BYTES &&
                memcmp(blocks->shape + 1, scales->shape, 3 * sizeof(size_t)) == 0;
    d->scales = scales;
    d->tensor.type = CRIA_TYPE_MXFP4;
    d->tensor.rank = scales->rank;
    memcpy(d->tensor.shape, scales->shape, sizeof scales->shape);
    d->tensor.shape[0] *= MXFP4_LEN;
    return shape_allows(im, blocks, fits) ? &d->tensor : blocks;
}
