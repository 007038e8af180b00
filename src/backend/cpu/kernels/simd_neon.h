/* simd_neon.h: what simd.h needs from NEON. simd_portable.h says what each function does. */
#pragma once

#include <arm_neon.h>

enum { REG_LOG2_LANES = 2, REG_COUNT = 32 };

SIMD_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c) {
    return vfmaq_f32(c, a, b);
}

SIMD_INLINE reg_f32 reg_round(reg_f32 a) {
    return vrndnq_f32(a);
}

SIMD_INLINE reg_i32 reg_select(reg_i32 mask, reg_i32 a, reg_i32 b) {
    return vbslq_s32((uint32x4_t)mask, a, b);
}

/* NEON's own maximum and minimum treat NaN and the sign of zero differently. */
SIMD_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

SIMD_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

SIMD_INLINE uint32_t reg_sign_bits(reg_i32 a) {
    return (uint32_t)vaddvq_s32((a >> 31) & (reg_i32){1, 2, 4, 8});
}

SIMD_INLINE reg_f32 reg_swap_lanes(reg_f32 a, int distance) {
    return distance == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a);
}

SIMD_INLINE reg_i32 reg_load_i8(const void *memory) {
    int32_t bytes;
    memcpy(&bytes, memory, sizeof bytes);
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(bytes))));
}

SIMD_INLINE reg_i32 reg_load_u16(const void *memory) {
    return (reg_i32)vmovl_u16((uint16x4_t)vld1_u8(memory));
}

SIMD_INLINE reg_f32 reg_load_f16(const void *memory) {
    return vcvt_f32_f16((float16x4_t)vld1_u8(memory));
}

SIMD_INLINE void reg_store_i8(void *memory, reg_i32 a) {
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(a), vdup_n_s16(0)));
    memcpy(memory, &bytes, REG_LANES);
}

SIMD_INLINE void reg_store_f16(void *memory, reg_f32 a) {
    vst1_u8(memory, (uint8x8_t)vcvt_f16_f32(a));
}
