/* unpack_grids.h: unpack.h for the types whose weights are the coordinates of grid points, with signs.
 * Indices and points are 16 bits wide, so each lane works on two: points 0 and 2 of a word's four, then 1 and 3. */
#pragma once

#include "backend/cpu/kernels/unpack.h"

#define GATHER(grid, regs) regs_gather(grid, CRIA_COUNT(grid), regs, CRIA_COUNT(regs))

/* Bytes `first` and `first` + 2, in the halves. */
SIMD_INLINE reg_i32 two_bytes(reg_i32 word, size_t first) {
    return (word >> 8 * first) & 0x00FF00FF;
}

/* The indices' upper bits: `count` from bit `first` and from bit `second`, at bit 8 of the halves. */
SIMD_INLINE reg_i32 two_highs(reg_i32 word, size_t first, size_t second, size_t count) {
    return bits(word, first, count) << 8 | bits(word, second, count) << 24;
}

/* The nibbles of the point in one half, each in a byte. */
SIMD_INLINE reg_i32 coordinates(reg_i32 points, size_t half) {
    reg_i32 point = bits(points, 16 * half, 16);
    return (point | point << 12) & 0x0F0F0F0F;
}

SIMD_INLINE reg_i32 odd_scale(reg_i32 word, size_t first, size_t count) {
    return 2 * bits(word, first, count) + 1;
}

/* Each byte has seven signs, and gains an eighth that makes the number of minuses even. */
SIMD_INLINE reg_i32 make_even(reg_i32 signs) {
    reg_u32 parity = (reg_u32)signs ^ (reg_u32)signs << 4;
    parity ^= (parity & 0x30303030) << 2;
    return signs | (reg_i32)((parity ^ parity << 1) & 0x80808080);
}

/* A byte of signs from each of the word's four fields of seven bits. */
SIMD_INLINE reg_i32 packed_signs(reg_i32 word) {
    reg_i32 signs = {0};
    UNROLLED (p, 4) signs |= (reg_i32)((reg_u32)word << p) & 127 << 8 * p;
    return make_even(signs);
}

/* A run from four points of eight coordinates, where one bit of `signs` in each nibble serves a whole point. */
SIMD_INLINE void iq1_codes(const reg_i32 *points, reg_i32 signs, uint8_t bias, weight_run *run) {
    UNROLLED (q, RUN_QUADS) {
        size_t p = q / 2;
        reg_i32 levels = byte_bits(coordinates(points[p % 2], p / 2), q % 2 * 2, 2);
        run->codes[q] = reg_lookup(cria_iq1_values, bias, levels | (-bits(signs, 4 * p + 3, 1) & 0x08080808));
    }
}

/* The same with a sign for each weight. */
SIMD_INLINE void iq2_codes(const reg_i32 *points, reg_i32 signs, weight_run *run) {
    UNROLLED (q, RUN_QUADS) {
        reg_i32 levels = byte_bits(coordinates(points[q / 2 % 2], q / 4), q % 2 * 2, 2);
        run->codes[q] = reg_lookup(cria_iq2_values, DOT_SIGNED_BIAS, levels | spread_bits(signs, 4 * q, 3));
    }
}

/* A run from eight points of four coordinates. */
SIMD_INLINE void iq3_codes(const reg_i32 *points, reg_i32 signs, const int8_t *values, uint8_t bias, weight_run *run) {
    UNROLLED (q, RUN_QUADS) {
        reg_i32 levels = coordinates(points[q / 4 * 2 + q % 2], q / 2 % 2);
        run->codes[q] = reg_lookup(values, bias, levels | spread_bits(signs, 4 * q, 3));
    }
}

SIMD_INLINE void unpack_iq1_s(strip s, size_t j, weight_run *run) {
    reg_i32 details = bits(WORD(s, iq1_s, details, j / 2), j % 2 * 16, 16), points[2];
    UNROLLED (i, 2) points[i] = two_bytes(WORD(s, iq1_s, indices, j), i) | two_highs(details, 3 * i, 3 * i + 6, 3);
    GATHER(cria_iq1_grid, points);
    iq1_codes(points, -(details >> 15), 16, run);
    run->scale[0] = odd_scale(details, 12, 3);
    run->d[0] = HALF(s, iq1_s, d) / 8;
}

