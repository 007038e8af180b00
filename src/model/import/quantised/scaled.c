#include "model/import/quantised/scaled.h"

#include "quant/blocks.h"

typedef struct {
    cria_tensor tensor;
    cria_scaled matrix;
} scaled_values;

void cria_read_groups(const cria_scaled *matrix, size_t row, size_t first, size_t len, float *scales, float *zeros) {
    const size_t *grid = matrix->scales->shape;
    size_t n_rows = matrix->codes->shape[1], slice = grid[2] > 1 ? row / n_rows : 0;
    size_t grid_row = slice * grid[1] + row % n_rows / matrix->group_rows;
    cria_tensor_decode(matrix->scales, grid_row, first, len, scales);
    if (matrix->zeros)
        cria_tensor_decode(matrix->zeros, grid_row, first, len, zeros);
    else
        memset(zeros, 0, len * sizeof *zeros);
}

static void scale_codes(float *values, size_t len, float zero, float scale) {
    enum { STRETCH_LEN = 16 }; /* At -O2, gcc vectorises only a loop whose length it knows. */
    for (; len >= STRETCH_LEN; len -= STRETCH_LEN, values += STRETCH_LEN)
        for (size_t i = 0; i < STRETCH_LEN; i++) values[i] = (values[i] - zero) * scale;
    for (size_t i = 0; i < len; i++) values[i] = (values[i] - zero) * scale;
}

/* At most CRIA_TENSOR_PIECE values. */
static void read_piece(const cria_scaled *m, size_t row, size_t first, size_t len, float *values) {
    float scales[CRIA_TENSOR_PIECE], zeros[CRIA_TENSOR_PIECE], factor = m->factor;
    cria_tensor_decode(m->codes, row, first, len, values);
    for (size_t i = 0; m->fp4 && i < len; i++) values[i] = 0.5F * (float)cria_fp4_values[(int)values[i] + 8];
    if (m->places) {
        cria_read_groups(m, row, 0, m->scales->shape[0], scales, zeros);
        for (size_t i = 0; i < len; i++) {
            uint32_t group = m->places[first + i] / (uint32_t)m->group_len;
            values[i] = (values[i] - zeros[group]) * (scales[group] * factor);
        }
        return;
    }
    size_t skipped = first % m->group_len, n_groups = cria_ceil_div(skipped + len, m->group_len);
    cria_read_groups(m, row, first / m->group_len, n_groups, scales, zeros);
    for (size_t group = 0, i = 0; group < n_groups; group++) {
        size_t end = cria_min((group + 1) * m->group_len - skipped, len);
        scale_codes(values + i, end - i, zeros[group], scales[group] * factor);
        i = end;
    }
}

static void read_values(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const scaled_values *v = tensor->state;
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        float values[CRIA_TENSOR_PIECE]; /* `out` need not be aligned for floats. */
        size_t n = cria_min(CRIA_TENSOR_PIECE, len - done);
        read_piece(&v->matrix, row, first + done, n, values);
        memcpy((uint8_t *)out + done * sizeof(float), values, n * sizeof(float));
    }
}

static const cria_tensor *part_source(const cria_tensor *tensor, size_t index) {
    const cria_scaled *m = &((const scaled_values *)tensor->state)->matrix;
    return index == 0 ? m->codes : index == 1 ? m->scales : index == 2 ? m->zeros : NULL;
}

static const cria_derivation SCALING = {read_values, part_source};

const cria_tensor *cria_scaled_values(cria_importer *im, const char *name, cria_scaled matrix) {
    scaled_values *v = cria_import_alloc(im, 1, sizeof *v);
    if (!v) return NULL;
    *v = (scaled_values){cria_tensor_like(matrix.codes, &SCALING, v), matrix};
    v->tensor.name = name;
    v->tensor.type = CRIA_TYPE_F32;
    return &v->tensor;
}

const cria_scaled *cria_scaled_of(const cria_tensor *tensor) {
    return tensor->derivation == &SCALING ? &((const scaled_values *)tensor->state)->matrix : NULL;
}
