/* reference_node.h: what the files of the float64 reference share. */
#pragma once

#include "support/graph_reference.h"
#include "support/testing.h"

/* One node, while it is being computed for the whole sequence. */
typedef struct {
    const cria_graph *graph;
    const cria_node *node;
    double **results; /* By node, then [row][width]. */
    double *weight, *bias, *state;
    const reference_row *rows;
    size_t n_rows;
} context;

static inline double *zeros(size_t count) {
    double *numbers = calloc(count + 1, sizeof(double));
    CHECK(numbers, "out of memory");
    return numbers;
}

static inline size_t input_width(const context *c, size_t input) {
    return cria_width(c->graph, c->node->inputs[input]);
}

static inline double *row_of(const context *c, cria_value x, size_t row) {
    return c->results[x.id] + row * cria_width(c->graph, x);
}

static inline double dot(const double *a, const double *b, size_t len) {
    double sum = 0;
    for (size_t i = 0; i < len; i++) sum += a[i] * b[i];
    return sum;
}

/* attention_reference.c: fills the node's result for all rows. */
void reference_attention(const context *c, cria_type key_type, cria_type value_type, double *out);
