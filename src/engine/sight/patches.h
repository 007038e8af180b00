/* patches.h: a tile as the encoder's rows. They go window by window, within a window cell by cell, and within a cell
 * patch by patch, each time in lines from the top left. A tower without windows has one, which is the whole tile. */
#pragma once

#include "graph/batch.h"
#include "model/tower.h"

typedef struct {
    const cria_tower *tower;
    const cria_picture *picture;
    cria_point origin; /* In the picture. */
    cria_extent cells;
} cria_patch_grid;

typedef struct {
    cria_point at;     /* In the tile. */
    cria_range window; /* The rows of its window. */
} cria_grid_row;

/* Where the projector's row is, in cells, and the encoder's, in patches. */
cria_grid_row cria_locate_cell(const cria_patch_grid *tile, uint32_t row);
cria_grid_row cria_locate_patch(const cria_patch_grid *tile, uint32_t row);

/* The encoder's imports for some of its rows. */
void cria_write_pixels(const cria_patch_grid *tile, cria_range rows, float *out);
/* Fails if the tower's file has changed. */
cria_status cria_write_positions(const cria_patch_grid *tile, cria_range rows, float *out, cria_error *err);
