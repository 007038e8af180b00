#include "engine/sight/encoder.h"

#include <math.h>

/* Fewer rows would take hardly less time, since a piece reads all of its layer's weights. */
enum { FEWEST_ROWS = 64 };

void cria_seen_tile_clear(cria_seen_tile *tile, const cria_image *next) {
    if (tile->image != next) cria_picture_deinit(&tile->resized);
    cria_free(tile->rows);
    *tile = (cria_seen_tile){next, .resized = tile->resized};
}

cria_status cria_encoder_init(cria_encoder *encoder, cria_error *err) {
    const cria_vision *vision = encoder->executors.vision;
    const cria_executor_options *options = &encoder->executors.options;
    size_t max_imports = 0;
    for (size_t i = 0; i < vision->passes.len; i++)
        max_imports = cria_max(max_imports, vision->passes.data[i].graph->imports.len);
    encoder->imports = cria_arena_alloc(&encoder->arena, max_imports, sizeof *encoder->imports);
    encoder->pages = cria_arena_alloc(&encoder->arena, options->n_pages[CRIA_POOL_FULL], sizeof *encoder->pages);
    if (!encoder->imports || !encoder->pages ||
        !cria_batch_init(&encoder->batch, vision->tower.encoder, cria_batch_limits_of(options), &encoder->arena))
        return cria_no_memory(err);
    for (uint32_t page = 0; page < options->n_pages[CRIA_POOL_FULL]; page++) encoder->pages[page] = page;
    encoder->batch.imports = encoder->imports;
    return CRIA_OK;
}

void cria_encoder_deinit(cria_encoder *encoder) {
    cria_encoder_stop(encoder);
    cria_tower_executors_deinit(&encoder->executors);
    cria_arena_deinit(&encoder->arena);
}

/* ---- A tile ---- */

static uint32_t count_patches(const cria_patch_grid *grid) {
    return (uint32_t)cria_area(grid->cells) * grid->tower->settings.cell_len * grid->tower->settings.cell_len;
}

static cria_status find_pixels(cria_encoder *encoder, cria_error *err) {
    cria_seen_tile *tile = encoder->tile;
    const cria_image *image = tile->image;
    const cria_tower *tower = &image->vision->tower;
    if (!image->is_resized && !tile->resized.pixels) CRIA_TRY(cria_image_resize(image, &tile->resized, err));
    const cria_picture *whole = image->is_resized ? &image->picture : &tile->resized;
    cria_extent tiles = cria_image_tiles(&image->layout), size = image->layout.tile;
    encoder->grid =
        (cria_patch_grid){tower, &encoder->overview, .cells = cria_tile_cells(&tower->settings, &image->layout)};
    if (tile->index == cria_area(tiles))
        return cria_picture_resize(whole, size.width, size.height, tower->settings.filter, &encoder->overview, err);
    encoder->grid.picture = whole;
    encoder->grid.origin =
        (cria_point){tile->index % tiles.width * size.width, tile->index / tiles.width * size.height};
    return CRIA_OK;
}

cria_status cria_encoder_start(cria_encoder *encoder, cria_seen_tile *tile, cria_error *err) {
    const cria_vision *vision = encoder->executors.vision;
    encoder->tile = tile;
    encoder->pass = encoder->row = 0;
    CRIA_TRY(find_pixels(encoder, err));
    tile->rows = cria_malloc(cria_area(encoder->grid.cells), cria_tower_row_floats(vision) * sizeof(float));
    size_t n_floats = count_patches(&encoder->grid) * vision->passes.floats_per_patch + cria_tower_input_floats(vision);
    if (tile->rows && cria_region_init(&encoder->values, n_floats * sizeof(float), CRIA_HUGE_PAGES)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NO_MEMORY, "no memory to encode an image; try fewer tokens (`image_max_tokens`)");
}

void cria_encoder_stop(cria_encoder *encoder) {
    encoder->tile = NULL;
    cria_picture_deinit(&encoder->overview);
    cria_region_deinit(&encoder->values);
}

/* ---- A piece ---- */

static float *values_at(const cria_encoder *encoder, size_t place) {
    return (float *)encoder->values.data + place * count_patches(&encoder->grid);
}

