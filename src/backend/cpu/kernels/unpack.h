/* unpack.h: each quantised type's blocks as whole numbers and scales, a lane to a row.
 * unpack_<type>(s, j) gives run j of the block; the decoders in quant/quant.c are the same thing, a weight at a time.
 */
#pragma once

#include "backend/cpu/kernels/dot.h"
#include "backend/cpu/kernels/product_tile.h"
#include "quant/blocks.h"

enum { RUN_QUADS = CRIA_RUN_LEN / 4 };

/* 32 weights of each row, in one group or two: weight = d * scale * (code - bias) - dmin * min.
 * The type's recipe (recipe.h) says which fields count, and gives the bias. */
typedef struct {
    reg_i32 codes[RUN_QUADS];
    reg_i32 scale[2], min[2]; /* For each group, in blocks of 256. Otherwise they are 1. */
    reg_f32 d[2], dmin;       /* Blocks of 256 have one d. The others have one for each group. */
} weight_run;

#define WORD(s, type, field, index) reg_load(field_at(s, offsetof(cria_block_##type, field) + 4 * (index), 4))
#define HALF(s, type, field) reg_load_f16(field_at(s, offsetof(cria_block_##type, field), 2))
/* Zeros above, like the bytes of a word. */
#define SHORT(s, type, field) reg_load_u16(field_at(s, offsetof(cria_block_##type, field), 2))

/* `count` bits of each lane, from bit `first`. */
SIMD_INLINE reg_i32 bits(reg_i32 word, size_t first, size_t count) {
    return (reg_i32)((reg_u32)word >> first) & ((1 << count) - 1);
}

/* `count` bits of each byte, from bit `first`, moved to bit `to`. */
SIMD_INLINE reg_i32 byte_bits_to(reg_i32 word, size_t first, size_t count, size_t to) {
    reg_u32 moved = first >= to ? (reg_u32)word >> (first - to) : (reg_u32)word << (to - first);
    return (reg_i32)(moved & (0x01010101U * ((1U << count) - 1) << to));
}

SIMD_INLINE reg_i32 byte_bits(reg_i32 word, size_t first, size_t count) {
    return byte_bits_to(word, first, count, 0);
}

/* Four bits of each lane, from bit `first`, as bit `to` of its four bytes. The copies, 7 bits apart, never overlap. */
SIMD_INLINE reg_i32 spread_bits(reg_i32 word, size_t first, size_t to) {
    uint32_t copies = 0x00204081U << to;
    __asm__("" : "+r"(copies)); /* Or gcc would make five instructions of the multiplication. */
    return (reg_i32)((reg_u32)bits(word, first, 4) * copies & 0x01010101U << to);
}

SIMD_INLINE reg_i32 add_to_bytes(reg_i32 codes, uint8_t amount) {
    return (reg_i32)((reg_u8)codes + amount);
}

/* For halves that are put together from pieces. */
SIMD_INLINE reg_f32 halves_in_lanes(reg_i32 lanes) {
    uint16_t halves __attribute__((vector_size(2 * REG_LANES)));
    halves = __builtin_convertvector(lanes, __typeof__(halves));
    return reg_load_f16(&halves);
}

/* Quad q of a run whose 16 bytes hold its first half in their low nibbles. */
#define NIBBLES(s, type, run, q) byte_bits(WORD(s, type, codes, 4 * (run) + (q) % 4), (q) / 4 * 4, 4)
/* Quad q of run j, where each 32 bytes hold one run after another in ever higher bits. */
#define LAYER(s, type, field, width, j, q, to)                                                                         \
    byte_bits_to(WORD(s, type, field, (j) * (width) / 8 * RUN_QUADS + (q)), (j) * (width) % 8, width, to)

/* In a panel, these two have each quad spread over the bytes of its word (matrix_pack.c). */
SIMD_INLINE void unpack_q1_0(strip s, size_t j, weight_run *run) {
    reg_i32 word = WORD(s, q1_0, codes, j);
    UNROLLED (q, RUN_QUADS) run->codes[q] = add_to_bytes(byte_bits_to(word, q % 2 * 4 + q / 2, 1, 1), 8 - 1);
    run->d[0] = HALF(s, q1_0, d);
}

