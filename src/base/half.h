/* half.h: IEEE half precision and bfloat16, in portable code that rounds as the hardware does: to nearest, ties to
 * even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t cria_f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float cria_f32_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float cria_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude < 0x0400) return cria_f32_from_bits(sign | cria_f32_bits((float)magnitude * 0x1p-24F));
    uint32_t exponent_shift = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    return cria_f32_from_bits(sign | ((magnitude << 13) + (exponent_shift << 23)));
}

static inline uint16_t cria_f32_to_f16(float value) {
    uint32_t bits = cria_f32_bits(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000) return (uint16_t)(sign | 0x7E00 | (magnitude >> 13 & 0x3FF));
    if (magnitude >= cria_f32_bits(65520.0F)) return (uint16_t)(sign | 0x7C00);
    /* The last bit of 0.5 is worth 2^-24, the step of subnormal halves, so the addition does the rounding. */
    if (magnitude < cria_f32_bits(0x1p-14F))
        return (uint16_t)(sign | (cria_f32_bits(cria_f32_from_bits(magnitude) + 0.5F) - cria_f32_bits(0.5F)));
    uint32_t rounded = magnitude + 0xFFF + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (rounded - ((127 - 15) << 23)) >> 13);
}

static inline float cria_bf16_to_f32(uint16_t upper) {
    return cria_f32_from_bits((uint32_t)upper << 16);
}

static inline uint16_t cria_f32_to_bf16(float value) {
    uint32_t bits = cria_f32_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
