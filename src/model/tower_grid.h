/* tower_grid.h: for towers that take a picture whole, as one tile whose shape follows the picture's. */
#pragma once

#include "model/tower_blocks.h"

static inline cria_image_layout cria_one_tile(const cria_tower_settings *settings, cria_extent cells) {
    cria_extent size = {cells.width * cria_cell_pixels(settings), cells.height * cria_cell_pixels(settings)};
    return (cria_image_layout){.resized = size, .tile = size};
}

/* `cells` if their number is within the settings' bounds. Otherwise the picture's shape at the bound that they pass,
 * with sides rounded towards the inside (Wang et al. 2024). */
cria_extent cria_within_bounds(const cria_tower_settings *settings, cria_extent picture, cria_extent cells);

/* A rope whose first half of pairs turns by a patch's y and the second by its x, each at the same frequencies. */
cria_rotary cria_read_grid_rotary(cria_builder *b, cria_heads heads, cria_rope_pairing pairing);
/* Its base. */
void cria_import_grid_rope(cria_importer *im);
