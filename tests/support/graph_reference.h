/* graph_reference.h: what a graph means, in plain float64 code that shares nothing with any back end. */
#pragma once

#include "graph/graph.h"

typedef struct {
    cria_token token;
    uint32_t position, segment;
    uint32_t span_end; /* One past the last row of its span; outside any, one past itself. */
} reference_row;

/* The hidden output for each row of one sequence. Keys and values are rounded to the cache's types. The caller frees
 * the result. */
double *reference_run(const cria_graph *graph, const reference_row *rows, size_t n_rows, cria_type key_type,
                      cria_type value_type);
