/* simd.h: vectors of 16 lanes that give the same bits at every level.
 *
 * A vector is made of the level's registers: one on AVX-512, two on AVX2, four elsewhere. What C's vector extensions
 * can say is written here, once; simd_<isa>.h supplies the rest, for one register.
 * No pointer needs alignment. Which NaN an operation returns is left to the CPU. */
#pragma once

#include "base/half.h"
#include "base/span.h"

/* Debug and sanitizer builds keep the loops and calls as written. Flattened, they take minutes to compile. */
#ifdef NDEBUG
#define SIMD_INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* It takes a count as an order to unroll at once, before inlining has made the length known. */
#define SIMD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define SIMD_UNROLL _Pragma("GCC unroll 16")
#endif
#else
#define SIMD_INLINE static inline
#define SIMD_UNROLL
#endif
/* A loop of constant length that must be unrolled, so that the arrays it indexes become registers. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declared name cannot be parenthesised.
#define UNROLLED(i, count) SIMD_UNROLL for (size_t i = 0, i##_end = (count); i != i##_end; i++)

#if defined(__AVX512F__)
enum { REG_LANES = 16 };
#elif defined(__AVX2__)
enum { REG_LANES = 8 };
#else
enum { REG_LANES = 4 };
#endif
enum { VEC_LANES = 16, VEC_REGS = VEC_LANES / REG_LANES };

typedef float reg_f32 __attribute__((vector_size(4 * REG_LANES)));
typedef int32_t reg_i32 __attribute__((vector_size(4 * REG_LANES)));
typedef uint32_t reg_u32 __attribute__((vector_size(4 * REG_LANES)));
typedef uint16_t reg_u16 __attribute__((vector_size(4 * REG_LANES)));
typedef uint8_t reg_u8 __attribute__((vector_size(4 * REG_LANES)));

typedef struct {
    reg_f32 reg[VEC_REGS];
} vec;

/* 32-bit integers. Arithmetic wraps. */
typedef struct {
    reg_i32 reg[VEC_REGS];
} ivec;

/* What comparisons give: all ones where true, else zero. Combine masks with ivec_and, ivec_or and ivec_not. */
typedef ivec vmask;

#if defined(__AVX512F__)
#include "backend/cpu/kernels/simd_avx512.h"
#elif defined(__AVX2__)
#include "backend/cpu/kernels/simd_avx2.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "backend/cpu/kernels/simd_neon.h"
#else
#include "backend/cpu/kernels/simd_portable.h"
#endif

SIMD_INLINE reg_i32 reg_load(const void *memory) {
    reg_i32 value;
    memcpy(&value, memory, sizeof value);
    return value;
}

SIMD_INLINE void reg_store(void *memory, reg_i32 value) {
    memcpy(memory, &value, sizeof value);
}

SIMD_INLINE reg_i32 reg_splat(int32_t value) {
    return value + (reg_i32){0};
}

/* Subtracting zero keeps the sign of a zero, which adding would not. */
SIMD_INLINE reg_f32 reg_splat_f32(float value) {
    return value - (reg_f32){0};
}

/* Defines a function whose result's register r is `expression`. */
#define LANEWISE(type, name, parameters, expression)                                                                   \
    SIMD_INLINE type name parameters {                                                                                 \
        type result;                                                                                                   \
        UNROLLED (r, VEC_REGS) result.reg[r] = (expression);                                                           \
        return result;                                                                                                 \
    }

// clang-format off
LANEWISE(vec, vec_zero, (void), reg_splat_f32(0))
LANEWISE(vec, vec_splat, (float value), reg_splat_f32(value))
LANEWISE(vec, vec_load, (const float *memory), (reg_f32)reg_load(memory + r * REG_LANES))
LANEWISE(vec, vec_load_f16, (const uint16_t *memory), reg_load_f16(memory + r * REG_LANES))
LANEWISE(vec, vec_load_i8, (const int8_t *memory), __builtin_convertvector(reg_load_i8(memory + r * REG_LANES), reg_f32))

LANEWISE(vec, vec_add, (vec a, vec b), a.reg[r] + b.reg[r])
LANEWISE(vec, vec_sub, (vec a, vec b), a.reg[r] - b.reg[r])
LANEWISE(vec, vec_mul, (vec a, vec b), a.reg[r] * b.reg[r])
LANEWISE(vec, vec_div, (vec a, vec b), a.reg[r] / b.reg[r])
LANEWISE(vec, vec_neg, (vec a), -a.reg[r])
LANEWISE(vec, vec_abs, (vec a), (reg_f32)((reg_i32)a.reg[r] & INT32_MAX))
/* a * b + c, rounded once. */
LANEWISE(vec, vec_fma, (vec a, vec b, vec c), reg_fma(a.reg[r], b.reg[r], c.reg[r]))
/* a > b ? a : b and a < b ? a : b. So a NaN in `a` is dropped, and one in `b` is kept. */
LANEWISE(vec, vec_max, (vec a, vec b), reg_max(a.reg[r], b.reg[r]))
LANEWISE(vec, vec_min, (vec a, vec b), reg_min(a.reg[r], b.reg[r]))
/* To the nearest whole number, ties to even. */
LANEWISE(vec, vec_round, (vec a), reg_round(a.reg[r]))
/* Lanes 1, 0, 3, 2, ... */
LANEWISE(vec, vec_swap_adjacent, (vec a), reg_swap_lanes(a.reg[r], 1))

