/* dot_portable.h: what dot.h needs from an instruction set, in C for any of them. */
#pragma once

enum {
    DOT_PARTIAL_BITS = 16,
    DOT_SIGNED_BIAS = 0, /* What reg_dot wants added to signed weights: 128 if it only multiplies unsigned ones. */
};

typedef int16_t reg_i16 __attribute__((vector_size(4 * REG_LANES)));

SIMD_INLINE reg_i16 even_bytes(reg_i32 quads) {
    return (reg_i16)((reg_u16)quads << 8) >> 8;
}

SIMD_INLINE reg_i16 odd_bytes(reg_i32 quads) {
    return (reg_i16)quads >> 8;
}

/* Adds the products of weights with one quad of a run's 32 inputs to a partial sum. Weights are from 0 to 127, or are
 * any signed bytes plus DOT_SIGNED_BIAS. */
SIMD_INLINE reg_i32 reg_dot(reg_i32 partial, reg_i32 weights, const int8_t *inputs, size_t quad) {
    reg_i32 x = reg_splat_quad(inputs + 4 * quad);
    reg_i16 pairs = even_bytes(weights) * even_bytes(x) + odd_bytes(weights) * odd_bytes(x);
    return (reg_i32)((reg_u16)partial + (reg_u16)pairs);
}

/* Adds the products of both signed 16-bit halves to a 32-bit sum. */
SIMD_INLINE reg_i32 reg_dot_halves(reg_i32 sum, reg_i32 a, reg_i32 b) {
    reg_i32 a_low = (reg_i32)((reg_u32)a << 16) >> 16, b_low = (reg_i32)((reg_u32)b << 16) >> 16;
    return sum + a_low * b_low + (a >> 16) * (b >> 16);
}

/* Replaces each byte, which is below 16, by table[byte] + bias. */
SIMD_INLINE reg_i32 reg_lookup(const int8_t *table, uint8_t bias, reg_i32 indices) {
    uint8_t bytes[sizeof indices];
    reg_store(bytes, indices);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)(table[bytes[i]] + bias);
    return reg_load(bytes);
}
