/* shorts.h: vectors as 16-bit multiples of a step, which is chosen so that no sum of attention can pass 32 bits. */
#pragma once

#include "backend/cpu/kernels/simd.h"

#include <math.h>

enum {
    /* No dot product exceeds the product of its vectors' lengths, and this is the root of 2^31 less room for rounding.
     */
    LARGEST_LENGTH = 46000,
    /* Values and their weights share the 31 bits. */
    LARGEST_VALUE_CODE = 8191,
    LARGEST_WEIGHT_SUM = 262000,
};

/* Below this, squares underflow. Such a vector counts as zeros. */
#define SMALLEST_STEP 0x1p-64F

/* NaN if a number is not finite. */
SIMD_INLINE float step_for_largest(const float *x, size_t len, float largest_code) {
    vec largest = vec_zero(), poison = vec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) {
        vec lanes = vec_load_up_to(x + i, len - i);
        largest = vec_max(vec_abs(lanes), largest);
        poison = vec_add(poison, vec_sub(lanes, lanes));
    }
    return vec_largest(largest) / largest_code + vec_sum(poison);
}

/* For a query or a key. */
SIMD_INLINE float step_for_dot(const float *x, size_t len) {
    vec squares = vec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) {
        vec lanes = vec_load_up_to(x + i, len - i);
        squares = vec_fma(lanes, lanes, squares);
    }
    float for_length = sqrtf(vec_sum(squares)) / LARGEST_LENGTH, for_largest = step_for_largest(x, len, INT16_MAX);
    return for_length > for_largest ? for_length : for_largest;
}

/* Stores the 16 nearest whole numbers to x * factor, which must fit. */
SIMD_INLINE void store_shorts(void *out, vec x, float factor) {
    typedef uint32_t words __attribute__((vector_size(4 * VEC_LANES)));
    typedef uint16_t shorts __attribute__((vector_size(2 * VEC_LANES)));
    vec in_lowest_bits = vec_fma(x, vec_splat(factor), vec_splat(0x1.8p23F));
    words all;
    memcpy(&all, &in_lowest_bits, sizeof all);
    shorts lowest = __builtin_convertvector(all, shorts);
    memcpy(out, &lowest, sizeof lowest);
}

SIMD_INLINE bool is_usable(float step) {
    return step >= SMALLEST_STEP && step < INFINITY;
}

/* The codes are zero where the step is too small to divide by, and where a NaN lives on in it. */
SIMD_INLINE void store_codes(void *out, vec x, float step) {
    store_shorts(out, is_usable(step) ? x : vec_zero(), is_usable(step) ? 1 / step : 0);
}
