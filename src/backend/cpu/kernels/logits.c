#include "backend/cpu/kernels/logits.h"

#include "backend/cpu/kernels/vec_math.h"

/* Vectors in a block, which the passes take at once so that no instruction waits for the one before. */
enum { BLOCK_VECS = 4, BLOCK_LEN = BLOCK_VECS * VEC_LANES };

/* Missing lanes are -INFINITY. */
SIMD_INLINE vec load_logits(const float *x, size_t count) {
    if (__builtin_expect(count >= VEC_LANES, 1)) return vec_load(x);
    return vec_select(vmask_first(count), vec_load_up_to(x, count), vec_splat(-INFINITY));
}

SIMD_INLINE vec block_maxima(const float *x) {
    vec maxima = vec_load(x);
    UNROLLED (v, BLOCK_VECS - 1) maxima = vec_max(maxima, vec_load(x + (v + 1) * VEC_LANES));
    return maxima;
}

/* x - x is +0, which has no bit set, unless x is infinite or NaN. */
static bool all_finite(const float *x, size_t len) {
    ivec bits = ivec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) {
        vec v = vec_load_up_to(x + i, len - i);
        bits = ivec_or(bits, vec_bits(vec_sub(v, v)));
    }
    return vmask_bits(ivec_not(ivec_eq(bits, ivec_zero()))) == 0;
}

static float largest(const float *x, size_t len) {
    vec maxima = vec_splat(-INFINITY);
    size_t i = 0;
    for (; i + BLOCK_LEN <= len; i += BLOCK_LEN) maxima = vec_max(maxima, block_maxima(x + i));
    for (; i < len; i += VEC_LANES) maxima = vec_max(maxima, load_logits(x + i, len - i));
    return vec_largest(maxima);
}

static void group_maxima(const float *x, size_t len, size_t n_groups, float *maxima) {
    for (size_t g = 0; g < n_groups; g += VEC_LANES) vec_store(maxima + g, vec_splat(-INFINITY));
    for (size_t i = 0, g = 0; i + BLOCK_LEN <= len; i += BLOCK_LEN) {
        vec_store(maxima + g, vec_max(vec_load(maxima + g), block_maxima(x + i)));
        g = g + VEC_LANES == n_groups ? 0 : g + VEC_LANES;
    }
}

static size_t find_at_least(const float *x, size_t len, float bound, uint32_t *indices) {
    size_t n_found = 0;
    for (size_t first = 0; first < len; first += BLOCK_LEN) {
        size_t end = cria_min(first + BLOCK_LEN, len);
        if (end - first == BLOCK_LEN && !vmask_bits(vec_ge(block_maxima(x + first), vec_splat(bound)))) continue;
        uint64_t found = 0;
        for (size_t i = first; i < end; i += VEC_LANES)
            found |= (uint64_t)vmask_bits(vec_ge(load_logits(x + i, len - i), vec_splat(bound))) << (i - first);
        for (; found; found &= found - 1) indices[n_found++] = (uint32_t)first + __builtin_ctzll(found);
    }
    return n_found;
}

static void exp_below(const float *x, size_t len, float top, float *out) {
    for (size_t i = 0; i < len; i += VEC_LANES)
        vec_store_up_to(out + i, vec_exp(vec_sub(vec_load_up_to(x + i, len - i), vec_splat(top))), len - i);
}

static void divide(const float *x, size_t len, float divisor, float *out) {
    for (size_t i = 0; i < len; i += VEC_LANES)
        vec_store_up_to(out + i, vec_div(vec_load_up_to(x + i, len - i), vec_splat(divisor)), len - i);
}

const cria_logit_kernels CRIA_THIS_LEVEL(cria_logit_kernels) = {
    .all_finite = all_finite,
    .largest = largest,
    .group_maxima = group_maxima,
    .find_at_least = find_at_least,
    .exp_below = exp_below,
    .divide = divide,
};
