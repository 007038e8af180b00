/* The types with blocks of 32 have one scale that follows from the extreme values, so there is nothing to search for,
 * and the bytes are those that the format's reference implementation writes. */
#include "quant/encode.h"

#include "quant/quant.h"

#include <assert.h>
#include <math.h>

enum { BLOCK_LEN = 32, HALF_BLOCK = BLOCK_LEN / 2 };

/* Rounds (x - origin) / scale + zero_code to the nearest code, ties upwards. */
static void round_to_codes(const float *values, float origin, float scale, float zero_code, float highest,
                           uint8_t codes[restrict static BLOCK_LEN]) {
    float inverse = cria_inverse(scale), shift = zero_code + 0.5F;
    for (size_t i = 0; i < BLOCK_LEN; i++)
        codes[i] = (uint8_t)cria_within((values[i] - origin) * inverse + shift, 0, highest);
}

static void pack_low_nibbles(const uint8_t *codes, uint8_t *restrict out) {
    for (size_t i = 0; i < HALF_BLOCK; i++) out[i] = (uint8_t)((codes[i] & 15) | codes[i + HALF_BLOCK] << 4);
}

static void pack_fifth_bits(const uint8_t *codes, uint8_t *out) {
    uint32_t fifth_bits = 0;
    for (size_t i = 0; i < BLOCK_LEN; i++) fifth_bits |= (uint32_t)(codes[i] >> 4) << i;
    memcpy(out, &fifth_bits, sizeof fifth_bits);
}

/* Codes reach further below zero than above, so the scale's sign puts the extreme value on that side. */
static void encode_q4_0(const float *values, void *block) {
    cria_block_q4_0 *b = block;
    uint8_t codes[BLOCK_LEN];
    float scale = cria_extreme_of(values, BLOCK_LEN) / -8;
    cria_store_f16(b->d, scale);
    round_to_codes(values, 0, scale, 8, 15, codes);
    pack_low_nibbles(codes, b->codes);
}

static void encode_q5_0(const float *values, void *block) {
    cria_block_q5_0 *b = block;
    uint8_t codes[BLOCK_LEN];
    float scale = cria_extreme_of(values, BLOCK_LEN) / -16;
    cria_store_f16(b->d, scale);
    round_to_codes(values, 0, scale, 16, 31, codes);
    pack_fifth_bits(codes, b->high);
    pack_low_nibbles(codes, b->codes);
}

static void encode_q5_1(const float *values, void *block) {
    cria_block_q5_1 *b = block;
    uint8_t codes[BLOCK_LEN];
    cria_value_range range = cria_range_of(values, BLOCK_LEN);
    float scale = (range.max - range.min) / 31;
    cria_store_f16(b->d, scale);
    cria_store_f16(b->m, range.min);
    round_to_codes(values, range.min, scale, 0, 31, codes);
    pack_fifth_bits(codes, b->high);
    pack_low_nibbles(codes, b->codes);
}

static void encode_q8_0(const float *values, void *restrict block) {
    cria_block_q8_0 *b = block;
    cria_value_range range = cria_range_of(values, BLOCK_LEN);
    float scale = fabsf(range.max > -range.min ? range.max : range.min) / 127;
    /* Below this the inverse could overflow, and the stored scale is zero anyway. */
    float inverse = scale > 0x1p-100F ? 1 / scale : 0;
    cria_store_f16(b->d, scale);
    for (size_t i = 0; i < BLOCK_LEN; i++) {
        float scaled = values[i] * inverse;
        /* roundf, in a form that vectorises: the constant is the float just below one half. */
        b->codes[i] = (int8_t)(scaled + copysignf(0x1.fffffeP-2F, scaled));
    }
}

static bool all_finite(const float *values, size_t len) {
    unsigned finite = 1;
    for (size_t i = 0; i < len; i += BLOCK_LEN)
        for (size_t j = 0; j < BLOCK_LEN; j++) finite &= (cria_f32_bits(values[i + j]) & 0x7F800000) != 0x7F800000;
    return finite;
}

static void encode_blocks(cria_type type, void (*encode)(const float *, void *), const float *values, size_t n_values,
                          uint8_t *block) {
    const cria_type_info *info = cria_type_describe(type);
    for (size_t i = 0; i < n_values; i += info->block_len, block += info->block_bytes)
        if (all_finite(values + i, info->block_len))
            encode(values + i, block);
        else
            memset(block, 0xFF, info->block_bytes); /* The scale is then NaN, so a broken weight stays visible. */
}

static void encode_halves(uint16_t (*narrow)(float), const float *values, size_t n_values, uint8_t *out) {
    for (size_t i = 0; i < n_values; i++) {
        uint16_t half = narrow(values[i]);
        memcpy(out + i * sizeof half, &half, sizeof half);
    }
}

void cria_type_encode(cria_type type, const float *values, size_t n_values, void *out) {
    switch (type) {
    case CRIA_TYPE_F32: memcpy(out, values, n_values * sizeof *values); break;
    case CRIA_TYPE_F16: encode_halves(cria_f32_to_f16, values, n_values, out); break;
    case CRIA_TYPE_BF16: encode_halves(cria_f32_to_bf16, values, n_values, out); break;
    case CRIA_TYPE_Q4_0: encode_blocks(type, encode_q4_0, values, n_values, out); break;
    case CRIA_TYPE_Q5_0: encode_blocks(type, encode_q5_0, values, n_values, out); break;
    case CRIA_TYPE_Q5_1: encode_blocks(type, encode_q5_1, values, n_values, out); break;
    case CRIA_TYPE_Q8_0: encode_blocks(type, encode_q8_0, values, n_values, out); break;
    case CRIA_TYPE_Q4_K: encode_blocks(type, cria_encode_q4_k, values, n_values, out); break;
    case CRIA_TYPE_Q5_K: encode_blocks(type, cria_encode_q5_k, values, n_values, out); break;
    case CRIA_TYPE_Q6_K: encode_blocks(type, cria_encode_q6_k, values, n_values, out); break;
    default: assert(!"this type has no encoder");
    }
}