static void bind_rows(cria_encoder *encoder, const cria_pass *pass, cria_range rows) {
    cria_batch *batch = &encoder->batch;
    cria_batch_begin(batch, 0);
    cria_run run = {.n_rows = rows.end - rows.begin, .first_slot = rows.begin, .pages = {encoder->pages}};
    cria_batch_add_run(batch, run, false);
    for (uint32_t i = 0; pass->kind == CRIA_PASS_ENCODES && i < run.n_rows; i++) {
        cria_grid_row patch = cria_locate_patch(&encoder->grid, rows.begin + i);
        batch->rows[i].position = 0;
        batch->rows[i].y = (uint16_t)patch.at.y;
        batch->rows[i].x = (uint16_t)patch.at.x;
        cria_batch_show(batch, i, pass->is_windowed ? patch.window : (cria_range){0, count_patches(&encoder->grid)});
    }
}

static cria_status bind_imports(cria_encoder *encoder, const cria_pass *pass, cria_range rows, cria_error *err) {
    const cria_vision *vision = encoder->executors.vision;
    float *pixels = values_at(encoder, vision->passes.floats_per_patch);
    float *positions = pixels + CRIA_MOST_PIECE_PATCHES * cria_width(vision->tower.encoder, vision->tower.pixels);
    for (size_t i = 0; i < pass->graph->imports.len; i++) {
        size_t place = pass->import_places[i], width = cria_width(pass->graph, pass->graph->imports.data[i]);
        if (place == CRIA_FROM_PIXELS) {
            cria_write_pixels(&encoder->grid, rows, pixels);
            encoder->imports[i] = pixels;
        } else if (place == CRIA_FROM_POSITIONS) {
            CRIA_TRY(cria_write_positions(&encoder->grid, rows, positions, err));
            encoder->imports[i] = positions;
        } else {
            encoder->imports[i] = values_at(encoder, place) + rows.begin * width;
        }
    }
    return CRIA_OK;
}

static void keep_export(cria_encoder *encoder, const cria_pass *pass, cria_range rows, size_t index,
                        cria_f32_span values) {
    size_t width = cria_width(pass->graph, pass->graph->exports.data[index].value);
    if (pass->kind != CRIA_PASS_PROJECTS) {
        memcpy(values_at(encoder, pass->export_places[index]) + rows.begin * width, values.data,
               values.len * sizeof(float));
        return;
    }
    cria_extent cells = encoder->grid.cells;
    for (uint32_t row = rows.begin; row < rows.end; row++, values.data += width) {
        cria_point cell = cria_locate_cell(&encoder->grid, row).at;
        memcpy(encoder->tile->rows + ((index * cells.height + cell.y) * cells.width + cell.x) * width, values.data,
               width * sizeof(float));
    }
}

/* What is left of the pass goes in equal pieces, so that the last is not a small one. */
static cria_range choose_rows(const cria_encoder *encoder, const cria_pass *pass, uint32_t n_all, double ms) {
    size_t most = cria_pass_max_rows(encoder->executors.vision, encoder->pass), n_left = n_all - encoder->row;
    double n_in_time = encoder->patch_ms > 0 ? ms / encoder->patch_ms : 0;
    if (pass->kind == CRIA_PASS_ENCODES) most = cria_max(FEWEST_ROWS, (size_t)fmin(n_in_time, (double)most));
    return (cria_range){encoder->row, encoder->row + cria_ceil_div(n_left, cria_ceil_div(n_left, most))};
}

cria_status cria_encoder_run(cria_encoder *encoder, double ms, cria_error *err) {
    const cria_backend *backend = encoder->executors.backend;
    const cria_passes *passes = &encoder->executors.vision->passes;
    const cria_pass *pass = &passes->data[encoder->pass];
    cria_executor *executor;
    CRIA_TRY(cria_tower_executors_get(&encoder->executors, encoder->pass, &executor, err));
    uint32_t n_all = pass->kind == CRIA_PASS_PROJECTS ? cria_area(encoder->grid.cells) : count_patches(&encoder->grid);
    cria_range rows = choose_rows(encoder, pass, n_all, ms);

    double start_ms = cria_now_ms();
    bind_rows(encoder, pass, rows);
    CRIA_TRY(bind_imports(encoder, pass, rows, err));
    backend->submit(executor, &encoder->batch);
    CRIA_TRY(backend->wait(executor, err));
    for (size_t i = 0; i < pass->graph->exports.len; i++)
        keep_export(encoder, pass, rows, i, backend->read_export(executor, i));
    if (pass->kind == CRIA_PASS_ENCODES) encoder->patch_ms = (cria_now_ms() - start_ms) / (rows.end - rows.begin);

    encoder->row = rows.end % n_all;
    if (encoder->row > 0 || ++encoder->pass < passes->len) return CRIA_OK;
    encoder->tile->is_ready = true;
    cria_encoder_stop(encoder);
    return CRIA_OK;
}
