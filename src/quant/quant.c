/* The table of types, and each one's decoder: the plain statement of what its bytes mean. */
#include "quant/quant.h"

#include "base/half.h"
#include "base/span.h"
#include "quant/blocks.h"
#include "quant/grid_point.h"

#include <strings.h>

/* Number `index` of the `width`-bit numbers in `bytes`, lowest bits first. The width divides 8. */
static inline int field(const uint8_t *bytes, size_t width, size_t index) {
    return bytes[index * width / 8] >> index * width % 8 & ((1 << width) - 1);
}

/* The same where each stretch of `stride` bytes holds `stride` numbers in its lowest bits, then the next `stride`. */
static inline int layered(const uint8_t *bytes, size_t stride, size_t width, size_t index) {
    size_t layer = index / stride, n_layers = 8 / width;
    return bytes[layer / n_layers * stride + index % stride] >> layer % n_layers * width & ((1 << width) - 1);
}

static inline uint32_t u16_at(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

static inline uint32_t u32_at(const uint8_t *bytes) {
    return u16_at(bytes) | u16_at(bytes + 2) << 16;
}

static inline float half_at(const uint8_t *bytes) {
    return cria_f16_to_f32((uint16_t)u16_at(bytes));
}

/* Plain numbers. */

/* At -O2, gcc vectorises only a loop whose length it knows. */
enum { STRETCH_LEN = 32 };

#define PLAIN_DECODER(name, type, to_float)                                                                            \
    static inline void name##_some(const char *restrict values, size_t len, float *restrict out) {                     \
        for (size_t i = 0; i < len; i++) {                                                                             \
            type value;                                                                                                \
            memcpy(&value, values + i * sizeof value, sizeof value);                                                   \
            out[i] = to_float(value);                                                                                  \
        }                                                                                                              \
    }                                                                                                                  \
    static void name(const void *values, size_t len, float *out) {                                                     \
        const char *from = values;                                                                                     \
        for (; len >= STRETCH_LEN; len -= STRETCH_LEN, from += STRETCH_LEN * sizeof(type), out += STRETCH_LEN)         \
            name##_some(from, STRETCH_LEN, out);                                                                       \
        name##_some(from, len, out);                                                                                   \
    }

PLAIN_DECODER(decode_f16, uint16_t, cria_f16_to_f32)
PLAIN_DECODER(decode_bf16, uint16_t, cria_bf16_to_f32)
PLAIN_DECODER(decode_f32, float, (float))
PLAIN_DECODER(decode_f64, double, (float))
PLAIN_DECODER(decode_i8, int8_t, (float))
PLAIN_DECODER(decode_i16, int16_t, (float))
PLAIN_DECODER(decode_i32, int32_t, (float))
PLAIN_DECODER(decode_i64, int64_t, (float))

/* Blocks of 32 to 128, with scales that are floats. */

static void decode_q1_0(const void *block, float *out) {
    const cria_block_q1_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 128; i++) out[i] = d * (2 * field(b->codes, 1, i) - 1);
}

static void decode_q2_0(const void *block, float *out) {
    const cria_block_q2_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 64; i++) out[i] = d * (field(b->codes, 2, i) - 1);
}

static void decode_q4_0(const void *block, float *out) {
    const cria_block_q4_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 32; i++) out[i] = d * (layered(b->codes, 16, 4, i) - 8);
}

static void decode_q4_1(const void *block, float *out) {
    const cria_block_q4_1 *b = block;
    float d = half_at(b->d), m = half_at(b->m);
    for (size_t i = 0; i < 32; i++) out[i] = d * layered(b->codes, 16, 4, i) + m;
}

static void decode_q5_0(const void *block, float *out) {
    const cria_block_q5_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 32; i++) out[i] = d * (layered(b->codes, 16, 4, i) + 16 * field(b->high, 1, i) - 16);
}

