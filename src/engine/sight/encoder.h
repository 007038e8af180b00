/* encoder.h: runs a tower on one tile at a time, in pieces. A piece is some rows of one pass, so how a tile is cut into
 * pieces cannot show in its rows.
 * Ownership: zeroed means empty; deinit after a failure too. Threads: the engine's. */
#pragma once

#include "base/system.h"
#include "engine/sight/patches.h"
#include "load/vision/executors.h"
#include "load/vision/image.h"

/* One tile of an image, and its rows once they are ready. Zeroed means none. */
typedef struct {
    const cria_image *image;
    uint32_t index;       /* Line by line, and last the overview. */
    cria_picture resized; /* Kept for the image's next tile. */
    float *rows;          /* [part][cell][d_model], with the cells line by line. */
    size_t n_cells;
    uint64_t serial; /* Among the tiles that the engine has begun. */
    bool is_ready;
} cria_seen_tile;

/* Keeps only what `next`, which may be NULL, can use. */
void cria_seen_tile_clear(cria_seen_tile *tile, const cria_image *next);

typedef struct {
    cria_tower_executors executors;
    cria_batch batch;
    uint32_t *pages;
    const float **imports;
    cria_arena arena;
    double patch_ms; /* What a row took, in the latest piece that attended. */

    cria_seen_tile *tile; /* NULL unless one is being encoded. The rest is for that. */
    cria_picture overview;
    cria_patch_grid grid;
    cria_region values; /* The passes' places, and then a piece's pixels and positions. */
    size_t pass;
    uint32_t row;
} cria_encoder;

/* The caller has set up the executors. */
cria_status cria_encoder_init(cria_encoder *encoder, cria_error *err);
void cria_encoder_deinit(cria_encoder *encoder);

/* Resizes the picture, if need be. The tile has no rows, and is borrowed until it is ready or the encoder stops. */
cria_status cria_encoder_start(cria_encoder *encoder, cria_seen_tile *tile, cria_error *err);
/* Runs a piece that should take about that long. After a failure of either, stop the encoder. */
cria_status cria_encoder_run(cria_encoder *encoder, double ms, cria_error *err);
void cria_encoder_stop(cria_encoder *encoder);
