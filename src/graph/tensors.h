/* tensors.h: the tensors that a graph's needed nodes read, each listed once for each form that a back end must hold.
 * A table that some product also reads is one entry, a matrix.
 * Ownership: zeroed means empty; deinit after a failure too. Tensors are borrowed, and the graph is not. */
#pragma once

#include "base/map.h"
#include "graph/graph.h"

typedef struct {
    const cria_tensor *tensor;
    cria_tensor_form form;
} cria_listed_tensor;

typedef struct {
    CRIA_ARRAY(cria_listed_tensor) entries; /* In the order of their first readers. */
    cria_map index;
    cria_arena keys;
} cria_tensor_list;

/* Refuses a tensor whose type is not one for weights. */
cria_status cria_tensor_list_init(cria_tensor_list *list, const cria_graph *graph, cria_error *err);
void cria_tensor_list_deinit(cria_tensor_list *list);

#define CRIA_NO_ENTRY CRIA_MAP_ABSENT

/* Indices of entries, or CRIA_NO_ENTRY for a tensor that the node does not have. */
typedef struct {
    uint32_t weight, bias;
} cria_node_entries;

/* The node may be another graph's. Fails if it reads a tensor that the list lacks in that form. */
cria_status cria_tensor_list_find(const cria_tensor_list *list, const cria_node *node, cria_node_entries *out,
                                  cria_error *err);
