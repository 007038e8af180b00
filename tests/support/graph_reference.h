/* graph_reference.h: what a graph means, in plain float64 code that shares nothing with any back end. */
#pragma once

#include "graph/graph.h"

/* The hidden output for each position of one sequence, whose segments are the positions modulo 2. Keys and values are
 * rounded to the cache's types. The caller frees the result. */
double *reference_run(const cria_graph *graph, cria_token_span tokens, cria_type key_type, cria_type value_type);