SIMD_INLINE void unpack_q2_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS)
        run->codes[q] = add_to_bytes(byte_bits(WORD(s, q2_0, codes, 2 * j + q / 4), q % 4 * 2, 2), 8 - 1);
    run->d[0] = HALF(s, q2_0, d);
}

SIMD_INLINE void unpack_q4_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = NIBBLES(s, q4_0, j, q);
    run->d[0] = HALF(s, q4_0, d);
}

SIMD_INLINE void unpack_q4_1(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = NIBBLES(s, q4_1, j, q);
    run->d[0] = HALF(s, q4_1, d);
    run->dmin = -HALF(s, q4_1, m);
}

SIMD_INLINE void unpack_q5_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = NIBBLES(s, q5_0, j, q) | spread_bits(WORD(s, q5_0, high, 0), 4 * q, 4);
    run->d[0] = HALF(s, q5_0, d);
}

SIMD_INLINE void unpack_q5_1(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = NIBBLES(s, q5_1, j, q) | spread_bits(WORD(s, q5_1, high, 0), 4 * q, 4);
    run->d[0] = HALF(s, q5_1, d);
    run->dmin = -HALF(s, q5_1, m);
}

SIMD_INLINE void unpack_q8_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = add_to_bytes(WORD(s, q8_0, codes, j + q), DOT_SIGNED_BIAS);
    run->d[0] = HALF(s, q8_0, d);
}

SIMD_INLINE void unpack_iq4_nl(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = reg_lookup(cria_iq4_values, DOT_SIGNED_BIAS, NIBBLES(s, q4_0, j, q));
    run->d[0] = HALF(s, q4_0, d);
}

SIMD_INLINE void unpack_mxfp4(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = reg_lookup(cria_fp4_values, 16, NIBBLES(s, mxfp4, j, q));
    reg_i32 exponent = reg_load_i8(field_at(s, offsetof(cria_block_mxfp4, exponent), 1)) & 255;
    run->d[0] = (reg_f32)reg_select(exponent < 2, (exponent + 1) << 21, (reg_i32)((reg_u32)(exponent - 1) << 23));
}

SIMD_INLINE void unpack_nvfp4(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) {
        reg_i32 nibbles = byte_bits(WORD(s, nvfp4, codes, 4 * j + q / 4 * 2 + q % 2), q / 2 % 2 * 4, 4);
        run->codes[q] = reg_lookup(cria_fp4_values, 16, nibbles);
    }
    UNROLLED (g, 2) {
        reg_i32 scale = bits(WORD(s, nvfp4, scales, 0), 16 * j + 8 * g, 8);
        run->d[g] = halves_in_lanes((scale & 0x7F & (scale != 0x7F)) << 7) * 128;
    }
}

SIMD_INLINE void unpack_q2_k(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = LAYER(s, q2_k, codes, 2, j, q, 0);
    UNROLLED (g, 2) {
        run->scale[g] = bits(WORD(s, q2_k, scales, j / 2), j % 2 * 16 + 8 * g, 4);
        run->min[g] = bits(WORD(s, q2_k, scales, j / 2), j % 2 * 16 + 8 * g + 4, 4);
    }
    run->d[0] = HALF(s, q2_k, d);
    run->dmin = HALF(s, q2_k, dmin);
}

SIMD_INLINE void unpack_q3_k(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS)
        run->codes[q] = add_to_bytes(LAYER(s, q3_k, codes, 2, j, q, 0) | LAYER(s, q3_k, high, 1, j, q, 2), 32 - 4);
    reg_i32 four_scales = byte_bits(WORD(s, q3_k, scales, j / 2 % 2), j / 4 * 4, 4) |
                          byte_bits(WORD(s, q3_k, scales, 2), j / 2 * 2, 2) << 4;
    UNROLLED (g, 2) run->scale[g] = bits(four_scales, j % 2 * 16 + 8 * g, 8) - 32;
    run->d[0] = HALF(s, q3_k, d);
}

