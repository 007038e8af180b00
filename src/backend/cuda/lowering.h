/* lowering.h: what the files that turn nodes into calls share. */
#pragma once

#include "backend/cuda/executor.h"

/* Of one launch. A grid has at most 65,535 blocks along y and z: one for each 8 outputs, and one for each group. */
enum { CRIA_CUDA_MAX_OUTPUTS = 500000, CRIA_CUDA_MAX_PAIRS = 3000000 };

typedef struct {
    bool exists;
    uint32_t groups, pairs;
} routing_buffers;

typedef struct {
    cria_cuda_node_weights weights;
    bool is_lowered;
    uint32_t n_absorbers;                        /* Of a norm: the readers that do it themselves. */
    routing_buffers routings[CRIA_ROWS_ALL + 1]; /* Of a choice of experts, by the rows that are routed. */
} node_state;

typedef struct {
    const cria_executor *executor;
    const cria_graph *graph;
    cria_cuda_program *program;
    node_state *states;
    bool forces_cublas;
} lowering;

static inline size_t id_of(const lowering *l, const cria_node *node) {
    return (size_t)(node - l->graph->nodes.data);
}

static inline cria_cuda_node_weights weights_of(const lowering *l, const cria_node *node) {
    return l->states[id_of(l, node)].weights;
}

static inline uint32_t write_rows(const lowering *l, void *pointer, cria_rows rows, size_t row_bytes) {
    return cria_cuda_program_write(l->program, pointer, cria_most_rows(&l->executor->options, rows) * row_bytes);
}

static inline void write_result(const lowering *l, void *pointer, const cria_node *node) {
    size_t row_bytes = cria_node_row_bytes(node);
    if (row_bytes) l->program->buffers[id_of(l, node)] = write_rows(l, pointer, node->rows, row_bytes);
}

static inline void read_value(const lowering *l, cria_cuda_value *out, cria_value x) {
    if (!x.id) return;
    const cria_node *node = cria_graph_node(l->graph, x);
    bool is_constant = node->op == CRIA_OP_CONSTANT;
    *out = (cria_cuda_value){is_constant ? weights_of(l, node).weight : NULL, (int)node->width,
                             is_constant ? 0 : (int)node->width};
    if (!is_constant) cria_cuda_program_read(l->program, &out->data, l->program->buffers[x.id]);
}

/* lower_rows.c */
void cria_cuda_lower_row_op(const lowering *l, const cria_node *node);
/* These return the buffer that has the result. Here each part of a row is padded to a multiple of `unit`. */
uint32_t cria_cuda_convert_to_halves(const lowering *l, cria_value x, cria_rows rows, size_t part_len, size_t unit);
/* A product's input, in a form that has blocks. `norm`, if not NULL, is that input, and the product will end it. */
uint32_t cria_cuda_round(const lowering *l, const cria_node *product, const cria_node *norm, cria_cuda_form form);

/* lower_products.c */
/* The input's node if it is a norm that the product does itself, or else NULL. */
const cria_node *cria_cuda_norm_within(const lowering *l, const cria_node *product);
/* Takes all the products of one input now, so that none of them breaks a later chain in two. */
void cria_cuda_lower_products(const lowering *l, const cria_node *first);

/* lower_attention.c */
void cria_cuda_lower_attention(const lowering *l, const cria_node *node);
void cria_cuda_lower_selection(const lowering *l, const cria_node *node);
