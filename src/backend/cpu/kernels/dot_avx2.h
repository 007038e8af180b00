/* dot_avx2.h: what dot.h needs from AVX2, with or without AVX-VNNI. dot_portable.h says what each function does. */
#pragma once

#ifdef __AVXVNNI__
enum { DOT_PARTIAL_BITS = 32, DOT_SIGNED_BIAS = 128 };

SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    X86_VNNI(vpdpbusd, partial, weights, reg_splat_quad(inputs + 4 * quad));
    return partial;
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    X86_VNNI(vpdpwssd, sum, a, b);
    return sum;
}
#else
enum { DOT_PARTIAL_BITS = 16, DOT_SIGNED_BIAS = 128 };

SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)weights, (__m256i)reg_splat_quad(inputs + 4 * quad));
    X86_ADD_HALVES(partial, pairs);
    return partial;
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    sum += (reg_i32)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    X86_FINISH(sum);
    return sum;
}
#endif

SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    reg_u8 biased = (reg_u8)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)) + bias;
    return (reg_i32)_mm256_shuffle_epi8((__m256i)biased, (__m256i)indices);
}
