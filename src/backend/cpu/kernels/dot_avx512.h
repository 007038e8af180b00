/* dot_avx512.h: what dot.h needs from AVX-512, with or without VNNI. dot_portable.h says what each function does. */
#pragma once

#ifdef __AVX512VNNI__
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
    __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, (__m512i)reg_splat_quad(inputs + 4 * quad));
    X86_ADD_HALVES(partial, pairs);
    return partial;
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    sum += (reg_i32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    X86_FINISH(sum);
    return sum;
}
#endif

SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    reg_u8 biased = (reg_u8)_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)) + bias;
    return (reg_i32)_mm512_shuffle_epi8((__m512i)biased, (__m512i)indices);
}

/* For regs_gather: permutations search a table, 64 entries at a time. */
SIMD_INLINE reg_i32 reg_search(const uint16_t *table, size_t table_len, reg_i32 indices) {
    __m512i found = _mm512_setzero_si512(), wanted = (__m512i)indices;
    UNROLLED (start, table_len / 128) {
        const uint16_t *at = table + 128 * start;
        __m512i low = _mm512_permutex2var_epi16(_mm512_loadu_si512(at), wanted, _mm512_loadu_si512(at + 32));
        __m512i high = _mm512_permutex2var_epi16(_mm512_loadu_si512(at + 64), wanted, _mm512_loadu_si512(at + 96));
        __m512i either = _mm512_mask_mov_epi16(low, _mm512_test_epi16_mask(wanted, _mm512_set1_epi16(64)), high);
        found = _mm512_mask_mov_epi16(found, _mm512_cmpge_epu16_mask(wanted, _mm512_set1_epi16(128 * start)), either);
    }
    return (reg_i32)found;
}
