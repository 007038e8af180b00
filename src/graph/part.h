/* part.h: some of a finished graph's nodes as a graph of their own. It imports what they read of the others, and
 * exports what the others or the host read of them. So a graph can be cut between any two operators, except between
 * a layer of the cache and its attentions.
 * Ownership: zeroed means empty; deinit after a failure too. The whole graph must outlive its parts. */
#pragma once

#include "graph/graph.h"

typedef struct {
    cria_graph *graph;
    CRIA_ARRAY(cria_value) imports, exports; /* The values of the whole graph that the part's stand for. */
    size_t first_cache_layer;                /* The whole graph's number for the part's first. */
} cria_graph_part;

typedef struct {
    const uint32_t *owners; /* For each node. */
    uint32_t owner;         /* Whose nodes to take. */
    uint32_t output_owner;  /* Whose part declares the outputs. */
    /* Optional: the part of the whole's lender that holds the layers that this part borrows. */
    const cria_graph_part *lender;
} cria_part_options;

/* False for a node that nothing needs, and for one that is copied into each part that reads it. */
bool cria_node_needs_owner(const cria_node *node);

cria_status cria_graph_part_init(cria_graph_part *part, const cria_graph *whole, cria_part_options options,
                                 cria_error *err);
void cria_graph_part_deinit(cria_graph_part *part);