/* Q4_K and Q5_K begin alike. A pair of runs has both its minima in the halves of min[0]. */
SIMD_INLINE void unpack_six_bit_scales(strip s, size_t j, weight_run *run) {
    reg_i32 scales = WORD(s, q4_k, scales, 0), mins = WORD(s, q4_k, scales, 1), nibbles = WORD(s, q4_k, scales, 2);
    if (j >= 4) {
        scales = byte_bits(nibbles, 0, 4) | byte_bits_to(scales, 6, 2, 4);
        mins = byte_bits(nibbles, 4, 4) | byte_bits_to(mins, 6, 2, 4);
    }
    run->scale[0] = bits(scales, j % 4 * 8, 6);
    run->min[0] = bits(mins, j % 4 / 2 * 16, 6) | bits(mins, j % 4 / 2 * 16 + 8, 6) << 16;
    run->d[0] = HALF(s, q4_k, d);
    run->dmin = HALF(s, q4_k, dmin);
}

SIMD_INLINE void unpack_q4_k(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = LAYER(s, q4_k, codes, 4, j, q, 0);
    unpack_six_bit_scales(s, j, run);
}

SIMD_INLINE void unpack_q5_k(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = LAYER(s, q5_k, codes, 4, j, q, 0) | LAYER(s, q5_k, high, 1, j, q, 0) << 4;
    unpack_six_bit_scales(s, j, run);
}

#define Q6_K_FIELD(s, field, index, size)                                                                              \
    field_at(s, cria_q6_k_place(offsetof(cria_block_q6_k, field) + 4 * (index)), size)

SIMD_INLINE void unpack_q6_k(strip s, size_t j, weight_run *run) {
    run->d[0] = reg_load_f16(Q6_K_FIELD(s, d, 0, 2));
    reg_u32 scales = (reg_u32)reg_load(Q6_K_FIELD(s, scales, j / 2, 4));
    UNROLLED (g, 2) run->scale[g] = (reg_i32)(scales << (24 - j % 2 * 16 - 8 * g)) >> 24;
    UNROLLED (q, RUN_QUADS) {
        reg_i32 low = reg_load(Q6_K_FIELD(s, codes, (j / 4 * 2 + j % 2) * RUN_QUADS + q, 4));
        reg_i32 high = reg_load(Q6_K_FIELD(s, high, j / 4 * RUN_QUADS + q, 4));
        run->codes[q] = byte_bits(low, j / 2 % 2 * 4, 4) | byte_bits_to(high, j % 4 * 2, 2, 4);
    }
}

SIMD_INLINE void unpack_iq4_xs(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = reg_lookup(cria_iq4_values, DOT_SIGNED_BIAS, NIBBLES(s, iq4_xs, j, q));
    run->scale[0] =
        (bits(WORD(s, iq4_xs, scales, 0), 4 * j, 4) | bits(SHORT(s, iq4_xs, high_scales), 2 * j, 2) << 4) - 32;
    run->d[0] = HALF(s, iq4_xs, d);
}

/* Digit `place` in base 3 of each byte, read as a fraction of 256. Even and odd bytes take turns, for room. */
SIMD_INLINE reg_i32 trits(reg_i32 word, size_t place) {
    static const uint16_t powers[] = {1, 3, 9, 27, 81};
    reg_u16 even = ((reg_u16)word * powers[place] & 255) * 3, odd = (((reg_u16)word >> 8) * powers[place] & 255) * 3;
    return (reg_i32)(even >> 8 | (odd & 0xFF00));
}

SIMD_INLINE void unpack_tq1_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) {
        size_t quad = j * RUN_QUADS + q;
        size_t word = quad < 40   ? q
                      : quad < 60 ? 8 + q % 4
                                  : 12,
               place = quad < 40   ? j
                       : quad < 60 ? quad / 4 - 10
                                   : q % 4;
        run->codes[q] = add_to_bytes(trits(WORD(s, tq1_0, trits, word), place), 16 - 1);
    }
    run->scale[0] = reg_splat(1);
    run->d[0] = HALF(s, tq1_0, d);
}

SIMD_INLINE void unpack_tq2_0(strip s, size_t j, weight_run *run) {
    UNROLLED (q, RUN_QUADS) run->codes[q] = add_to_bytes(LAYER(s, tq2_0, codes, 2, j, q, 0), 16 - 1);
    run->scale[0] = reg_splat(1);
    run->d[0] = HALF(s, tq2_0, d);
}
