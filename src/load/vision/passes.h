/* passes.h: a tower's graphs, cut so that a tile can be encoded a few rows at a time.
 *
 * A row of one layer attends to every row of the tile, so the encoder is cut before each attention. A pass goes over
 * all the rows, in any pieces, and leaves its results with the host. Between two passes of the encoder, one of the
 * keeper caches the keys and values, in place of the last layer's. So the memory does not grow with the layers.
 * Ownership: zeroed means empty; deinit after a failure too. The tower must outlive them. */
#pragma once

#include "graph/part.h"
#include "model/tower.h"

/* Where the host has a value: after this many floats for each of the tile's patches. These two it makes as needed. */
#define CRIA_FROM_PIXELS SIZE_MAX
#define CRIA_FROM_POSITIONS (SIZE_MAX - 1)

typedef enum { CRIA_PASS_ENCODES, CRIA_PASS_KEEPS, CRIA_PASS_PROJECTS } cria_pass_kind;

typedef struct {
    cria_pass_kind kind;
    const cria_graph *graph;
    cria_graph_part part; /* If it encodes. */
    bool is_windowed;
    size_t *import_places, *export_places; /* The projector's exports have none. */
} cria_pass;

typedef struct {
    cria_pass *data;
    size_t len;
    size_t floats_per_patch; /* That the host holds between passes. */
    cria_arena arena;
} cria_passes;

cria_status cria_passes_init(cria_passes *passes, const cria_tower *tower, cria_error *err);
void cria_passes_deinit(cria_passes *passes);
