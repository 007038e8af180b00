#include "model/adapters/stand_in.h"

#include "base/span.h"
#include "base/status.h"

/* A place is the bits of an F32, which gathering and transposing only copy. It does not include the slice. */
static void read_places(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    uint32_t place = (uint32_t)(row % tensor->shape[1] * tensor->shape[0] + first);
    for (size_t i = 0; i < len; i++, place++) memcpy((uint8_t *)out + i * sizeof place, &place, sizeof place);
}

static const cria_tensor *no_source(CRIA_UNUSED const cria_tensor *tensor, CRIA_UNUSED size_t index) {
    return NULL;
}

static const cria_derivation PLACES = {read_places, no_source};

cria_status cria_stand_in(const char *name, const size_t shape[3], const void *owner, cria_tensor *out,
                          cria_error *err) {
    *out = (cria_tensor){name,
                         CRIA_TYPE_F32,
                         .rank = shape[2] > 1 ? 3 : 2,
                         .shape = {shape[0], shape[1], shape[2], 1},
                         .derivation = &PLACES,
                         .state = owner};
    CRIA_TRY(cria_tensor_check_shape(out, err));
    if (shape[0] * shape[1] <= UINT32_MAX) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_LIMIT, "%.200s is %zu x %zu; the limit is 2^32 numbers", name, shape[0], shape[1]);
}

/* Of a tensor with several sources, a stack has one for each slice. */
static const cria_tensor *stand_in_of(const cria_tensor *tensor, size_t slice) {
    while (tensor && tensor->derivation && tensor->derivation != &PLACES) {
        bool has_several = tensor->derivation->source(tensor, 1) != NULL;
        if (has_several && tensor->shape[2] == 1) return NULL;
        tensor = tensor->derivation->source(tensor, has_several ? slice : 0);
    }
    return tensor && tensor->derivation ? tensor : NULL;
}

const void *cria_stand_in_owner(const cria_tensor *derived, size_t slice) {
    const cria_tensor *stand_in = stand_in_of(derived, slice);
    return stand_in ? stand_in->state : NULL;
}

bool cria_trace_slice(const cria_tensor *derived, size_t slice, cria_trace *trace) {
    const cria_tensor *stand_in = stand_in_of(derived, slice);
    size_t n_columns = derived->shape[0], n_rows = derived->shape[1], first_row = slice * n_rows;
    uint32_t width = (uint32_t)stand_in->shape[0], *rows = trace->rows, *columns = trace->columns, last;
    trace->slice = stand_in->shape[2] > 1 ? slice : 0;
    if (derived->type != CRIA_TYPE_F32 || trace->slice >= stand_in->shape[2]) return false;
    cria_tensor_read(derived, first_row, 0, n_columns, columns);
    for (size_t i = 0; i < n_rows; i++) cria_tensor_read(derived, first_row + i, 0, 1, &rows[i]);
    cria_tensor_read(derived, first_row + n_rows - 1, n_columns - 1, 1, &last);

    uint32_t corner = rows[0];
    trace->is_transposed =
        columns[n_columns - 1] / width != corner / width || rows[n_rows - 1] % width != corner % width;
    uint32_t *of_rows = trace->is_transposed ? columns : rows, *of_columns = trace->is_transposed ? rows : columns;
    bool is_choice = last == rows[n_rows - 1] + columns[n_columns - 1] - corner;
    for (size_t i = 0; i < (trace->is_transposed ? n_columns : n_rows); i++) {
        is_choice &= of_rows[i] % width == corner % width && of_rows[i] / width < stand_in->shape[1];
        of_rows[i] /= width;
    }
    for (size_t i = 0; i < (trace->is_transposed ? n_rows : n_columns); i++) {
        is_choice &= of_columns[i] / width == corner / width;
        of_columns[i] %= width;
    }
    return is_choice;
}
