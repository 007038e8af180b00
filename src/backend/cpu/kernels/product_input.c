/* Quantises activations for the integer products: d = largest magnitude / 127, code = round(value * (127 / largest)).
 * Scales and codes are separate passes, because one run's steps all wait for each other. */
#include "backend/cpu/kernels/dot.h"
#include "backend/cpu/kernels/product.h"

#include <math.h>

enum { BATCH_LEN = VEC_LANES * CRIA_RUN_LEN }; /* A vector of scales. */

/* NaN if a value is not finite. */
SIMD_INLINE float largest_magnitude(const float *values, size_t len) {
    vec largest = vec_zero(), poison = vec_zero();
    UNROLLED (i, len / VEC_LANES) {
        vec value = vec_load(values + i * VEC_LANES);
        largest = vec_max(vec_abs(value), largest);
        poison = vec_add(poison, vec_sub(value, value));
    }
    return vmask_bits(vec_ne(poison, poison)) ? NAN : vec_largest(largest);
}

SIMD_INLINE ivec nearest_codes(const float *values, float inverse) {
    return vec_to_int(vec_round(vec_mul(vec_load(values), vec_splat(inverse))));
}

/* Four sums in one reduction: of the first and of the last 16 codes, and within those, of the lower and of the upper
 * two of each four. Each number holds first + 65536 * last. */
SIMD_INLINE void sum_codes(ivec first, ivec last, int32_t *lower, int32_t *upper) {
    ivec both = ivec_add(first, ivec_shift_left(last, 16));
    reg_i32 sums = {0};
    UNROLLED (r, VEC_REGS) sums += both.reg[r];
    UNROLLED (step, REG_LOG2_LANES)
        if (step != 1) sums += (reg_i32)reg_swap_lanes((reg_f32)sums, 1 << step);
    *lower = sums[0], *upper = sums[2];
}

/* `previous_sum` is that of the run before. Returns this run's. */
SIMD_INLINE int32_t write_run(const float *values, float d, float inverse, int32_t previous_sum, cria_input_run *out) {
    ivec first = ivec_zero(), last = ivec_zero();
    if (inverse != 0) first = nearest_codes(values, inverse), last = nearest_codes(values + VEC_LANES, inverse);
    ivec_store_i8(out->codes, first);
    ivec_store_i8(out->codes + VEC_LANES, last);
    out->d = d;

    int32_t lower, upper;
    sum_codes(first, last, &lower, &upper);
    int32_t lower_first = (int16_t)lower, lower_last = (lower - lower_first) >> 16;
    int32_t upper_first = (int16_t)upper, upper_last = (upper - upper_first) >> 16;
    out->minus_sum[0] = partial_of(-lower_first, -upper_first);
    out->minus_sum[1] = partial_of(-lower_last, -upper_last);
    out->minus_sum[2] = partial_of(-lower_first - lower_last, -upper_first - upper_last);
    int32_t sum = lower_first + lower_last + upper_first + upper_last;
    out->minus_sum_pair[0] = (int16_t)-previous_sum, out->minus_sum_pair[1] = (int16_t)-sum;
    return sum;
}

SIMD_INLINE void quantise_batch(const float *values, size_t len, size_t block_len, cria_input_run *out) {
    float d[VEC_LANES] = {0}, inverse[VEC_LANES];
    for (size_t b = 0; b < len / block_len; b++) d[b] = largest_magnitude(values + b * block_len, block_len);
    /* The codes are zero where the inverse could overflow, and where a NaN lives on in d. */
    vec largest = vec_load(d);
    vmask usable = vec_gt(largest, vec_splat(0x1p-120F));
    vec_store(inverse, vec_select(usable, vec_div(vec_splat(127), largest), vec_zero()));
    vec_store(d, vec_div(largest, vec_splat(127)));
    int32_t sum = 0;
    for (size_t i = 0; i < len; i += CRIA_RUN_LEN)
        sum = write_run(values + i, d[i / block_len], inverse[i / block_len], sum, out++);
}

static void quantise(cria_input_format format, const float *values, size_t len, cria_input_run *out) {
    for (size_t i = 0; i < len; i += BATCH_LEN) {
        size_t n = cria_min(BATCH_LEN, len - i);
        if (format == CRIA_INPUT_INT8_256)
            quantise_batch(values + i, n, CRIA_INPUT_SPAN, out + i / CRIA_RUN_LEN);
        else
            quantise_batch(values + i, n, CRIA_RUN_LEN, out + i / CRIA_RUN_LEN);
    }
}

const cria_input_kernels CRIA_THIS_LEVEL(cria_input_kernels) = {quantise};
