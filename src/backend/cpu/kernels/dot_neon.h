/* dot_neon.h: what dot.h needs from NEON with its dot products. dot_portable.h says what each function does. */
#pragma once

enum { DOT_PARTIAL_BITS = 32, DOT_SIGNED_BIAS = 0 };

/* One load of inputs serves four quads. The instruction wants its lane as a literal. */
SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    int8x16_t four_quads = vld1q_s8(inputs + quad / 4 * 16);
    switch (quad % 4) {
    case 0: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 0);
    case 1: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 1);
    case 2: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 2);
    default: return vdotq_laneq_s32(partial, (int8x16_t)weights, four_quads, 3);
    }
}

SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    sum = vmlal_s16(sum, vmovn_s32(a), vmovn_s32(b));
    return vmlal_s16(sum, vshrn_n_s32(a, 16), vshrn_n_s32(b, 16));
}

SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    return (reg_i32)vqtbl1q_u8((uint8x16_t)vld1q_s8(table) + bias, (uint8x16_t)indices);
}

#ifdef __ARM_FEATURE_MATMUL_INT8
/* A square is the sums of two outputs for two rows. One instruction adds eight columns to it, which is twice the
 * multiplications of a dot product. */
#define DOT_HAS_SQUARES 1

/* From two quads of four outputs to both quads of the first two outputs, and both of the last two. */
SIMD_INLINE void arrange_for_squares(reg_i32 quads[2]) {
    int32x4x2_t zipped = vzipq_s32(quads[0], quads[1]);
    quads[0] = zipped.val[0], quads[1] = zipped.val[1];
}

/* One of the two quads that were so arranged. */
SIMD_INLINE reg_i32 quad_of_squares(const reg_i32 quads[2], size_t q) {
    return q == 0 ? vuzp1q_s32(quads[0], quads[1]) : vuzp2q_s32(quads[0], quads[1]);
}

SIMD_INLINE reg_i32 reg_dot_square(reg_i32 square, reg_i32 weights, const int8_t *upper_row, const int8_t *lower_row,
                                   size_t octet) {
    int8x16_t inputs = vcombine_s8(vld1_s8(upper_row + 8 * octet), vld1_s8(lower_row + 8 * octet));
    return vmmlaq_s32(square, inputs, (int8x16_t)weights);
}

SIMD_INLINE reg_i32 row_of_squares(const reg_i32 squares[2], size_t row) {
    int64x2_t left = (int64x2_t)squares[0], right = (int64x2_t)squares[1];
    return (reg_i32)(row == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
}
#endif
