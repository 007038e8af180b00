/* Quantises activations for the integer products. A few may be far larger than the rest, and are set aside first. Then
 * d = largest magnitude / 127, and code = round(value * (127 / largest)).
 * Scales and codes are separate passes, because one run's steps all wait for each other. */
#include "backend/cpu/kernels/product_types.h"
#include "quant/outliers.h"

#include <math.h>

static cria_input_format format_for(cria_type type) {
#define RECIPE(type, name, block, block_runs, how, stream_rows) [CRIA_TYPE_##type] = &(how),
    static const recipe *const recipes[CRIA_TYPE_COUNT] = {EACH_TYPE(RECIPE)};
    return (cria_input_format){.block_len = recipes[type]->nested ? CRIA_INPUT_SPAN : CRIA_RUN_LEN,
                               .outlier_ratio = cria_outlier_ratio(type),
                               .sum_factor = (uint8_t)sum_factor(*recipes[type]),
                               .has_small_pairs = recipes[type]->bias == SIGNED};
}

/* NaN if a value is not finite. `with_pairs` counts the sum of values 2i and 2i + 1 as one more. */
SIMD_INLINE float largest_magnitude(const float *values, size_t len, bool with_pairs) {
    vec largest = vec_zero(), poison = vec_zero();
    UNROLLED (i, len / VEC_LANES) {
        vec value = vec_load(values + i * VEC_LANES);
        largest = vec_max(vec_abs(value), largest);
        if (with_pairs) largest = vec_max(vec_abs(vec_add(value, vec_swap_adjacent(value))), largest);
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
SIMD_INLINE int32_t write_run(const float *values, float d, float inverse, int32_t factor, int32_t previous_sum,
                              cria_input_run *out) {
    ivec first = ivec_zero(), last = ivec_zero();
    if (inverse != 0) first = nearest_codes(values, inverse), last = nearest_codes(values + VEC_LANES, inverse);
    ivec_store_i8(out->codes, first);
    ivec_store_i8(out->codes + VEC_LANES, last);
    out->d = d;

    int32_t lower, upper;
    sum_codes(first, last, &lower, &upper);
    int32_t lower_first = (int16_t)lower, lower_last = (lower - lower_first) >> 16;
    int32_t upper_first = (int16_t)upper, upper_last = (upper - upper_first) >> 16;
    out->minus_sum[0] = partial_of(-factor * lower_first, -factor * upper_first);
    out->minus_sum[1] = partial_of(-factor * lower_last, -factor * upper_last);
    out->minus_sum[2] = partial_of(-factor * (lower_first + lower_last), -factor * (upper_first + upper_last));
    int32_t sum = lower_first + lower_last + upper_first + upper_last;
    out->minus_sum_pair[0] = (int16_t)-previous_sum, out->minus_sum_pair[1] = (int16_t)-sum;
    return sum;
}

/* A pair that adds up to 127 steps has codes that add up to 128 at most. */
SIMD_INLINE void write_runs(const float *values, size_t block_len, cria_input_format format, cria_input_run *out) {
    float d[VEC_LANES] = {0}, inverse[VEC_LANES];
    for (size_t b = 0; b < CRIA_INPUT_SPAN / block_len; b++)
        d[b] = largest_magnitude(values + b * block_len, block_len, format.has_small_pairs);
    /* The codes are zero where the inverse could overflow, and where a NaN lives on in d. */
    vec largest = vec_load(d);
    vmask usable = vec_gt(largest, vec_splat(0x1p-120F));
    vec_store(inverse, vec_select(usable, vec_div(vec_splat(127), largest), vec_zero()));
    vec_store(d, vec_div(largest, vec_splat(127)));
    int32_t sum = 0;
    for (size_t i = 0; i < CRIA_INPUT_SPAN; i += CRIA_RUN_LEN)
        sum = write_run(values + i, d[i / block_len], inverse[i / block_len], format.sum_factor, sum, out++);
}

SIMD_INLINE float mean_magnitude(const float *values, size_t len) {
    vec sum = vec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) sum = vec_add(sum, vec_abs(vec_load(values + i)));
    return vec_sum(sum) / (float)len;
}

/* The first of that size. There is one. */
SIMD_INLINE size_t find_magnitude(const float *values, float magnitude) {
    for (size_t i = 0;; i += VEC_LANES) {
        uint32_t found = vmask_bits(vec_ge(vec_abs(vec_load(values + i)), vec_splat(magnitude)));
        if (found) return i + (size_t)__builtin_ctz(found);
    }
}

/* Moves a span's values that are above the limit to the list, the largest first, while it has room. Returns the largest
 * magnitude that is left. */
SIMD_INLINE float take_outliers(float *values, float limit, cria_outliers *out) {
    *out = (cria_outliers){0};
    for (;; out->len++) {
        float largest = largest_magnitude(values, CRIA_INPUT_SPAN, false);
        if (!(largest > limit) || out->len == CRIA_MAX_OUTLIERS) return largest;
        size_t column = find_magnitude(values, largest);
        out->columns[out->len] = (uint8_t)column;
        out->values[out->len] = values[column];
        values[column] = 0;
    }
}

/* Under one scale, the error goes with the square of the largest value that is rounded. Outliers stay in the list only
 * as far as each takes the limit's square off that, on average. */
SIMD_INLINE void put_back_close_outliers(float *values, float limit, float largest_left, cria_outliers *list) {
    size_t n_taken = list->len;
    double price = (double)limit * limit, least = (double)largest_left * largest_left + (double)n_taken * price;
    for (size_t n = n_taken; n-- > 0;) {
        double cost = (double)list->values[n] * list->values[n] + (double)n * price;
        if (cost < least) least = cost, list->len = (uint8_t)n;
    }
    for (size_t i = list->len; i < n_taken; i++) values[list->columns[i]] = list->values[i];
}

static void quantise(cria_input_format format, const float *values, size_t len, cria_input_span *out) {
    float limit = (float)format.outlier_ratio * mean_magnitude(values, len);
    for (size_t i = 0; i < len; i += CRIA_INPUT_SPAN, out++) {
        float span[CRIA_INPUT_SPAN];
        for (size_t k = 0; k < CRIA_INPUT_SPAN; k += VEC_LANES)
            vec_store(span + k, i + k < len ? vec_load(values + i + k) : vec_zero());
        float largest_left = take_outliers(span, limit, &out->outliers);
        if (format.block_len == CRIA_INPUT_SPAN) {
            put_back_close_outliers(span, limit, largest_left, &out->outliers);
            write_runs(span, CRIA_INPUT_SPAN, format, out->runs);
        } else {
            write_runs(span, CRIA_RUN_LEN, format, out->runs);
        }
    }
}

const cria_input_kernels CRIA_THIS_LEVEL(cria_input_kernels) = {format_for, quantise};
