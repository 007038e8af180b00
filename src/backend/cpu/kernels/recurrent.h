/* recurrent.h: the arithmetic of layers that carry state from one position to the next.
 * Both go token by token, in prompts too, so the bits do not depend on where a step ends. */
#pragma once

#include "backend/cpu/level.h"

/* Some channels of one position. */
typedef struct {
    size_t n_taps, len;
    size_t stride;       /* Between the taps of the kernel and of the history. */
    const float *kernel; /* [n_taps][len] */
    float *history;      /* [n_taps - 1][len]: the inputs before this one, oldest first. */
    const float *x;
    float *out;
} cria_conv_call;

enum { CRIA_DELTA_COLUMNS = 64 };

/* Some features of one value head at one position. The state's columns do not interact. */
typedef struct {
    size_t d_key, n_columns; /* At most CRIA_DELTA_COLUMNS. */
    float *state;            /* [d_key][n_columns] */
    const float *query, *key, *value;
    float beta, log_decay;
    float *out;
} cria_delta_call;

typedef struct {
    void (*causal_conv)(const cria_conv_call *call);
    void (*delta_rule)(const cria_delta_call *call);
} cria_recurrent_kernels;

CRIA_DECLARE_KERNELS(cria_recurrent_kernels);
