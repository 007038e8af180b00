/* dot_neon.h: what dot.h needs from NEON with its dot products. dot_portable.h says what each function does. */
#pragma once

enum { DOT_PARTIAL_BITS = 32, DOT_SIGNED_BIAS = 0 };

/* One load of inputs serves four quads. The instruction wants its lane as a literal. */
SIMD_INLINE reg_i32 reg_dot_signed(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    int8x16_t four_quads = vld1q_s8(inputs + quad / 4 * 16);
    switch (quad % 4) {
    case 0: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 0);
    case 1: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 1);
    case 2: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 2);
    default: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 3);
    }
}

SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    return reg_dot_signed(partial, weights, inputs, quad);
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    sum = vmlal_s16(sum, vmovn_s32(a), vmovn_s32(b));
    return vmlal_s16(sum, vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
}

SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    return (reg_i32)vqtbl1q_u8((uint8x16_t)vld1q_s8(table) + bias, (uint8x16_t)indices);
}
