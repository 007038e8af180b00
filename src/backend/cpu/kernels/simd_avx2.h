/* simd_avx2.h: what simd.h needs from AVX2. simd_portable.h says what each function does. */
#pragma once

#include "backend/cpu/kernels/x86.h"

enum { REG_LOG2_LANES = 3, REG_COUNT = 16 };

SIMD_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c) {
    return _mm256_fmadd_ps(a, b, c);
}

SIMD_INLINE reg_f32 reg_round(reg_f32 a) {
    return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

SIMD_INLINE reg_i32 reg_select(reg_i32 mask, reg_i32 a, reg_i32 b) {
    return (reg_i32)_mm256_blendv_ps((reg_f32)b, (reg_f32)a, (reg_f32)mask);
}

SIMD_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b) {
    return _mm256_max_ps(a, b);
}

SIMD_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b) {
    return _mm256_min_ps(a, b);
}

SIMD_INLINE uint32_t reg_sign_bits(reg_i32 a) {
    return (uint32_t)_mm256_movemask_ps((reg_f32)a);
}

SIMD_INLINE reg_f32 reg_swap_lanes(reg_f32 a, int distance) {
    if (distance == 4) return _mm256_permute2f128_ps(a, a, 1);
    if (distance == 2) return _mm256_permute_ps(a, _MM_SHUFFLE(1, 0, 3, 2));
    return _mm256_permute_ps(a, _MM_SHUFFLE(2, 3, 0, 1));
}

SIMD_INLINE reg_i32 reg_load_i8(const void *memory) {
    return (reg_i32)_mm256_cvtepi8_epi32(_mm_loadu_si64(memory));
}

SIMD_INLINE reg_i32 reg_load_u16(const void *memory) {
    return (reg_i32)_mm256_cvtepu16_epi32(_mm_loadu_si128(memory));
}

SIMD_INLINE reg_f32 reg_load_f16(const void *memory) {
    return _mm256_cvtph_ps(_mm_loadu_si128(memory));
}

SIMD_INLINE void reg_store_i8(void *memory, reg_i32 a) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)a), _mm256_extracti128_si256((__m256i)a, 1));
    _mm_storeu_si64(memory, _mm_packs_epi16(shorts, shorts));
}

SIMD_INLINE void reg_store_f16(void *memory, reg_f32 a) {
    _mm_storeu_si128(memory, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
