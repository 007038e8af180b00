/* weights.h: a graph's tensors in a GPU's memory. Matrices and tables stay quantised; the rest become floats. */
#pragma once

#include "graph/backend.h"

cria_status cria_cuda_weights_create(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                                     cria_error *err);
void cria_cuda_weights_destroy(cria_device_weights *weights);

typedef struct {
    uint32_t device;
    uint64_t size_bytes;
    bool is_rehearsal;
} cria_cuda_weights_info;

cria_cuda_weights_info cria_cuda_weights_describe(const cria_device_weights *weights);

/* Where a node's weight and bias are. One that it does not have is NULL, as are all in a rehearsal. */
typedef struct {
    const void *weight;
    const float *bias;
} cria_cuda_node_weights;

/* Fails if one of the node's tensors was not uploaded. */
cria_status cria_cuda_weights_find(const cria_device_weights *weights, const cria_node *node,
                                   cria_cuda_node_weights *out, cria_error *err);
