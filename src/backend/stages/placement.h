/* placement.h: which device runs which of a model's layers. It is plain data, and fits every graph of that model. */
#pragma once

#include "graph/backend.h"
#include "graph/part.h"

enum { CRIA_MAX_DEVICES = 64, CRIA_HOST = 0, CRIA_MAX_PLACED_LAYERS = 512 };

typedef struct {
    const cria_backend *backend;
    uint32_t index;                         /* Among its back end's. */
    char name[16];                          /* Such as "CPU", "CUDA0" or "rank 1". */
    uint64_t (*free_bytes)(uint32_t index); /* For weights and engines. */
    /* What a step costs however few rows it has, which is mostly reading the weights, as a number of rows. */
    uint32_t overhead_rows;
    uint32_t end_layer; /* Its layers begin where those of the device before it end. */
} cria_device;

typedef struct {
    cria_device devices[CRIA_MAX_DEVICES]; /* The first, CRIA_HOST, is this process's CPU. */
    uint32_t n_devices;
    uint32_t head;      /* The device that runs what follows the last layer, and any drafter. */
    uint32_t n_cpu_moe; /* The host runs the experts of this many first layers, */
    bool keeps_experts[CRIA_MAX_PLACED_LAYERS + 1]; /* and of these. The head counts as a layer. */
} cria_placement;

/* Leaves the layers below `first_layer` to the host, and deals the rest out in proportion to `shares`, which has an
 * entry for each device and a positive sum. Layers that share a cache stay together. */
void cria_placement_deal(cria_placement *placement, const cria_graph *graph, uint32_t first_layer,
                         const double *shares);

static inline uint32_t cria_placement_first_layer(const cria_placement *placement, uint32_t device) {
    return device == CRIA_HOST ? 0 : placement->devices[device - 1].end_layer;
}

/* For an upload's options. */
static inline uint32_t cria_placement_head_index(const cria_placement *placement) {
    return placement->devices[placement->head].index;
}

/* In these two, `id` is any node of the layer. */
void cria_placement_keep_experts(cria_placement *placement, const cria_graph *graph, uint32_t id);
bool cria_placement_keeps_experts(const cria_placement *placement, const cria_graph *graph, uint32_t id);

/* Appends where each layer and its experts are, in the same words for every graph of the model. */
void cria_placement_identify(const cria_placement *placement, const cria_graph *graph, cria_buffer *out);
/* Sets the device of each node. */
void cria_placement_assign(const cria_placement *placement, const cria_graph *graph, uint32_t *devices);
/* All that one device runs. Deinit after a failure too. */
cria_status cria_placement_part(const cria_placement *placement, const cria_graph *graph, uint32_t device,
                                cria_graph_part *out, cria_error *err);
/* True if the head's device runs everything. */
bool cria_placement_is_whole(const cria_placement *placement, const cria_graph *graph);
