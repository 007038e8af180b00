/* encode.h: what the encoders share. Each turns the finite values of one block into its bytes. Sums are taken in a
 * fixed order, so a file's bytes depend on neither the machine nor the compiler. */
#pragma once

#include "base/half.h"
#include "base/span.h"
#include "quant/blocks.h"

void cria_encode_q4_k(const float *values, void *block);
void cria_encode_q5_k(const float *values, void *block);
void cria_encode_q6_k(const float *values, void *block);

/* Loops keep this many partial results, which lets the compiler use vectors without reordering anything. */
enum { CRIA_ENCODE_LANES = 4 };

/* A scale of zero sends every value to the code for zero. */
static inline float cria_inverse(float scale) {
    return scale != 0 ? 1 / scale : 0;
}

/* Returns the value that a decoder will read. */
static inline float cria_store_f16(uint8_t *out, float value) {
    uint16_t half = cria_f32_to_f16(value);
    memcpy(out, &half, sizeof half);
    return cria_f16_to_f32(half);
}

typedef struct {
    float min, max;
} cria_value_range;

static inline cria_value_range cria_range_of(const float *values, size_t len) {
    float min[CRIA_ENCODE_LANES], max[CRIA_ENCODE_LANES];
    memcpy(min, values, sizeof min);
    memcpy(max, values, sizeof max);
    for (size_t i = 0; i < len; i += CRIA_ENCODE_LANES)
        for (size_t lane = 0; lane < CRIA_ENCODE_LANES; lane++) {
            min[lane] = min[lane] < values[i + lane] ? min[lane] : values[i + lane];
            max[lane] = max[lane] > values[i + lane] ? max[lane] : values[i + lane];
        }
    cria_value_range range = {min[0], max[0]};
    for (size_t lane = 1; lane < CRIA_ENCODE_LANES; lane++) {
        range.min = range.min < min[lane] ? range.min : min[lane];
        range.max = range.max > max[lane] ? range.max : max[lane];
    }
    return range;
}

/* The first value of the largest magnitude, with its sign. */
static inline float cria_extreme_of(const float *values, size_t len) {
    cria_value_range range = cria_range_of(values, len);
    if (range.max != -range.min) return range.max > -range.min ? range.max : range.min;
    while (*values != range.max && *values != range.min) values++;
    return *values;
}
