/* rows.h: the operators that stay within a row. */
#pragma once

#include "backend/cpu/level.h"
#include "graph/graph.h"

/* One row, or for an elementwise operator any part of one. The result overlaps no input. */
typedef struct {
    const cria_node *node;
    const float *weight, *bias;
    const void *x, *y;       /* The inputs. A rope's second is its angles. */
    size_t x_width, y_width; /* Of their whole rows. */
    uint32_t position;
    void *out;
    size_t len; /* Of `out`. */
} cria_row_call;

typedef struct {
    void (*by_op[CRIA_OP_COUNT])(const cria_row_call *call);
} cria_row_kernels;

CRIA_DECLARE_KERNELS(cria_row_kernels);
