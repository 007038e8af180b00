/* nodes.h: what the builder's operators share. Private to this folder. */
#pragma once

#include "graph/graph.h"

enum { CRIA_MAX_WIDTH = 1 << 26 }; /* Far past any model, and low enough that no size computed from it overflows. */

/* Appends a node whose inputs are all set. Returns "none" once the graph has failed. */
cria_value cria_graph_append(cria_graph *g, cria_node node);
