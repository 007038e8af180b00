/* dot.h: exact integer dot products of bytes, one to a lane.
 *
 * A quad is four neighbouring weights of one output, in the bytes of its lane. Products of quads with inputs in
 * [-127, 127] pile up in a partial sum, which is one 32-bit number if the level has DOT_PARTIAL_BITS of 32, and else
 * two of 16 bits, for the first and the last two bytes.
 * x86 multiplies unsigned weights, and saturates a pair of products at 16 bits. So weights that fill their byte need
 * inputs whose pairs add up to at most 128: 255 * 128 < 2^15.
 * Each dot_<isa>.h defines what dot_portable.h describes. */
#pragma once

#include "backend/cpu/kernels/simd.h"

/* The same four bytes in every lane. */
SIMD_INLINE reg_i32 reg_splat_quad(const void *memory) {
    int32_t quad;
    memcpy(&quad, memory, sizeof quad);
    return reg_splat(quad);
}

#if defined(__AVX512F__)
#include "backend/cpu/kernels/dot_avx512.h"
#elif defined(__AVX2__)
#include "backend/cpu/kernels/dot_avx2.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "backend/cpu/kernels/dot_neon.h"
#else
#include "backend/cpu/kernels/dot_portable.h"
#endif

#ifndef DOT_HAS_SQUARES
#define DOT_HAS_SQUARES 0
#endif

/* Short of registers, gcc may load a value again for each use, which costs a tile a sixth of its speed. */
SIMD_INLINE reg_i32 reg_hold(reg_i32 value) {
#ifdef X86_FINISH
    X86_FINISH(value);
#endif
    return value;
}

/* How many quads of weights up to `largest` in magnitude a partial sum is sure to hold: 2 * 128 * 127 < 2^15. */
SIMD_INLINE size_t partial_capacity(size_t largest) {
    return DOT_PARTIAL_BITS == 32 ? SIZE_MAX : 128 / largest;
}

/* One lane of a partial sum, from the sums for the first and for the last two bytes. */
SIMD_INLINE int32_t partial_of(int32_t lower, int32_t upper) {
    return DOT_PARTIAL_BITS == 32 ? lower + upper : (int32_t)((uint16_t)lower | (uint32_t)upper << 16);
}

/* `factor` is a power of two. Halves may wrap, as long as the finished sum fits. */
SIMD_INLINE reg_i32 partial_times(reg_i32 partial, unsigned factor) {
    int bits = __builtin_ctz(factor);
    return DOT_PARTIAL_BITS == 32 ? (reg_i32)((reg_u32)partial << bits) : (reg_i32)((reg_u16)partial << bits);
}

/* Puts a scale of up to 16 bits into the form that add_scaled takes. */
SIMD_INLINE reg_i32 multiplier(reg_i32 scale) {
    if (DOT_PARTIAL_BITS == 32) return scale;
    reg_u16 halves = (reg_u16)scale;
#define TWICE(i) (i), (i), (i) + 2, (i) + 2, (i) + 4, (i) + 4, (i) + 6, (i) + 6
#if defined(__AVX512F__)
    return (reg_i32)__builtin_shufflevector(halves, halves, TWICE(0), TWICE(8), TWICE(16), TWICE(24));
#elif defined(__AVX2__)
    return (reg_i32)__builtin_shufflevector(halves, halves, TWICE(0), TWICE(8));
#else
    return (reg_i32)__builtin_shufflevector(halves, halves, TWICE(0));
#endif
#undef TWICE
}

/* sum + partial * scale, in 32 bits. */
SIMD_INLINE reg_i32 add_scaled(reg_i32 sum, reg_i32 partial, reg_i32 scale) {
    return DOT_PARTIAL_BITS == 32 ? sum + partial * scale : reg_dot_halves(sum, partial, scale);
}

typedef uint16_t __attribute__((vector_size(16))) eight_halves;

/* Without a trip through memory, where a wide load waits long for narrow stores. */
SIMD_INLINE reg_i32 reg_join(const eight_halves *parts) {
#define JOIN(a, b) __builtin_shufflevector((__v4si)(a), (__v4si)(b), 0, 1, 2, 3, 4, 5, 6, 7)
#if defined(__AVX512F__)
    return __builtin_shufflevector(JOIN(parts[0], parts[1]), JOIN(parts[2], parts[3]), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
                                   11, 12, 13, 14, 15);
#elif defined(__AVX2__)
    return JOIN(parts[0], parts[1]);
#else
    return (reg_i32)parts[0];
#endif
#undef JOIN
}

/* Replaces both 16-bit halves of every lane by the table's entry. The table's length is a multiple of 128.
 * On Zen 4 and 5, either way is quicker than gather instructions. */
SIMD_INLINE void regs_gather(const uint16_t *table, __attribute__((unused)) size_t table_len, reg_i32 *regs,
                             size_t n_regs) {
#ifdef __AVX512F__
    if (table_len <= 512) {
        UNROLLED (r, n_regs) regs[r] = reg_search(table, table_len, regs[r]);
        return;
    }
#endif
    /* Volatile, since taking single numbers out of a vector register is slower than going through memory. */
    typedef volatile uint16_t __attribute__((may_alias)) index;
    UNROLLED (r, n_regs) {
        eight_halves found[REG_LANES / 4];
        UNROLLED (i, REG_LANES / 4) {
            eight_halves entries = {0};
            UNROLLED (k, 8) entries[k] = table[((index *)&regs[r])[8 * i + k]];
            found[i] = entries;
        }
        regs[r] = reg_join(found);
    }
}
