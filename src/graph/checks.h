/* checks.h: for the files that define the builder's operators. A check that takes a graph which it may change records
 * an error, and returns false, if its condition does not hold. */
#pragma once

#include "graph/nodes.h"

static const cria_value NONE = {0};

static inline bool fits(cria_graph *g, bool condition, const char *what) {
    if (!condition) cria_graph_fail(g, CRIA_ERR_CORRUPT, "the model's sizes do not agree in %s", what);
    return condition && !cria_graph_failed(g);
}

static inline bool divides(size_t part, size_t whole) {
    return part > 0 && whole > 0 && whole % part == 0;
}

static inline bool is_given(cria_graph *g, const cria_tensor *tensor) {
    if (!tensor) cria_graph_fail(g, CRIA_ERR_CORRUPT, "the model lacks a tensor that it needs");
    return tensor && !cria_graph_failed(g);
}

static inline bool has_shape(cria_graph *g, const cria_tensor *tensor, size_t n_columns, size_t n_rows,
                             size_t n_slices) {
    const size_t *shape = tensor->shape;
    bool is_empty = n_columns == 0 || n_rows == 0 || n_slices == 0;
    if (is_empty || shape[0] != n_columns || shape[1] != n_rows || shape[2] != n_slices || shape[3] != 1)
        cria_graph_fail(g, CRIA_ERR_CORRUPT, "tensor %s is %zu x %zu x %zu, but the model needs %zu x %zu x %zu",
                        tensor->name, shape[0], shape[1], shape[2] * shape[3], n_columns, n_rows, n_slices);
    return !cria_graph_failed(g);
}

static inline bool is_absent_or_vector(cria_graph *g, const cria_tensor *tensor, size_t len) {
    return !tensor || has_shape(g, tensor, len, 1, 1);
}

static inline bool gives(const cria_graph *g, cria_value x, cria_op_result result) {
    return cria_traits_of(cria_graph_node(g, x)->op).result == result;
}

/* True if x has floats of its own for each row. */
static inline bool is_rows(const cria_graph *g, cria_value x) {
    return cria_width(g, x) > 0 && gives(g, x, CRIA_GIVES_FLOATS);
}

/* Appends a node whose first input is x. */
static inline cria_value apply(cria_graph *g, cria_value x, size_t width, cria_node node) {
    node.inputs[0] = x;
    node.width = width;
    return fits(g, is_rows(g, x), "an operator's input") ? cria_graph_append(g, node) : NONE;
}
