#include "model/tower_grid.h"

#include "base/elementary.h"

#include <math.h>

/* Sides are worked out in the order of transformers' operations, since they often land on a whole number. */
cria_extent cria_within_bounds(const cria_tower_settings *settings, cria_extent picture, cria_extent cells) {
    double cell = cria_cell_pixels(settings), area = (double)cria_area(picture);
    /* A config's bounds need not be whole cells. They give way to those that the user asks for. */
    bool keeps_least = ceil(settings->min_pixels / (cell * cell)) == settings->min_tokens;
    bool keeps_most = floor(settings->max_pixels / (cell * cell)) == settings->max_tokens;
    if (cria_area(cells) < cria_max(settings->min_tokens, 1)) {
        double least = keeps_least ? settings->min_pixels : settings->min_tokens * cell * cell;
        double growth = sqrt(fmax(least, 1) / area);
        cells.width = (uint32_t)ceil(picture.width * growth / cell);
        cells.height = (uint32_t)ceil(picture.height * growth / cell);
    }
    if (cria_area(cells) > settings->max_tokens) {
        double shrinkage = sqrt(area / (keeps_most ? settings->max_pixels : settings->max_tokens * cell * cell));
        cells.width = (uint32_t)fmin(fmax(floor(picture.width / shrinkage / cell), 1), settings->max_tokens);
        cells.height = (uint32_t)fmin(fmax(floor(picture.height / shrinkage / cell), 1), settings->max_tokens);
    }
    return cells;
}

cria_rotary cria_read_grid_rotary(cria_builder *b, cria_heads heads, cria_rope_pairing pairing) {
    size_t per_axis = heads.width / 4;
    double base = cria_real(b, "rope.freq_base");
    if (heads.width % 4 != 0 || per_axis > UINT8_MAX || base <= 1)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "a rope of base %g cannot turn heads of %zu by both y and x", base,
                        heads.width);
    cria_rotary rotary = {.d_head = heads.width, .n_pairs = 2 * per_axis, .pairing = pairing, .magnitude = 1};
    rotary.axes = (cria_rope_axes){.n_y = (uint8_t)per_axis, .n_x = (uint8_t)per_axis};
    for (size_t i = 0; i < rotary.n_pairs && !cria_graph_failed(b->g); i++)
        rotary.frequencies[i] = cria_pow(base, -(double)(i % per_axis) / (double)per_axis);
    return rotary;
}

void cria_import_grid_rope(cria_importer *im) {
    cria_config_expect(im, "rope_parameters.rope_type", "axial|default");
    double older =
        cria_config_real_or(im, "rope_theta", *cria_architecture_default(im->architecture, "rope.freq_base"));
    cria_set_real(im, "rope.freq_base", cria_config_real_or(im, "rope_parameters.rope_theta", older));
}
