/* recurrent.h: the arithmetic of layers that carry state from one position to the next.
 * All go token by token, in prompts too, so the bits do not depend on where a step ends. */
#pragma once

#include "backend/cpu/level.h"

/* Some channels of one position. */
typedef struct {
    size_t n_taps, len;
    size_t stride;           /* Between the taps of the kernel and of the history. */
    const float *kernel;     /* [n_taps][len] */
    const float *added_taps; /* Optional: [n_taps], newest first, for all these channels. */
    float *history;          /* [n_taps - 1][len]: the earlier inputs that the taps read, oldest first. */
    const float *x;
    float *out;
} cria_conv_call;

enum { CRIA_DELTA_COLUMNS = 64 };

/* Some features of one value head at one position. The state's columns do not interact. */
typedef struct {
    size_t d_key, n_columns; /* At most CRIA_DELTA_COLUMNS. */
    float *state;            /* [d_key][n_columns] */
    const float *query, *key, *value;
    const float *decay; /* One, or for the delta rule by channel, one for each row of the state. */
    float beta;
    float *out;
} cria_delta_call;

typedef void cria_delta_kernel(const cria_delta_call *call);

typedef struct {
    void (*causal_conv)(const cria_conv_call *call);
    cria_delta_kernel *delta_rule, *delta_rule_by_channel, *state_space;
} cria_recurrent_kernels;

CRIA_DECLARE_KERNELS(cria_recurrent_kernels);
