#include "model/import/derive.h"

#include "format/fp8.h"
#include "format/mix.h"

/* A derived tensor, with room for what any derivation needs. */
typedef struct {
    cria_tensor tensor;
    const cria_tensor *source;
    union {
        const size_t *indices;
        const cria_tensor *const *matrices;
        float (*function)(float);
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

/* The source is read in large pieces, since a system call for each run of neighbours would cost far more. A type with
 * blocks moves whole ones. */
static void read_gathered_values(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    const size_t *indices = d->indices + first;
    const cria_type_info *type = cria_type_describe(tensor->type);
    uint8_t piece[CRIA_TENSOR_PIECE * sizeof(double)];
    size_t step = type->block_len, piece_len = sizeof piece / type->block_bytes * step, begin = SIZE_MAX, end = 0;
    for (size_t i = 0; i < len; i += step) begin = cria_min(begin, indices[i]), end = cria_max(end, indices[i] + step);
    for (; begin < end; begin += piece_len) {
        size_t n = cria_min(piece_len, end - begin);
        cria_tensor_read(d->source, row, begin, n, piece);
        uint8_t *to = out;
        for (size_t i = 0; i < len; i += step, to += type->block_bytes) {
            size_t at = indices[i] - begin;
            if (at < n)
                cria_copy_block(to, piece + (step == 1 ? at : at / step) * type->block_bytes, type->block_bytes);
        }
    }
}

static const cria_derivation GATHERINGS[] = {
    [CRIA_ALONG_ROW] = {read_gathered_values, only_source}, [CRIA_ACROSS_ROWS] = {read_gathered_rows, only_source}};

const cria_tensor *cria_gather(cria_importer *im, const cria_tensor *source, cria_axis axis, const size_t *indices,
                               size_t len) {
    derived *d = derive(im, source, &GATHERINGS[axis]);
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

const cria_tensor *cria_equal_part(cria_importer *im, const cria_tensor *source, cria_axis axis, size_t part,
                                   size_t n_parts) {
    size_t len = source->shape[axis] / n_parts;
    shape_allows(im, source, len * n_parts == source->shape[axis]);
    return take(im, source, axis, part * len, 1, len);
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

/* Whether a read may run on from one row into the next. */
static bool is_contiguous(const cria_tensor *tensor) {
    for (cria_fp8 format = 0; format < CRIA_FP8_COUNT; format++)
        if (cria_fp8_bytes(tensor, format)) return true;
    return !tensor->derivation && cria_type_describe(tensor->type)->block_len == 1;
}

const cria_tensor *cria_reshape(cria_importer *im, const cria_tensor *source, size_t rank, const size_t *shape) {
    if (shape[0] != source->shape[0] && !is_contiguous(source))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "tensor %.200s cannot be quantised", source->name);
    cria_tensor *reshaped = cria_import_alloc(im, 1, sizeof *reshaped);
    if (!reshaped) return source;
    *reshaped = *source;
    reshaped->rank = rank;
    for (size_t axis = 0; axis < CRIA_MAX_RANK; axis++) reshaped->shape[axis] = axis < rank ? shape[axis] : 1;
    return reshaped;
}

const cria_tensor *cria_squeeze(cria_importer *im, const cria_tensor *stored) {
    return cria_reshape(im, stored, 2, (size_t[]){stored->shape[0], cria_tensor_n_rows(stored)});
}

const cria_tensor *cria_rows_of_heads(cria_importer *im, const cria_tensor *source, size_t n_heads, size_t first,
                                      size_t len) {
    size_t per_head = n_heads ? source->shape[1] / n_heads : 0;
    bool fits =
        source->rank == 2 && per_head * n_heads == source->shape[1] && first < per_head && len <= per_head - first;
    size_t *rows = shape_allows(im, source, fits) ? cria_import_alloc(im, n_heads * len, sizeof *rows) : NULL;
    if (!rows) return source;
    for (size_t i = 0; i < n_heads * len; i++) rows[i] = i / len * per_head + first + i % len;
    const cria_tensor *gathered = cria_gather(im, source, CRIA_ACROSS_ROWS, rows, n_heads * len);
    return cria_reshape(im, gathered, 3, (size_t[]){source->shape[0], len, n_heads});
}

static void read_stacked(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const derived *d = tensor->state;
    cria_tensor_read(d->matrices[row / d->tensor.shape[1]], row % d->tensor.shape[1], first, len, out);
}

static const cria_tensor *stacked_source(const cria_tensor *tensor, size_t index) {
    const derived *d = tensor->state;
    return index < d->tensor.shape[2] ? d->matrices[index] : NULL;
}

static const cria_derivation STACKING = {read_stacked, stacked_source};

/* NULL after a failure. */
static const cria_tensor *const *widen_all(cria_importer *im, const cria_tensor *const *matrices, size_t n_matrices) {
    const cria_tensor **widened = cria_import_alloc(im, n_matrices, sizeof *widened);
    for (size_t i = 0; widened && i < n_matrices; i++) widened[i] = cria_map_values(im, matrices[i], NULL);
    return widened;
}

const cria_tensor *cria_stack(cria_importer *im, const cria_tensor *const *matrices, size_t n_matrices) {
    const cria_tensor *first = matrices[0];
    bool are_of_one_type = true;
    for (size_t i = 0; i < n_matrices; i++) {
        const cria_tensor *other = matrices[i];
        are_of_one_type &= other->type == first->type;
        if (other->rank != 2 || !cria_type_is_float(other->type) ||
            memcmp(other->shape, first->shape, sizeof first->shape) != 0)
            cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is not a matrix like the other experts'",
                             other->name);
    }
    if (!are_of_one_type) matrices = widen_all(im, matrices, n_matrices); /* A few experts were left unquantised. */
    derived *d = matrices ? derive(im, matrices[0], &STACKING) : NULL;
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

const cria_tensor *cria_without_blocks(cria_importer *im, const cria_tensor *source) {
    cria_tensor *floats =
        cria_type_describe(source->type)->block_len > 1 ? cria_import_alloc(im, 1, sizeof *floats) : NULL;
    if (!floats) return source;
    *floats = cria_tensor_encoded(source, CRIA_TYPE_F16);
    return floats;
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

/* ---- Arranging other tensors alike ---- */

static bool moves_whole_blocks(const derived *d, size_t block_len) {
    size_t len = d->tensor.shape[0];
    for (size_t i = 0; i < len; i++)
        if (d->indices[i] != d->indices[i - i % block_len] / block_len * block_len + i % block_len) return false;
    return len % block_len == 0;
}

/* Fills in the sources of `alike`, which is a copy of the original. False if they cannot be had. */
static bool substitute_sources(cria_importer *im, derived *alike, cria_substitute *substitute, cria_moves moves) {
    const cria_derivation *how = alike->tensor.derivation;
    if (how != &STACKING) {
        alike->source = cria_arrange_alike(im, alike->source, substitute, moves);
        if (!alike->source || how == &GATHERINGS[CRIA_ACROSS_ROWS]) return alike->source != NULL;
        return moves == CRIA_ROWS_AND_COLUMNS &&
               moves_whole_blocks(alike, cria_type_describe(alike->source->type)->block_len);
    }
    const cria_tensor **matrices = cria_import_alloc(im, alike->tensor.shape[2], sizeof *matrices);
    if (!matrices) return false;
    for (size_t i = 0; i < alike->tensor.shape[2]; i++) {
        matrices[i] = cria_arrange_alike(im, alike->matrices[i], substitute, moves);
        if (!matrices[i] || matrices[i]->type != matrices[0]->type) return false;
    }
    alike->matrices = matrices;
    alike->source = matrices[0];
    return true;
}

const cria_tensor *cria_arrange_alike(cria_importer *im, const cria_tensor *tensor, cria_substitute *substitute,
                                      cria_moves moves) {
    const cria_derivation *how = tensor->derivation;
    if (how != &GATHERINGS[CRIA_ALONG_ROW] && how != &GATHERINGS[CRIA_ACROSS_ROWS] && how != &STACKING)
        return substitute(im, tensor);
    derived *alike = cria_import_alloc(im, 1, sizeof *alike);
    cria_tensor *shaped = cria_import_alloc(im, 1, sizeof *shaped); /* The tensor may be a copy in another shape. */
    if (!alike || !shaped) return NULL;
    *alike = *(const derived *)tensor->state;
    if (!substitute_sources(im, alike, substitute, moves)) return NULL;
    *shaped = cria_tensor_like(tensor, how, alike);
    shaped->type = alike->source->type;
    return shaped;
}