/* As in C, only vec_ne is true of a NaN. */
LANEWISE(vmask, vec_ne, (vec a, vec b), a.reg[r] != b.reg[r])
LANEWISE(vmask, vec_lt, (vec a, vec b), a.reg[r] < b.reg[r])
LANEWISE(vmask, vec_gt, (vec a, vec b), a.reg[r] > b.reg[r])
LANEWISE(vmask, vec_ge, (vec a, vec b), a.reg[r] >= b.reg[r])

LANEWISE(ivec, ivec_zero, (void), reg_splat(0))
LANEWISE(ivec, ivec_splat, (int32_t value), reg_splat(value))
LANEWISE(ivec, ivec_load, (const void *memory), reg_load((const char *)memory + r * sizeof(reg_i32)))
LANEWISE(ivec, ivec_add, (ivec a, ivec b), (reg_i32)((reg_u32)a.reg[r] + (reg_u32)b.reg[r]))
LANEWISE(ivec, ivec_and, (ivec a, ivec b), a.reg[r] & b.reg[r])
LANEWISE(ivec, ivec_or, (ivec a, ivec b), a.reg[r] | b.reg[r])
LANEWISE(ivec, ivec_not, (ivec a), ~a.reg[r])
/* By 0 to 31 bits. */
LANEWISE(ivec, ivec_shift_left, (ivec a, int bits), (reg_i32)((reg_u32)a.reg[r] << bits))
/* Signed. */
LANEWISE(vmask, ivec_eq, (ivec a, ivec b), a.reg[r] == b.reg[r])
LANEWISE(vmask, ivec_lt, (ivec a, ivec b), a.reg[r] < b.reg[r])

/* mask ? a : b */
LANEWISE(vec, vec_select, (vmask mask, vec a, vec b), (reg_f32)reg_select(mask.reg[r], (reg_i32)a.reg[r], (reg_i32)b.reg[r]))

LANEWISE(ivec, vec_bits, (vec a), (reg_i32)a.reg[r])
LANEWISE(vec, vec_from_bits, (ivec a), (reg_f32)a.reg[r])
/* Towards zero. CPUs disagree about NaN and about what does not fit, so clamp first. */
LANEWISE(ivec, vec_to_int, (vec a), __builtin_convertvector(a.reg[r], reg_i32))
LANEWISE(vec, ivec_to_floats, (ivec a), __builtin_convertvector(a.reg[r], reg_f32))
// clang-format on

SIMD_INLINE void ivec_store(void *memory, ivec a) {
    UNROLLED (r, VEC_REGS) reg_store((char *)memory + r * sizeof(reg_i32), a.reg[r]);
}

SIMD_INLINE void vec_store(float *memory, vec a) {
    ivec_store(memory, vec_bits(a));
}

SIMD_INLINE void vec_store_f16(uint16_t *memory, vec a) {
    UNROLLED (r, VEC_REGS) reg_store_f16(memory + r * REG_LANES, a.reg[r]);
}

/* For lanes in [-128, 127]. */
SIMD_INLINE void ivec_store_i8(int8_t *memory, ivec a) {
    UNROLLED (r, VEC_REGS) reg_store_i8(memory + r * REG_LANES, a.reg[r]);
}

/* 0, 1, ... 15 */
SIMD_INLINE ivec ivec_lane_numbers(void) {
    static const int32_t numbers[VEC_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return ivec_load(numbers);
}

/* True in the lanes below `count`, which may exceed 16. */
SIMD_INLINE vmask vmask_first(size_t count) {
    return ivec_lt(ivec_lane_numbers(), ivec_splat((int32_t)cria_min(count, VEC_LANES)));
}

/* Bit i is lane i. */
SIMD_INLINE uint32_t vmask_bits(vmask mask) {
    uint32_t bits = 0;
    UNROLLED (r, VEC_REGS) bits |= reg_sign_bits(mask.reg[r]) << r * REG_LANES;
    return bits;
}

/* These two touch only `count` numbers, or 16 if there are more. Missing lanes load as 0. */
SIMD_INLINE vec vec_load_up_to(const float *memory, size_t count) {
    if (__builtin_expect(count >= VEC_LANES, 1)) return vec_load(memory);
    float lanes[VEC_LANES] = {0};
    memcpy(lanes, memory, count * sizeof(float));
    return vec_load(lanes);
}

SIMD_INLINE void vec_store_up_to(float *memory, vec a, size_t count) {
    if (__builtin_expect(count >= VEC_LANES, 1)) {
        vec_store(memory, a);
        return;
    }
    float lanes[VEC_LANES];
    vec_store(lanes, a);
    memcpy(memory, lanes, count * sizeof(float));
}

/* Both combine lane i with lane i + 8, then with i + 4, i + 2 and i + 1. */
SIMD_INLINE float vec_sum(vec a) {
    UNROLLED (r, VEC_REGS / 2) a.reg[r] += a.reg[r + VEC_REGS / 2];
    reg_f32 rest = VEC_REGS == 4 ? a.reg[0] + a.reg[VEC_REGS / 4] : a.reg[0];
    UNROLLED (step, REG_LOG2_LANES) rest += reg_swap_lanes(rest, REG_LANES / 2 >> step);
    return rest[0];
}

SIMD_INLINE float vec_largest(vec a) {
    UNROLLED (r, VEC_REGS / 2) a.reg[r] = reg_max(a.reg[r], a.reg[r + VEC_REGS / 2]);
    reg_f32 rest = VEC_REGS == 4 ? reg_max(a.reg[0], a.reg[VEC_REGS / 4]) : a.reg[0];
    UNROLLED (step, REG_LOG2_LANES) rest = reg_max(rest, reg_swap_lanes(rest, REG_LANES / 2 >> step));
    return rest[0];
}