static void decode_q5_1(const void *block, float *out) {
    const cria_block_q5_1 *b = block;
    float d = half_at(b->d), m = half_at(b->m);
    for (size_t i = 0; i < 32; i++) out[i] = d * (layered(b->codes, 16, 4, i) + 16 * field(b->high, 1, i)) + m;
}

static void decode_q8_0(const void *block, float *out) {
    const cria_block_q8_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 32; i++) out[i] = d * b->codes[i];
}

static void decode_iq4_nl(const void *block, float *out) {
    const cria_block_q4_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 32; i++) out[i] = d * cria_iq4_values[layered(b->codes, 16, 4, i)];
}

static void decode_mxfp4(const void *block, float *out) {
    const cria_block_mxfp4 *b = block;
    uint32_t exponent = b->exponent[0]; /* The scale is 2^(exponent - 127), halved for the doubled values. */
    float d = cria_f32_from_bits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
    for (size_t i = 0; i < 32; i++) out[i] = d * cria_fp4_values[layered(b->codes, 16, 4, i)];
}

static void decode_nvfp4(const void *block, float *out) {
    const cria_block_nvfp4 *b = block;
    for (size_t i = 0; i < 64; i++) {
        /* The scale is an E4M3 without a sign, whose NaN counts as 0. Read as a half, it is 256 times too small. */
        uint8_t scale = b->scales[i / 16];
        float d = scale == 0x7F ? 0 : cria_f16_to_f32((uint16_t)((scale & 0x7F) << 7)) * 128;
        out[i] = d * cria_fp4_values[layered(b->codes, 8, 4, i)];
    }
}

/* Blocks of 256, with whole-numbered scales under one that is a float. */

static void decode_q2_k(const void *block, float *out) {
    const cria_block_q2_k *b = block;
    float d = half_at(b->d), dmin = half_at(b->dmin);
    for (size_t i = 0; i < 256; i++)
        out[i] = d * (b->scales[i / 16] & 15) * layered(b->codes, 32, 2, i) - dmin * (b->scales[i / 16] >> 4);
}

static void decode_q3_k(const void *block, float *out) {
    const cria_block_q3_k *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 256; i++) {
        int scale = layered(b->scales, 8, 4, i / 16) + 16 * layered(b->scales + 8, 4, 2, i / 16) - 32;
        out[i] = d * scale * (layered(b->codes, 32, 2, i) + 4 * layered(b->high, 32, 1, i) - 4);
    }
}

/* Q4_K and Q5_K keep eight scales and eight minima of 6 bits in 12 bytes. */
static int six_bits(const uint8_t *scales, size_t run, bool minimum) {
    const uint8_t *own = scales + 4 * minimum;
    return run < 4 ? own[run] & 63 : (scales[run + 4] >> 4 * minimum & 15) + 16 * (own[run - 4] >> 6);
}

static void decode_q4_k(const void *block, float *out) {
    const cria_block_q4_k *b = block;
    for (size_t run = 0; run < 8; run++) {
        float d = half_at(b->d) * six_bits(b->scales, run, false);
        float m = half_at(b->dmin) * six_bits(b->scales, run, true);
        for (size_t i = 32 * run; i < 32 * run + 32; i++) out[i] = d * layered(b->codes, 32, 4, i) - m;
    }
}

static void decode_q5_k(const void *block, float *out) {
    const cria_block_q5_k *b = block;
    for (size_t run = 0; run < 8; run++) {
        float d = half_at(b->d) * six_bits(b->scales, run, false);
        float m = half_at(b->dmin) * six_bits(b->scales, run, true);
        for (size_t i = 32 * run; i < 32 * run + 32; i++)
            out[i] = d * (layered(b->codes, 32, 4, i) + 16 * layered(b->high, 32, 1, i)) - m;
    }
}

static void decode_q6_k(const void *block, float *out) {
    const cria_block_q6_k *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 256; i++) {
        int8_t scale = b->scales[i / 16];
        out[i] = d * scale * (layered(b->codes, 64, 4, i) + 16 * layered(b->high, 32, 2, i) - 32);
    }
}

