/* graph_check.h: small graphs with random weights, and the check that every one of them goes through. */
#pragma once

#include "graph/batch.h"
#include "support/testing.h"

typedef struct {
    cria_graph *g;
    cria_arena arena;
    test_random random;
} test_graph;

test_graph test_graph_begin(uint64_t seed);
void test_graph_end(test_graph *t);

/* Uniform in [-scale, scale). */
const cria_tensor *test_tensor(test_graph *t, cria_type type, float scale, size_t len, size_t n_rows, size_t n_slices);
const cria_tensor *test_vector(test_graph *t, size_t len);
/* Scaled so that a product's results are about as large as its inputs. */
const cria_tensor *test_matrix(test_graph *t, cria_type type, size_t n_inputs, size_t n_outputs, size_t n_slices);

/* A value in [-1, 1) that depends on the token alone, and is NaN for token 0. */
enum { TEST_VOCAB = 50 };
cria_value test_input(test_graph *t, size_t width);

/* A batch of one sequence, whose last `n_outputs` rows are outputs. Each token is its slot plus one. */
cria_batch test_batch(test_graph *t, cria_run run, uint32_t n_outputs);

typedef struct {
    const char *name;
    size_t len;                     /* Of the longest sequence. */
    cria_type key_type, value_type; /* F32 unless set. */
    double tolerance;               /* As a share of the largest result; 2e-6 unless set. */
    size_t longest_span;            /* If set, most rows lie in random spans. An encoder's sequence is always one. */
} graph_check_options;

/* Declares `result`, finishes the graph, checks it on the CPU and ends it.
 *
 * Sequences that run alone, whole, unfused and on one thread must agree with the float64 reference. Then every level,
 * with 1, 2 and 5 threads, random chunks, neighbours, output rows and memory budgets, must give the same bits. Poison
 * is on, the cache starts out full of NaN, and each causal sequence ends in a NaN that may reach no other row.
 * Positions lag behind slots, so that neither can stand in for the other. */
void check_graph(test_graph *graph, cria_value result, graph_check_options options);
/* From now on, the first GPU takes the place of the other levels: it must come close to the CPU's results, and then
 * keep its own bits, unless it uses cuBLAS. */
void check_graphs_on_gpu(void);
