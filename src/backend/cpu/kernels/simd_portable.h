/* simd_portable.h: what simd.h needs from an instruction set, in C for any of them. It defines the right bits. */
#pragma once

#include <math.h>

enum { REG_LOG2_LANES = 2, REG_COUNT = 16 };

SIMD_INLINE reg_i32 reg_select(reg_i32 mask, reg_i32 a, reg_i32 b) {
    return (mask & a) | (~mask & b);
}

SIMD_INLINE reg_f32 reg_max(reg_f32 a, reg_f32 b) {
    return (reg_f32)reg_select(a > b, (reg_i32)a, (reg_i32)b);
}

SIMD_INLINE reg_f32 reg_min(reg_f32 a, reg_f32 b) {
    return (reg_f32)reg_select(a < b, (reg_i32)a, (reg_i32)b);
}

/* Bit i is the sign of lane i. */
SIMD_INLINE uint32_t reg_sign_bits(reg_i32 a) {
    reg_i32 bits = (a >> 31) & (reg_i32){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

/* Lane i of the result is lane i ^ distance. */
SIMD_INLINE reg_f32 reg_swap_lanes(reg_f32 a, int distance) {
    return distance == 2 ? __builtin_shufflevector(a, a, 2, 3, 0, 1) : __builtin_shufflevector(a, a, 1, 0, 3, 2);
}

SIMD_INLINE reg_f32 reg_fma_each_lane(reg_f32 a, reg_f32 b, reg_f32 c) {
    return (reg_f32){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]), fmaf(a[3], b[3], c[3])};
}

#ifdef __x86_64__
/* Here fmaf is a call, so use doubles. The product is exact, and rounding the sum twice can go wrong only if the first
 * rounding lands halfway between two floats, or among the subnormals, where halfway looks different. */
__attribute__((unused)) static reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c) {
    typedef double four_doubles __attribute__((vector_size(32)));
    union {
        four_doubles value;
        reg_i32 words[2];
    } sum = {__builtin_convertvector(a, four_doubles) * __builtin_convertvector(b, four_doubles) +
             __builtin_convertvector(c, four_doubles)};
    reg_f32 rounded = __builtin_convertvector(sum.value, reg_f32);
    reg_i32 dropped = __builtin_shufflevector(sum.words[0], sum.words[1], 0, 2, 4, 6) & 0x1FFFFFFF;
    reg_i32 magnitude = (reg_i32)rounded & INT32_MAX;
    reg_i32 doubtful = (dropped == 0x10000000) | ((magnitude > 0) & (magnitude <= 0x00800000));
    return __builtin_ia32_movmskps((reg_f32)doubtful) ? reg_fma_each_lane(a, b, c) : rounded;
}
#else
SIMD_INLINE reg_f32 reg_fma(reg_f32 a, reg_f32 b, reg_f32 c) {
    return reg_fma_each_lane(a, b, c);
}
#endif

/* From 2^23 on, floats have no fraction: adding it rounds smaller ones, and larger ones are whole already. */
SIMD_INLINE reg_f32 reg_round(reg_f32 a) {
    reg_f32 magnitude = (reg_f32)((reg_i32)a & INT32_MAX), rounded = (magnitude + 0x1p23F) - 0x1p23F;
    return (reg_f32)reg_select(magnitude < 0x1p23F, (reg_i32)rounded | ((reg_i32)a & INT32_MIN), (reg_i32)a);
}

/* The loads widen one number to each lane, and the stores narrow it. */
SIMD_INLINE reg_i32 reg_load_i8(const void *memory) {
    const int8_t *bytes = memory;
    return (reg_i32){bytes[0], bytes[1], bytes[2], bytes[3]};
}

SIMD_INLINE reg_i32 reg_load_u16(const void *memory) {
    uint16_t shorts __attribute__((vector_size(2 * REG_LANES)));
    memcpy(&shorts, memory, sizeof shorts);
    return __builtin_convertvector(shorts, reg_i32);
}

/* cria_f16_to_f32 without its branches. */
SIMD_INLINE reg_f32 reg_load_f16(const void *memory) {
    reg_i32 half = reg_load_u16(memory), magnitude = half & 0x7FFF;
    reg_i32 normal = (magnitude << 13) + ((127 - 15) << 23) + ((magnitude >= 0x7C00) & ((127 - 15) << 23));
    reg_i32 subnormal = (reg_i32)(__builtin_convertvector(magnitude, reg_f32) * 0x1p-24F);
    return (reg_f32)(reg_select(magnitude < 0x0400, subnormal, normal) | (reg_i32)((reg_u32)(half & 0x8000) << 16));
}

SIMD_INLINE void reg_store_i8(void *memory, reg_i32 a) {
    UNROLLED (i, REG_LANES) ((int8_t *)memory)[i] = (int8_t)a[i];
}

SIMD_INLINE void reg_store_f16(void *memory, reg_f32 a) {
    uint16_t halves[REG_LANES];
    for (size_t i = 0; i < REG_LANES; i++) halves[i] = cria_f32_to_f16(a[i]);
    memcpy(memory, halves, sizeof halves);
}