static void decode_iq4_xs(const void *block, float *out) {
    const cria_block_iq4_xs *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 256; i++) {
        int scale = field(b->scales, 4, i / 32) + 16 * field(b->high_scales, 2, i / 32) - 32;
        out[i] = d * scale * cria_iq4_values[layered(b->codes, 16, 4, i)];
    }
}

/* A byte is a fraction of 256 whose digits in base 3 are the codes. They are layered in stretches of 32, 16 and 4. */
static void decode_tq1_0(const void *block, float *out) {
    static const uint8_t powers[] = {1, 3, 9, 27, 81};
    const cria_block_tq1_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 256; i++) {
        size_t start = i < 160 ? 0 : i < 240 ? 32 : 48, stride = i < 160 ? 32 : i < 240 ? 16 : 4, at = i - 5 * start;
        uint8_t fraction = (uint8_t)(b->trits[start + at % stride] * powers[at / stride]);
        out[i] = d * ((3 * fraction >> 8) - 1);
    }
}

static void decode_tq2_0(const void *block, float *out) {
    const cria_block_tq2_0 *b = block;
    float d = half_at(b->d);
    for (size_t i = 0; i < 256; i++) out[i] = d * (layered(b->codes, 32, 2, i) - 1);
}

/* Blocks of 256 that are points of a grid. Their scales are odd numbers. */

static void decode_point(uint32_t point, size_t len, uint32_t signs, const int8_t *values, float scale, float *out) {
    for (size_t i = 0; i < len; i++)
        out[i] = scale * values[cria_grid_coordinate(point, len, i) + 8 * (signs >> i & 1)];
}

static float odd(uint32_t scale) {
    return (float)(2 * scale + 1);
}

