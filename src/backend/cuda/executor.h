/* executor.h: what the parts of the back end's host side share. */
#pragma once

#include "backend/cuda/device.h"
#include "backend/cuda/program.h"
#include "backend/cuda/weights.h"
#include "base/system.h"

/* A buffer that the host can read, and its copy. */
typedef struct {
    cria_value value; /* "None" if the graph has no such result. */
    cria_region on_host;
    size_t row_bytes;
} cria_cuda_result;

/* All of a batch but its imports, packed on the host so that it crosses the bus in one piece. */
typedef struct {
    uint8_t *on_host, *on_device;
    size_t capacity_bytes;
} cria_cuda_inputs;

typedef struct {
    uint8_t *memory;
    size_t size_bytes;
} cria_cuda_workspace;

struct cria_executor {
    const cria_graph *graph;
    cria_executor_options options;
    cria_cuda_weights_info weights;
    cria_cuda_link link;
    char device[288];

    cria_cuda_layer *layers;
    size_t page_bytes[CRIA_POOL_COUNT];
    uint8_t *cache, *pages[CRIA_POOL_COUNT], *states; /* The others lie within the first. */
    uint64_t cache_bytes;

    cria_cuda_program program;
    cria_cuda_workspace *workspace, own_workspace; /* The first is the companion's, if that is on the same device. */
    size_t added_bytes;                            /* What this executor made the workspace grow by. */
    cria_cuda_inputs inputs;
    cria_cuda_result outputs[CRIA_OUTPUT_COUNT], *exports, samples;

    cria_cuda_step step; /* The one in progress, or the last. */
    cria_error refusal;  /* Why it was not started. */
    cria_profile *profile;
    int forced_tile;
};

/* The layer that a store writes or a borrow names. */
static inline cria_cuda_layer cria_cuda_layer_at(const cria_executor *executor, const cria_node *cache) {
    return (cache->op == CRIA_OP_CACHE_BORROW ? executor->options.companion : executor)->layers[cache->cache_layer];
}

/* As cria_cuda_allocate, but a rehearsal gets NULL. */
static inline cria_status cria_cuda_executor_allocate(const cria_executor *executor, uint64_t size_bytes,
                                                      const char *purpose, const char *advice, uint8_t **out,
                                                      cria_error *err) {
    return cria_cuda_allocate(&executor->link, executor->weights.is_rehearsal ? 0 : size_bytes, purpose, advice, out,
                              err);
}

/* lower.c: builds the program, all but its places. The cache must exist. */
cria_status cria_cuda_lower(cria_executor *executor, const cria_device_weights *weights, cria_error *err);

/* profile.c: adds the step that has just been timed to executor->profile. */
void cria_cuda_profile_step(const cria_executor *executor);

/* inputs.c */
cria_status cria_cuda_inputs_init(cria_executor *executor, cria_error *err);
void cria_cuda_inputs_deinit(cria_executor *executor);
/* Sends the batch and sets executor->step. Only unusually many biases, or infill's vocabulary, need more memory. */
cria_status cria_cuda_inputs_send(cria_executor *executor, const cria_batch *batch, cria_error *err);
