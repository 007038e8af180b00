/* vec_math.h: elementary functions of 16 lanes, with the same bits at every level and a relative error below 4e-7.
 * NaN gives NaN. The polynomials are least-squares fits at Chebyshev nodes, highest power first. */
#pragma once

#include "backend/cpu/kernels/simd.h"

#include <math.h>

/* ln 2 in two parts. The first one's product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F

SIMD_INLINE vec vec_polynomial(vec x, const float *coefficients, size_t n_coefficients) {
    vec sum = vec_splat(coefficients[0]);
    UNROLLED (i, n_coefficients - 1) sum = vec_fma(sum, x, vec_splat(coefficients[i + 1]));
    return sum;
}

/* For a magnitude whose sign is clear. */
SIMD_INLINE vec vec_with_sign_of(vec magnitude, vec x) {
    return vec_from_bits(ivec_or(vec_bits(magnitude), ivec_and(vec_bits(x), ivec_splat(INT32_MIN))));
}

/* Exactly 1 at 0. It is 0 below -87, so never subnormal, and infinite above 88. */
SIMD_INLINE vec vec_exp(vec x) {
    static const float series[] = {0.00139464892F, 0.00836917758F, 0.0416662619F, 0.166665152F, 0.5F, 1, 1};
    /* Adding this rounds to a whole number and leaves it, as a biased exponent, in the lowest bits. */
    const vec rounder = vec_splat(0x1.8p23F + 127);
    vec shifted = vec_fma(x, vec_splat((float)M_LOG2E), rounder), twos = vec_sub(shifted, rounder);
    vec rest = vec_fma(twos, vec_splat(-LN2_LOW), vec_fma(twos, vec_splat(-LN2_HIGH), x));
    vec power = vec_from_bits(ivec_shift_left(vec_bits(shifted), 23));
    vec result = vec_mul(vec_polynomial(rest, series, CRIA_COUNT(series)), power);
    result = vec_select(vec_gt(x, vec_splat(88)), vec_splat(INFINITY), result);
    return vec_select(vec_lt(x, vec_splat(-87)), vec_zero(), result);
}

/* ln(1 + x) for x in [-1/2, 1], as 2 atanh(x / (2 + x)). */
SIMD_INLINE vec vec_log1p_near_zero(vec x) {
    static const float series[] = {2 * 0.140138194F, 2 * 0.139990866F, 2 * 0.20010896F, 2 * 0.333332062F, 2};
    vec t = vec_div(x, vec_add(x, vec_splat(2)));
    return vec_mul(t, vec_polynomial(vec_mul(t, t), series, CRIA_COUNT(series)));
}

/* numerator / (1 + exp(-x)) */
SIMD_INLINE vec vec_times_sigmoid(vec numerator, vec x) {
    return vec_div(numerator, vec_add(vec_splat(1), vec_exp(vec_neg(x))));
}

SIMD_INLINE vec vec_sigmoid(vec x) {
    return vec_times_sigmoid(vec_splat(1), x);
}

/* ln(1 + exp(x)) */
SIMD_INLINE vec vec_softplus(vec x) {
    return vec_add(vec_max(vec_zero(), x), vec_log1p_near_zero(vec_exp(vec_neg(vec_abs(x)))));
}

SIMD_INLINE vec vec_tanh(vec x) {
    static const float series[] = {-0.0057040425F, 0.0206378624F, -0.0537391566F, 0.133314312F, -0.333332807F, 1};
    vec size = vec_abs(x);
    vec near = vec_mul(size, vec_polynomial(vec_mul(x, x), series, CRIA_COUNT(series)));
    vec far = vec_sub(vec_splat(1), vec_times_sigmoid(vec_splat(2), vec_mul(size, vec_splat(-2))));
    return vec_with_sign_of(vec_select(vec_lt(size, vec_splat(0.625F)), near, far), x);
}

SIMD_INLINE vec vec_erf(vec x) {
    static const float series[] = {7.88249745e-05F, -0.000801885501F, 0.00518931216F, -0.0268543288F,
                                   0.112835974F,    -0.37612626F,     1.12837911F};
    /* ln(1 - erf(1 + t)) for t in [0, 3]. Past that, erf rounds to 1. */
    static const float tail[] = {0.000186551712F, -0.0018296357F, 0.009895253F, -0.0415030532F,
                                 -0.843117774F,   -2.6389668F,    -1.84960556F};
    vec size = vec_abs(x), t = vec_min(vec_splat(3), vec_sub(size, vec_splat(1)));
    vec near = vec_mul(size, vec_polynomial(vec_mul(x, x), series, CRIA_COUNT(series)));
    vec far = vec_sub(vec_splat(1), vec_exp(vec_polynomial(t, tail, CRIA_COUNT(tail))));
    return vec_with_sign_of(vec_select(vec_lt(size, vec_splat(1)), near, far), x);
}
