/* dot_avx512.h: what dot.h needs from AVX-512, with or without VNNI. dot_portable.h says what each function does, and
 * dot_avx2.h why there is assembly. */
#pragma once

#ifdef __AVX512VNNI__
enum { DOT_PARTIAL_BITS = 32, DOT_SIGNED_BIAS = 128 };

SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, reg_i32 inputs) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(weights), "v"(inputs));
    return partial;
}

SIMD_INLINE reg_i32 reg_dot_signed(reg_i32 partial, reg_i32 weights, reg_i32 inputs) {
    return reg_dot(partial, weights, inputs);
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
enum { DOT_PARTIAL_BITS = 16, DOT_SIGNED_BIAS = 0 };

SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, reg_i32 inputs) {
    partial = (reg_i32)_mm512_add_epi16((__m512i)partial, _mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs));
    __asm__("" : "+v"(partial));
    return partial;
}

SIMD_INLINE reg_i32 reg_dot_signed(reg_i32 partial, reg_i32 weights, reg_i32 inputs) {
    __mmask64 negative = _mm512_movepi8_mask((__m512i)weights);
    __m512i signed_inputs = _mm512_mask_sub_epi8((__m512i)inputs, negative, _mm512_setzero_si512(), (__m512i)inputs);
    return reg_dot(partial, (reg_i32)_mm512_abs_epi8((__m512i)weights), (reg_i32)signed_inputs);
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    sum += (reg_i32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    __asm__("" : "+v"(sum));
    return sum;
}
#endif

SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    reg_u8 biased = (reg_u8)_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)) + bias;
    return (reg_i32)_mm512_shuffle_epi8((__m512i)biased, (__m512i)indices);
}

SIMD_INLINE reg_i32 reg_gather(const uint32_t *table, reg_i32 indices) {
    return (reg_i32)_mm512_i32gather_epi32((__m512i)indices, table, sizeof *table);
}