SIMD_INLINE void unpack_iq1_m(strip s, size_t j, weight_run *run) {
    reg_i32 details = bits(WORD(s, iq1_m, details, j / 2), j % 2 * 16, 16), points[2], d = {0};
    UNROLLED (i, 2) points[i] = two_bytes(WORD(s, iq1_m, indices, j), i) | two_highs(details, 4 * i, 4 * i + 8, 3);
    GATHER(cria_iq1_grid, points);
    iq1_codes(points, details, 32, run);
    UNROLLED (g, 2) run->scale[g] = odd_scale(WORD(s, iq1_m, scales, j / 4), j / 2 % 2 * 16 + j % 2 * 6 + 3 * g, 3);
    UNROLLED (i, 4) d |= bits(WORD(s, iq1_m, scales, i / 2), i % 2 * 16 + 12, 4) << 4 * i;
    run->d[0] = halves_in_lanes(d) / 8;
}

SIMD_INLINE void unpack_iq2_xxs(strip s, size_t j, weight_run *run) {
    reg_i32 details = WORD(s, iq2_xxs, runs, 2 * j + 1), points[2];
    UNROLLED (i, 2) points[i] = two_bytes(WORD(s, iq2_xxs, runs, 2 * j), i);
    GATHER(cria_iq2_xxs_grid, points);
    iq2_codes(points, packed_signs(details), run);
    run->scale[0] = odd_scale(details, 28, 4);
    run->d[0] = HALF(s, iq2_xxs, d) / 8;
}

SIMD_INLINE void unpack_iq2_xs(strip s, size_t j, weight_run *run) {
    reg_i32 first = WORD(s, iq2_xs, points, 2 * j), last = WORD(s, iq2_xs, points, 2 * j + 1), points[2], signs = {0};
    UNROLLED (i, 2) {
        reg_u32 two = (reg_u32)bits(first, 16 * i, 16) | (reg_u32)bits(last, 16 * i, 16) << 16;
        points[i] = (reg_i32)(two & 0x01FF01FF);
        signs |= (reg_i32)((two >> 9 & 0x007F007F) << 8 * i);
    }
    GATHER(cria_iq2_xs_grid, points);
    iq2_codes(points, make_even(signs), run);
    UNROLLED (g, 2) run->scale[g] = odd_scale(WORD(s, iq2_xs, scales, j / 4), j % 4 * 8 + 4 * g, 4);
    run->d[0] = HALF(s, iq2_xs, d) / 8;
}

SIMD_INLINE void unpack_iq2_s(strip s, size_t j, weight_run *run) {
    reg_i32 high = bits(WORD(s, iq2_s, high, j / 4), j % 4 * 8, 8), points[2];
    UNROLLED (i, 2) points[i] = two_bytes(WORD(s, iq2_s, indices, j), i) | two_highs(high, 2 * i, 2 * i + 4, 2);
    GATHER(cria_iq2_s_grid, points);
    iq2_codes(points, WORD(s, iq2_s, signs, j), run);
    UNROLLED (g, 2) run->scale[g] = odd_scale(WORD(s, iq2_s, scales, j / 4), j % 4 * 8 + 4 * g, 4);
    run->d[0] = HALF(s, iq2_s, d) / 8;
}

SIMD_INLINE void unpack_iq3_xxs(strip s, size_t j, weight_run *run) {
    reg_i32 details = WORD(s, iq3_xxs, details, j), points[4];
    UNROLLED (i, 4) points[i] = two_bytes(WORD(s, iq3_xxs, indices, 2 * j + i / 2), i % 2);
    GATHER(cria_iq3_xxs_grid, points);
    iq3_codes(points, packed_signs(details), cria_iq3_xxs_values, DOT_SIGNED_BIAS, run);
    run->scale[0] = odd_scale(details, 28, 4);
    run->d[0] = HALF(s, iq3_xxs, d) / 4;
}

SIMD_INLINE void unpack_iq3_s(strip s, size_t j, weight_run *run) {
    reg_i32 high = bits(WORD(s, iq3_s, high, j / 4), j % 4 * 8, 8), points[4];
    UNROLLED (i, 4) {
        size_t p = i / 2 * 4 + i % 2;
        points[i] = two_bytes(WORD(s, iq3_s, indices, 2 * j + i / 2), i % 2) | two_highs(high, p, p + 2, 1);
    }
    GATHER(cria_iq3_s_grid, points);
    iq3_codes(points, WORD(s, iq3_s, signs, j), cria_iq3_s_values, 16, run);
    run->scale[0] = odd_scale(WORD(s, iq3_s, scales, 0), 4 * j, 4);
    run->d[0] = HALF(s, iq3_s, d);
}
