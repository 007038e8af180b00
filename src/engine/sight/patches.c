#include "engine/sight/patches.h"

cria_grid_row cria_locate_cell(const cria_patch_grid *tile, uint32_t row) {
    cria_extent cells = tile->cells;
    uint32_t side = tile->tower->settings.window_len;
    if (side == 0) return (cria_grid_row){{row % cells.width, row / cells.width}, {0, (uint32_t)cria_area(cells)}};
    /* Windows at the bottom and on the right are cut short. */
    uint32_t top = row / cells.width / side * side, height = cria_min(side, cells.height - top);
    uint32_t left = (row - top * cells.width) / height / side * side, width = cria_min(side, cells.width - left);
    uint32_t first = top * cells.width + left * height;
    return (cria_grid_row){{left + (row - first) % width, top + (row - first) / width},
                           {first, first + width * height}};
}

cria_grid_row cria_locate_patch(const cria_patch_grid *tile, uint32_t row) {
    uint32_t side = tile->tower->settings.cell_len, area = side * side;
    cria_grid_row cell = cria_locate_cell(tile, row / area);
    return (cria_grid_row){{cell.at.x * side + row % side, cell.at.y * side + row % area / side},
                           {cell.window.begin * area, cell.window.end * area}};
}

void cria_write_pixels(const cria_patch_grid *tile, cria_range rows, float *out) {
    const cria_tower_settings *settings = &tile->tower->settings;
    float normalised[3][256];
    for (size_t channel = 0; channel < 3; channel++)
        for (size_t value = 0; value < 256; value++)
            normalised[channel][value] = ((float)value / 255 - settings->mean[channel]) / settings->deviation[channel];

    size_t side = settings->patch_len, line_bytes = 3 * (size_t)tile->picture->width;
    for (uint32_t row = rows.begin; row < rows.end; row++) {
        cria_point patch = cria_locate_patch(tile, row).at;
        const uint8_t *corner = tile->picture->pixels + (tile->origin.y + patch.y * side) * line_bytes +
                                3 * (tile->origin.x + patch.x * side);
        for (size_t channel = 0; channel < 3; channel++)
            for (size_t y = 0; y < side; y++)
                for (size_t x = 0; x < side; x++)
                    *out++ = normalised[channel][corner[y * line_bytes + 3 * x + channel]];
    }
}

static void add_tap(const cria_tensor *table, cria_position_tap tap, float *sum) {
    float values[CRIA_TENSOR_PIECE];
    for (size_t first = 0; first < table->shape[0]; first += CRIA_TENSOR_PIECE) {
        size_t len = cria_min(table->shape[0] - first, CRIA_TENSOR_PIECE);
        cria_tensor_decode(table, tap.row, first, len, values);
        for (size_t i = 0; i < len; i++) sum[first + i] += tap.weight * values[i];
    }
}

cria_status cria_write_positions(const cria_patch_grid *tile, cria_range rows, float *out, cria_error *err) {
    const cria_tower *tower = tile->tower;
    const cria_tensor *table = tower->position_table;
    cria_extent patches = {tile->cells.width * tower->settings.cell_len, tile->cells.height * tower->settings.cell_len};
    for (uint32_t row = rows.begin; row < rows.end; row++, out += table->shape[0]) {
        cria_position_tap taps[CRIA_MAX_POSITION_TAPS] = {0};
        tower->family->find_position(tower, patches, cria_locate_patch(tile, row).at, taps);
        memset(out, 0, table->shape[0] * sizeof *out);
        for (const cria_position_tap *tap = taps; tap < taps + CRIA_COUNT(taps); tap++) {
            if (tap->weight == 0) continue;
            if (tap->row >= cria_tensor_n_rows(table))
                return cria_fail(err, CRIA_ERR_LIMIT, "the image has more patches than the tower has positions for");
            add_tap(table, *tap, out);
        }
    }
    return cria_tensor_check(table, err);
}
