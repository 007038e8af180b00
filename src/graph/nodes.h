/* nodes.h: what the builder's operators share with code that copies nodes from one graph to another. */
#pragma once

#include "graph/graph.h"

enum { CRIA_MAX_WIDTH = 1 << 26 }; /* Far past any model, and low enough that no size computed from it overflows. */

/* Appends a node whose inputs are all set. Returns "none" once the graph has failed. */
cria_value cria_graph_append(cria_graph *g, cria_node node);
/* Adds `len` floats to each sequence's recurrent state, and returns their offset. */
size_t cria_graph_add_state(cria_graph *g, size_t len);
/* The graph's own copy of a list of frequencies, shared with any earlier rope that has the same. NULL when memory runs
 * out. */
const float *cria_graph_intern_frequencies(cria_graph *g, const float *frequencies, size_t len);
