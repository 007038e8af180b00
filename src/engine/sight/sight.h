/* sight.h: images in the engine's steps. A sequence holds the rows of one tile at a time. Its chunks end before a tile
 * that it lacks, which is then encoded between steps. So what the cache has is never encoded.
 * A paused sequence keeps its tile while the budget has room for it.
 * Ownership: zeroed means that the model cannot see; deinit after a failure too. Threads: the engine's. */
#pragma once

#include "engine/request.h"

typedef struct {
    cria_encoder encoder;
    cria_sequence *served; /* Whose tile the encoder has. */
    uint64_t n_tiles_begun;
    bool ropes_have_axes;
    cria_region rows;      /* The step's imports: [part][row][d_model]. */
    const float **imports; /* Each part of those, or NULL if the step has no image's row. */
} cria_sight;

cria_status cria_sight_init(cria_engine *engine, cria_error *err);
void cria_sight_deinit(cria_sight *sight);

/* The first position that a running sequence cannot evaluate yet, or CRIA_UNLIMITED. */
uint32_t cria_sight_horizon(const cria_sequence *sequence);
/* For a batch that has all its rows: gives them their images and their positions. */
void cria_sight_bind(cria_engine *engine);
/* After a step that took so long: encodes for a while, if a sequence is waiting for that. False if none is. */
bool cria_sight_encode(cria_engine *engine, double step_ms);
/* Before requests that have ended are handed back. */
void cria_sight_drop_ended(cria_sight *sight);
