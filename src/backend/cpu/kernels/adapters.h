/* adapters.h: the arithmetic of graph/adapters.h, for one row and one adapter. Weights are halves. */
#pragma once

#include "backend/cpu/level.h"
#include "graph/adapters.h"

typedef struct {
    const uint16_t *weights; /* From the block of the first output on. */
    const float *h;
    size_t rank;
    const float *gain, *offset; /* Both or neither. */
    float scale;
    const float *y;
    float *out; /* May be y. */
    size_t len;
} cria_up_call;

typedef struct {
    /* The dot products of x with CRIA_ADAPTER_RANK_STEP rows of A, times the factor. */
    void (*down)(const uint16_t *weights, cria_f32_span x, float factor, float *out);
    void (*up)(const cria_up_call *call);
} cria_adapter_kernels;

CRIA_DECLARE_KERNELS(cria_adapter_kernels);
