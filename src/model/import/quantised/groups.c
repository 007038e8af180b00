#include "model/import/quantised/groups.h"

#include "format/fp8.h"
#include "model/import/derive.h"

bool cria_part_fits(cria_importer *im, const cria_tensor *part, bool condition) {
    if (!condition)
        cria_import_fail(im, CRIA_ERR_CORRUPT,
                         "tensor %.200s has a type or a shape that does not fit the other parts of its matrix, or "
                         "config.json's quantization_config",
                         part->name);
    return !cria_import_failed(im);
}

/* Axes that have one group may be left out, and ModelOpt adds one within each block. */
static const cria_tensor *as_grid(cria_importer *im, const cria_tensor *numbers, const cria_tensor *codes) {
    const size_t *shape = numbers->shape;
    size_t count = shape[0] * cria_tensor_n_rows(numbers), n_slices = codes->shape[2];
    if (numbers->rank == codes->rank || count == 1) return numbers;
    if (numbers->rank == 4 && shape[0] == 1 && shape[2] == 1)
        return cria_reshape(im, numbers, 3, (size_t[]){shape[1], shape[3], 1});
    cria_part_fits(im, numbers, count == n_slices || count == cria_tensor_n_rows(codes));
    return cria_reshape(im, numbers, 3, (size_t[]){1, count / n_slices, n_slices});
}

/* Only a size that config.json gives may leave the last group short. 0 if none fits. */
static size_t group_size(const cria_scheme *scheme, size_t extent, size_t n_groups) {
    for (size_t i = 0; n_groups > 1 && i < scheme->n_group_sizes; i++)
        if (cria_ceil_div(extent, scheme->group_sizes[i]) == n_groups) return scheme->group_sizes[i];
    return n_groups && extent % n_groups == 0 ? extent / n_groups : 0;
}

/* Turns each column's group into its place. False unless every group gets as many columns as it should have. */
static bool place_columns(const cria_scaled *m, uint32_t *columns, uint32_t *n_placed) {
    for (size_t i = 0, len = m->codes->shape[0]; i < len; i++) {
        size_t group = columns[i];
        if (group >= m->scales->shape[0] || n_placed[group] == m->group_len) return false;
        columns[i] = (uint32_t)(group * m->group_len + n_placed[group]++);
        if (columns[i] >= len) return false;
    }
    return true;
}

static void keep_places(cria_importer *im, const cria_tensor *order, const uint32_t *places, cria_scaled *m) {
    size_t len = m->codes->shape[0], n_unmoved = 0;
    while (n_unmoved < len && places[n_unmoved] == n_unmoved) n_unmoved++;
    if (n_unmoved == len) return;
    if (m->scales->shape[0] > CRIA_TENSOR_PIECE)
        cria_import_fail(im, CRIA_ERR_LIMIT, "tensor %.200s has %zu groups out of order; the limit is %d", order->name,
                         m->scales->shape[0], CRIA_TENSOR_PIECE);
    uint32_t *kept = cria_import_alloc(im, len, sizeof *kept);
    if (kept) m->places = memcpy(kept, places, len * sizeof *kept);
}

static void read_order(cria_importer *im, const cria_tensor *order, cria_scaled *m) {
    size_t len = m->codes->shape[0];
    bool fits = order->type == CRIA_TYPE_I32 && order->rank == 1 && order->shape[0] == len && len <= UINT32_MAX / 2;
    if (!cria_part_fits(im, order, fits && !m->fp4)) return;
    uint32_t *columns = cria_calloc(len + m->scales->shape[0], sizeof *columns);
    if (!columns) {
        cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
        return;
    }
    cria_tensor_read(order, 0, 0, len, columns);
    im->error.status = cria_tensor_check(order, &im->error);
    if (columns[0] != UINT32_MAX) { /* compressed-tensors leaves -1 where it has chosen no order. */
        if (place_columns(m, columns, columns + len))
            keep_places(im, order, columns, m);
        else
            cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s does not deal the columns into groups of %zu",
                             order->name, m->group_len);
    }
    cria_free(columns);
}

/* FP4 comes as NVFP4 or as MXFP4. */
static bool suits_fp4(const cria_scaled *m) {
    size_t group_len = cria_fp8_bytes(m->scales, CRIA_E4M3) ? 16 : cria_fp8_bytes(m->scales, CRIA_E8M0) ? 32 : 0;
    return m->scales->shape[0] * group_len == m->codes->shape[0] && m->group_len == group_len &&
           cria_tensor_n_rows(m->scales) == cria_tensor_n_rows(m->codes);
}

void cria_find_groups(cria_importer *im, const cria_scheme *scheme, const cria_tensor *order, cria_scaled *m) {
    const size_t *shape = m->codes->shape;
    if (!cria_part_fits(im, m->codes, (m->codes->rank == 2 || m->codes->rank == 3) && cria_tensor_bytes(m->codes) > 0))
        return;
    bool is_as_stored = m->scales->rank == m->codes->rank;
    m->scales = as_grid(im, m->scales, m->codes);
    const size_t *grid = m->scales->shape;
    m->group_len = group_size(scheme, shape[0], grid[0]);
    m->group_rows = group_size(scheme, shape[1], grid[1]);
    bool fits =
        cria_type_is_float(m->scales->type) && m->group_len && m->group_rows && (grid[2] == 1 || grid[2] == shape[2]);
    if (!cria_part_fits(im, m->scales, fits && (!m->fp4 || (is_as_stored && suits_fp4(m))))) return;
    if (m->zeros) {
        m->zeros = as_grid(im, m->zeros, m->codes);
        bool are_alike = memcmp(m->zeros->shape, grid, sizeof m->zeros->shape) == 0;
        cria_part_fits(im, m->zeros, m->bits > 0 && m->zeros->type == CRIA_TYPE_I8 && are_alike);
    }
    if (order) read_order(im, order, m);
}
