/* executors.h: a tower's weights and executors for one engine, on the device that has the model's head. Each pass gets
 * its own when it first runs, so loading them is spread over the first image's pieces.
 * Ownership: zeroed means empty; deinit after a failure too. The vision and the model's executor must outlive them. */
#pragma once

#include "cache/cache.h"
#include "graph/backend.h"
#include "load/vision/vision.h"

enum { CRIA_MOST_PIECE_PATCHES = 512 };

typedef struct {
    cria_device_weights *weights;
    cria_executor *executor;
} cria_loaded_pass;

typedef struct {
    const cria_vision *vision;
    const cria_backend *backend;
    cria_upload_options upload;
    cria_executor_options options;
    cria_loaded_pass *loaded; /* For each pass. Those of the keeper all use the first's. */
} cria_tower_executors;

/* `upload` is as for a drafter, and `options` are those of the model's executor, which is `target`. */
cria_status cria_tower_executors_init(cria_tower_executors *t, const cria_vision *vision, const cria_backend *backend,
                                      cria_upload_options upload, cria_executor_options options, cria_executor *target,
                                      cria_error *err);
void cria_tower_executors_deinit(cria_tower_executors *t);
cria_status cria_tower_executors_get(cria_tower_executors *t, size_t pass, cria_executor **out, cria_error *err);

/* The most rows that a pass takes at a time. */
uint32_t cria_pass_max_rows(const cria_vision *vision, size_t pass);
/* What the tower gives for one row of the model. */
size_t cria_tower_row_floats(const cria_vision *vision);
/* The pixels and positions of the largest piece. */
size_t cria_tower_input_floats(const cria_vision *vision);
/* The most rows of tiles that an engine's sequences hold together: the largest tile's for each that runs, and for
 * two at least, so that one which is paused when its tile is ready still has it at its next turn. */
size_t cria_tower_most_held_rows(const cria_vision *vision, cria_cache_shape cache);
/* The most that the host holds beside the executors: what crosses between the largest tile's passes, those rows, and a
 * step's. */
uint64_t cria_tower_host_bytes(const cria_vision *vision, cria_cache_shape cache);