/* Seven signs are stored, and the eighth makes the number of minuses even. */
static uint32_t even_signs(uint32_t bits) {
    return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

static void decode_iq1_s(const void *block, float *out) {
    const cria_block_iq1_s *b = block;
    for (size_t p = 0; p < 32; p++) {
        uint32_t details = u16_at(b->details + p / 4 * 2), index = b->indices[p] | (details >> p % 4 * 3 & 7) << 8;
        float scale = half_at(b->d) / 8 * odd(details >> 12 & 7);
        decode_point(cria_iq1_grid[index], 8, 255 * (details >> 15), cria_iq1_values, scale, out + 8 * p);
    }
}

static void decode_iq1_m(const void *block, float *out) {
    const cria_block_iq1_m *b = block;
    uint16_t d = 0;
    for (size_t i = 0; i < 4; i++) d |= field(b->scales, 4, 4 * i + 3) << 4 * i;
    for (size_t p = 0; p < 32; p++) {
        uint32_t details = field(b->details, 4, p), index = b->indices[p] | (details & 7) << 8;
        float scale = cria_f16_to_f32(d) / 8 * odd(u16_at(b->scales + p / 8 * 2) >> p / 2 % 4 * 3 & 7);
        decode_point(cria_iq1_grid[index], 8, 255 * (details >> 3), cria_iq1_values, scale, out + 8 * p);
    }
}

static void decode_iq2_xxs(const void *block, float *out) {
    const cria_block_iq2_xxs *b = block;
    for (size_t p = 0; p < 32; p++) {
        const uint8_t *run = b->runs + p / 4 * 8;
        uint32_t details = u32_at(run + 4), signs = even_signs(details >> p % 4 * 7);
        float scale = half_at(b->d) / 8 * odd(details >> 28);
        decode_point(cria_iq2_xxs_grid[run[p % 4]], 8, signs, cria_iq2_values, scale, out + 8 * p);
    }
}

static void decode_iq2_xs(const void *block, float *out) {
    const cria_block_iq2_xs *b = block;
    for (size_t p = 0; p < 32; p++) {
        uint32_t point = u16_at(b->points + 2 * p);
        float scale = half_at(b->d) / 8 * odd(field(b->scales, 4, p / 2));
        decode_point(cria_iq2_xs_grid[point & 511], 8, even_signs(point >> 9), cria_iq2_values, scale, out + 8 * p);
    }
}

static void decode_iq2_s(const void *block, float *out) {
    const cria_block_iq2_s *b = block;
    for (size_t p = 0; p < 32; p++) {
        uint32_t index = b->indices[p] | field(b->high, 2, p) << 8;
        float scale = half_at(b->d) / 8 * odd(field(b->scales, 4, p / 2));
        decode_point(cria_iq2_s_grid[index], 8, b->signs[p], cria_iq2_values, scale, out + 8 * p);
    }
}

static void decode_iq3_xxs(const void *block, float *out) {
    const cria_block_iq3_xxs *b = block;
    for (size_t p = 0; p < 64; p++) {
        uint32_t details = u32_at(b->details + p / 8 * 4), signs = even_signs(details >> p / 2 % 4 * 7) >> p % 2 * 4;
        float scale = half_at(b->d) / 4 * odd(details >> 28);
        decode_point(cria_iq3_xxs_grid[b->indices[p]], 4, signs, cria_iq3_xxs_values, scale, out + 4 * p);
    }
}

static void decode_iq3_s(const void *block, float *out) {
    const cria_block_iq3_s *b = block;
    for (size_t p = 0; p < 64; p++) {
        uint32_t index = b->indices[p] | field(b->high, 1, p) << 8;
        float scale = half_at(b->d) * odd(field(b->scales, 4, p / 8));
        decode_point(cria_iq3_s_grid[index], 4, field(b->signs, 4, p), cria_iq3_s_values, scale, out + 4 * p);
    }
}

static const struct {
    cria_type_info info;
    void (*decode_block)(const void *block, float *out);
    void (*decode_plain)(const void *values, size_t len, float *out);
} types[CRIA_TYPE_COUNT] = {
    [CRIA_TYPE_F16] = {{"F16", 1, 2}, .decode_plain = decode_f16},
    [CRIA_TYPE_BF16] = {{"BF16", 1, 2}, .decode_plain = decode_bf16},
    [CRIA_TYPE_F32] = {{"F32", 1, 4}, .decode_plain = decode_f32},
    [CRIA_TYPE_F64] = {{"F64", 1, 8}, .decode_plain = decode_f64},
    [CRIA_TYPE_I8] = {{"I8", 1, 1}, .decode_plain = decode_i8},
    [CRIA_TYPE_I16] = {{"I16", 1, 2}, .decode_plain = decode_i16},
    [CRIA_TYPE_I32] = {{"I32", 1, 4}, .decode_plain = decode_i32},
    [CRIA_TYPE_I64] = {{"I64", 1, 8}, .decode_plain = decode_i64},
    [CRIA_TYPE_Q1_0] = {{"Q1_0", 128, sizeof(cria_block_q1_0)}, .decode_block = decode_q1_0},
    [CRIA_TYPE_Q2_0] = {{"Q2_0", 64, sizeof(cria_block_q2_0)}, .decode_block = decode_q2_0},
    [CRIA_TYPE_Q4_0] = {{"Q4_0", 32, sizeof(cria_block_q4_0)}, .decode_block = decode_q4_0},
    [CRIA_TYPE_Q4_1] = {{"Q4_1", 32, sizeof(cria_block_q4_1)}, .decode_block = decode_q4_1},
    [CRIA_TYPE_Q5_0] = {{"Q5_0", 32, sizeof(cria_block_q5_0)}, .decode_block = decode_q5_0},
    [CRIA_TYPE_Q5_1] = {{"Q5_1", 32, sizeof(cria_block_q5_1)}, .decode_block = decode_q5_1},
    [CRIA_TYPE_Q8_0] = {{"Q8_0", 32, sizeof(cria_block_q8_0)}, .decode_block = decode_q8_0},
    [CRIA_TYPE_IQ4_NL] = {{"IQ4_NL", 32, sizeof(cria_block_q4_0)}, .decode_block = decode_iq4_nl},
    [CRIA_TYPE_MXFP4] = {{"MXFP4", 32, sizeof(cria_block_mxfp4)}, .decode_block = decode_mxfp4},
    [CRIA_TYPE_NVFP4] = {{"NVFP4", 64, sizeof(cria_block_nvfp4)}, .decode_block = decode_nvfp4},
    [CRIA_TYPE_Q2_K] = {{"Q2_K", 256, sizeof(cria_block_q2_k)}, .decode_block = decode_q2_k},
    [CRIA_TYPE_Q3_K] = {{"Q3_K", 256, sizeof(cria_block_q3_k)}, .decode_block = decode_q3_k},
    [CRIA_TYPE_Q4_K] = {{"Q4_K", 256, sizeof(cria_block_q4_k)}, .decode_block = decode_q4_k},
    [CRIA_TYPE_Q5_K] = {{"Q5_K", 256, sizeof(cria_block_q5_k)}, .decode_block = decode_q5_k},
    [CRIA_TYPE_Q6_K] = {{"Q6_K", 256, sizeof(cria_block_q6_k)}, .decode_block = decode_q6_k},
    [CRIA_TYPE_IQ4_XS] = {{"IQ4_XS", 256, sizeof(cria_block_iq4_xs)}, .decode_block = decode_iq4_xs},
    [CRIA_TYPE_TQ1_0] = {{"TQ1_0", 256, sizeof(cria_block_tq1_0)}, .decode_block = decode_tq1_0},
    [CRIA_TYPE_TQ2_0] = {{"TQ2_0", 256, sizeof(cria_block_tq2_0)}, .decode_block = decode_tq2_0},
    [CRIA_TYPE_IQ1_S] = {{"IQ1_S", 256, sizeof(cria_block_iq1_s)}, .decode_block = decode_iq1_s},
    [CRIA_TYPE_IQ1_M] = {{"IQ1_M", 256, sizeof(cria_block_iq1_m)}, .decode_block = decode_iq1_m},
    [CRIA_TYPE_IQ2_XXS] = {{"IQ2_XXS", 256, sizeof(cria_block_iq2_xxs)}, .decode_block = decode_iq2_xxs},
    [CRIA_TYPE_IQ2_XS] = {{"IQ2_XS", 256, sizeof(cria_block_iq2_xs)}, .decode_block = decode_iq2_xs},
    [CRIA_TYPE_IQ2_S] = {{"IQ2_S", 256, sizeof(cria_block_iq2_s)}, .decode_block = decode_iq2_s},
    [CRIA_TYPE_IQ3_XXS] = {{"IQ3_XXS", 256, sizeof(cria_block_iq3_xxs)}, .decode_block = decode_iq3_xxs},
    [CRIA_TYPE_IQ3_S] = {{"IQ3_S", 256, sizeof(cria_block_iq3_s)}, .decode_block = decode_iq3_s},
};

const cria_type_info *cria_type_describe(uint32_t type) {
    return type < CRIA_TYPE_COUNT && types[type].info.name ? &types[type].info : NULL;
}

bool cria_type_find(const char *name, cria_type *out) {
    for (size_t type = 0; type < CRIA_TYPE_COUNT; type++) {
        if (!types[type].info.name || strcasecmp(name, types[type].info.name) != 0) continue;
        *out = (cria_type)type;
        return true;
    }
    return false;
}

size_t cria_type_bytes(cria_type type, size_t n_values) {
    return n_values / types[type].info.block_len * types[type].info.block_bytes;
}

void cria_type_decode(cria_type type, const void *blocks, size_t n_values, float *out) {
    if (types[type].decode_plain) {
        types[type].decode_plain(blocks, n_values, out);
        return;
    }
    const uint8_t *block = blocks;
    for (size_t i = 0; i < n_values; i += types[type].info.block_len, block += types[type].info.block_bytes)
        types[type].decode_block(block, out + i);
}
