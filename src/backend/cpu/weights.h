/* weights.h: a graph's tensors in the forms that the kernels read.
 *
 * Matrices are packed into panels, and small tensors are decoded to floats. Tables that are only gathered stay where
 * they are. So do matrices beyond the memory budget, which a product packs piece by piece at each use. */
#pragma once

#include "backend/cpu/matrix.h"
#include "graph/backend.h"

/* What the back end otherwise decides for itself. None of it changes a result's bits. */
typedef struct {
    cria_cpu_level level;
    uint64_t available_bytes; /* Of memory. */
    bool unfused;             /* Executors run each instruction as a task of its own. */
} cria_cpu_settings;

cria_status cria_cpu_weights_create(const cria_graph *graph, cria_upload_options options, cria_cpu_settings settings,
                                    cria_device_weights **out, cria_error *err);
void cria_cpu_weights_destroy(cria_device_weights *weights);
cria_cpu_settings cria_cpu_weights_settings(const cria_device_weights *weights);
/* After a step: fails, naming the file, if what the step read from one may not be what was loaded. */
cria_status cria_cpu_weights_check(const cria_device_weights *weights, cria_error *err);
bool cria_cpu_weights_are_rehearsal(const cria_device_weights *weights);
/* With the matrices that are beyond the budget. */
uint64_t cria_cpu_weights_bytes(const cria_device_weights *weights);

/* What a node's weight and bias became. A part that it does not have is NULL. */
typedef struct {
    const cria_matrix *matrix; /* Also of a table that is tied to one. Its `panels` are NULL beyond the budget. */
    const float *vector;       /* A convolution's kernel is [tap][channel]. */
    const float *bias;
} cria_node_weights;

/* Fails if one of the node's tensors was not uploaded. */
cria_status cria_cpu_weights_find(const cria_device_weights *weights, const cria_node *node, cria_node_weights *out,
                                  cria_error *err);
