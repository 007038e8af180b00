/* simd_avx512.h: what simd.h needs from AVX-512. simd_portable.h says what each function does. */
#pragma once

#include "backend/cpu/kernels/x86.h"

enum { REG_LOG2_LANES = 4, REG_COUNT = 32 };

SIMD_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c) {
    return _mm512_fmadd_ps(a, b, c);
}

SIMD_INLINE reg_f32 reg_round(reg_f32 a) {
    return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SIMD_INLINE reg_i32 reg_select(reg_i32 mask, reg_i32 a, reg_i32 b) {
    return (mask & a) | (~mask & b);
}

SIMD_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b) {
    return _mm512_max_ps(a, b);
}

SIMD_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b) {
    return _mm512_min_ps(a, b);
}

SIMD_INLINE uint32_t reg_sign_bits(reg_i32 a) {
    return _mm512_movepi32_mask((__m512i)a);
}

SIMD_INLINE reg_f32 reg_swap_lanes(reg_f32 a, int distance) {
    if (distance == 8) return _mm512_shuffle_f32x4(a, a, _MM_SHUFFLE(1, 0, 3, 2));
    if (distance == 4) return _mm512_shuffle_f32x4(a, a, _MM_SHUFFLE(2, 3, 0, 1));
    if (distance == 2) return _mm512_permute_ps(a, _MM_SHUFFLE(1, 0, 3, 2));
    return _mm512_permute_ps(a, _MM_SHUFFLE(2, 3, 0, 1));
}

SIMD_INLINE reg_i32 reg_load_i8(const void *memory) {
    return (reg_i32)_mm512_cvtepi8_epi32(_mm_loadu_si128(memory));
}

SIMD_INLINE reg_i32 reg_load_u16(const void *memory) {
    return (reg_i32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(memory));
}

SIMD_INLINE reg_f32 reg_load_f16(const void *memory) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(memory));
}

SIMD_INLINE void reg_store_i8(void *memory, reg_i32 a) {
    _mm_storeu_si128(memory, _mm512_cvtepi32_epi8((__m512i)a));
}

SIMD_INLINE void reg_store_f16(void *memory, reg_f32 a) {
    _mm256_storeu_si256(memory, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
