/* Quantises activations for the integer products. */
#include "backend/cpu/kernels/dot.h"
#include "backend/cpu/kernels/product.h"

#include <math.h>

/* NaN if a value is not finite. */
SIMD_INLINE float largest_magnitude(const float *values, size_t len) {
    vec largest = vec_zero();
    vmask unbounded = ivec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) {
        vec magnitude = vec_abs(vec_load(values + i));
        largest = vec_max(magnitude, largest);
        unbounded = ivec_or(unbounded, ivec_gt(vec_bits(magnitude), ivec_splat(0x7F7FFFFF)));
    }
    return vmask_bits(unbounded) ? NAN : vec_largest(largest);
}

/* Minus the sum of the lanes, as a partial sum of dot.h would hold it. */
SIMD_INLINE int32_t minus_sum(ivec codes) {
    if (DOT_PARTIAL_BITS == 32) return -ivec_sum(codes);
    vmask upper = vmask_from_bits(0xCCCC);
    uint32_t both = (uint32_t)-ivec_sum(ivec_select(upper, ivec_shift_left(codes, 16), codes));
    return (int32_t)(both + 2 * (both & 0x8000)); /* A negative lower half has borrowed from the upper. */
}

SIMD_INLINE void store_run(ivec first, ivec last, float d, cria_input_run *out) {
    ivec_store_i8(out->codes, first);
    ivec_store_i8(out->codes + VEC_LANES, last);
    out->d = d;
    out->minus_sum[0] = minus_sum(first);
    out->minus_sum[1] = minus_sum(last);
    out->minus_sum[2] = minus_sum(ivec_add(first, last));
}

SIMD_INLINE ivec nearest_codes(const float *values, float inverse) {
    return vec_to_int(vec_round(vec_mul(vec_load(values), vec_splat(inverse))));
}

static void quantise(const float *values, size_t len, size_t block_len, cria_input_run *out) {
    for (const float *block = values; block < values + len; block += block_len) {
        float largest = largest_magnitude(block, block_len), d = largest / 127;
        for (const float *run = block; run < block + block_len; run += CRIA_RUN_LEN, out++) {
            /* Below this, the inverse could overflow. A NaN lives on in d. */
            if (largest > 0x1p-120F)
                store_run(nearest_codes(run, 127 / largest), nearest_codes(run + VEC_LANES, 127 / largest), d, out);
            else
                *out = (cria_input_run){.d = d};
        }
    }
}

const cria_input_kernels CRIA_THIS_LEVEL(cria_input_kernels) = {quantise};
