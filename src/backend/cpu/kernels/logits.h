/* logits.h: the sampling operator's passes over a whole vocabulary. Any length and alignment. Apart from all_finite,
 * they take no NaN. */
#pragma once

#include "backend/cpu/level.h"

typedef struct {
    bool (*all_finite)(const float *x, size_t len);
    float (*largest)(const float *x, size_t len);
    /* Deals all but a few of the numbers into n_groups groups, a multiple of 16, and gives each group's largest. */
    void (*group_maxima)(const float *x, size_t len, size_t n_groups, float *maxima);
    /* Writes each i with x[i] >= bound, rising, and returns how many. The bound is above -INFINITY. */
    size_t (*find_at_least)(const float *x, size_t len, float bound, uint32_t *indices);
    /* out[i] = exp(x[i] - top), which is 0 for -INFINITY. */
    void (*exp_below)(const float *x, size_t len, float top, float *out);
    /* `out` may be x. */
    void (*divide)(const float *x, size_t len, float divisor, float *out);
} cria_logit_kernels;

CRIA_DECLARE_KERNELS(cria_logit_kernels);
