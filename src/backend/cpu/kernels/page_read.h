/* page_read.h: a page of keys or values as a matrix that attention can multiply by. F32 and F16 are read where they
 * lie. BF16, Q8_0 and Q4_0 are expanded to floats first, which is exact. */
#pragma once

#include "backend/cpu/kernels/attend.h"

typedef struct {
    const uint8_t *data;
    size_t stride;
    bool is_f16;
    ptrdiff_t ahead_bytes; /* To the page that is read next. Prefetching it more than doubles the speed of one row. */
} page_matrix;

/* ---- Expanding ---- */

// clang-format off
LANEWISE(vec, load_bf16, (const uint8_t *memory), (reg_f32)((reg_u32)reg_load_u16(memory + 2 * r * REG_LANES) << 16))
/* The low halves of 16 bytes, or their high halves. */
LANEWISE(vec, load_nibbles, (const uint8_t *memory, bool is_high), __builtin_convertvector(
    (reg_i32)((reg_u32)reg_load_i8(memory + r * REG_LANES) << (is_high ? 24 : 28)) >> 28, reg_f32))
// clang-format on

static void expand_bf16(const uint8_t *page, size_t n_features, const uint8_t *next, float *out) {
    for (size_t at = 0; at < n_features * CRIA_PAGE_LEN; at += 2 * (size_t)VEC_LANES) {
        __builtin_prefetch(next + 2 * at, 0, 2);
        UNROLLED (v, 2) vec_store(out + at + v * VEC_LANES, load_bf16(page + 2 * (at + v * VEC_LANES)));
    }
}

SIMD_INLINE vec load_codes(const uint8_t *memory, bool is_q4, bool is_high) {
    return is_q4 ? load_nibbles(memory, is_high) : vec_load_i8((const int8_t *)memory);
}

SIMD_INLINE void expand_keys(uint8_t *keys, size_t d_key, bool is_q4, const uint8_t *next, float *out) {
    cria_type type = is_q4 ? CRIA_TYPE_Q4_0 : CRIA_TYPE_Q8_0;
    const uint16_t *scales = cria_block_scales(keys, type, d_key);
    for (size_t first = 0; first < d_key; first += CRIA_CACHE_BLOCK_LEN, scales += CRIA_PAGE_LEN) {
        vec scale[PAGE_VECS];
        UNROLLED (v, PAGE_VECS) scale[v] = vec_load_f16(scales + v * VEC_LANES);
        for (size_t i = 0, len = cria_min(CRIA_CACHE_BLOCK_LEN, d_key - first); i < len; i++, out += CRIA_PAGE_LEN) {
            size_t at = (is_q4 ? first / 2 + i % VEC_LANES : first + i) * CRIA_PAGE_LEN;
            __builtin_prefetch(next + at, 0, 2);
            UNROLLED (v, PAGE_VECS)
                vec_store(out + v * VEC_LANES,
                          vec_mul(load_codes(keys + at + v * VEC_LANES, is_q4, i >= VEC_LANES), scale[v]));
        }
    }
}

SIMD_INLINE void expand_values(uint8_t *values, size_t stride, bool is_q4, const uint8_t *next, float *out) {
    cria_type type = is_q4 ? CRIA_TYPE_Q4_0 : CRIA_TYPE_Q8_0;
    const uint16_t *halves = cria_block_scales(values, type, stride);
    float *scales = out + CRIA_PAGE_LEN * stride;
    for (size_t i = 0; i < CRIA_PAGE_LEN * cria_n_cache_blocks(stride); i += VEC_LANES)
        vec_store(scales + i, vec_load_f16(halves + i));
    for (size_t slot = 0; slot < CRIA_PAGE_LEN; slot++, out += stride)
        for (size_t first = 0; first < stride; first += CRIA_CACHE_BLOCK_LEN) {
            size_t at = slot * cria_code_bytes(type, stride) + (is_q4 ? first / 2 : first);
            __builtin_prefetch(next + at, 0, 2);
            vec scale = vec_splat(*scales++);
            vec_store(out + first, vec_mul(load_codes(values + at, is_q4, false), scale));
            if (first + VEC_LANES >= stride) continue;
            vec_store(out + first + VEC_LANES,
                      vec_mul(load_codes(values + at + (is_q4 ? 0 : VEC_LANES), is_q4, true), scale));
        }
}

static page_matrix read_keys(const cria_query_block *block, uint8_t *keys, const uint8_t *next) {
    const cria_layer_layout *layout = block->head.layout;
    switch (layout->key_type) {
    case CRIA_TYPE_BF16: expand_bf16(keys, layout->d_key, next, block->expanded); break;
    case CRIA_TYPE_Q8_0: expand_keys(keys, layout->d_key, false, next, block->expanded); break;
    case CRIA_TYPE_Q4_0: expand_keys(keys, layout->d_key, true, next, block->expanded); break;
    default: return (page_matrix){keys, CRIA_PAGE_LEN, layout->key_type == CRIA_TYPE_F16, next - keys};
    }
    return (page_matrix){.data = (const uint8_t *)block->expanded, .stride = CRIA_PAGE_LEN};
}

static page_matrix read_values(const cria_query_block *block, uint8_t *values, const uint8_t *next) {
    const cria_layer_layout *layout = block->head.layout;
    size_t stride = layout->value_stride;
    switch (layout->value_type) {
    case CRIA_TYPE_BF16: expand_bf16(values, stride, next, block->expanded); break;
    case CRIA_TYPE_Q8_0: expand_values(values, stride, false, next, block->expanded); break;
    case CRIA_TYPE_Q4_0: expand_values(values, stride, true, next, block->expanded); break;
    default: return (page_matrix){values, stride, layout->value_type == CRIA_TYPE_F16, next - values};
    }
    return (page_matrix){.data = (const uint8_t *)block->expanded, .stride = stride};
}

/* ---- Turning values into the layout of keys, so that a latent need be stored only once. Every level can shuffle 16
 * bytes, and the many heads that then read the page cost far more. ---- */

typedef float four_floats __attribute__((vector_size(16)));
typedef int16_t eight_shorts __attribute__((vector_size(16)));

/* Gives four features' rows their numbers for four positions. */
SIMD_INLINE void turn_square(four_floats a, four_floats b, four_floats c, four_floats d, float *out) {
    const four_floats ab[] = {__builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(a, b, 2, 6, 3, 7)};
    const four_floats cd[] = {__builtin_shufflevector(c, d, 0, 4, 1, 5), __builtin_shufflevector(c, d, 2, 6, 3, 7)};
    UNROLLED (i, 2) {
        four_floats even = __builtin_shufflevector(ab[i], cd[i], 0, 1, 4, 5);
        four_floats odd = __builtin_shufflevector(ab[i], cd[i], 2, 3, 6, 7);
        memcpy(out + 2 * i * CRIA_PAGE_LEN, &even, sizeof even);
        memcpy(out + (2 * i + 1) * CRIA_PAGE_LEN, &odd, sizeof odd);
    }
}

static page_matrix turn_floats(page_matrix values, float *out) {
    for (size_t first = 0; first < values.stride; first += VEC_LANES)
        for (size_t slot = 0; slot < CRIA_PAGE_LEN; slot += 4) {
            four_floats rows[4][VEC_LANES / 4];
            UNROLLED (i, 4) {
                size_t at = (slot + i) * values.stride + first;
                vec_store((float *)rows[i], values.is_f16 ? vec_load_f16((const uint16_t *)values.data + at)
                                                          : vec_load((const float *)values.data + at));
            }
            UNROLLED (j, VEC_LANES / 4)
                turn_square(rows[0][j], rows[1][j], rows[2][j], rows[3][j],
                            out + (first + 4 * j) * CRIA_PAGE_LEN + slot);
        }
    return (page_matrix){.data = (const uint8_t *)out, .stride = CRIA_PAGE_LEN};
}

/* Pairs of positions become pairs of features, four positions by four features at a time. */
static void turn_shorts(const cria_short_pair *values, size_t stride, const uint8_t *next, cria_short_pair *out) {
    for (size_t first = 0; first < stride; first += VEC_LANES)
        for (size_t slot = 0; slot < CRIA_PAGE_LEN; slot += 4, values += 2 * (size_t)VEC_LANES, next += 128) {
            cria_short_pair *to = out + (slot / VEC_LANES * stride + first) / 2 * VEC_LANES + slot % VEC_LANES;
            UNROLLED (line, 2) __builtin_prefetch(next + 64 * line, 0, 2);
            UNROLLED (j, VEC_LANES / 4) {
                eight_shorts a, b;
                memcpy(&a, values + 4 * j, sizeof a);
                memcpy(&b, values + VEC_LANES + 4 * j, sizeof b);
                a = __builtin_shufflevector(a, a, 0, 2, 1, 3, 4, 6, 5, 7);
                b = __builtin_shufflevector(b, b, 0, 2, 1, 3, 4, 6, 5, 7);
                four_floats low = __builtin_shufflevector((four_floats)a, (four_floats)b, 0, 1, 4, 5);
                four_floats high = __builtin_shufflevector((four_floats)a, (four_floats)b, 2, 3, 6, 7);
                memcpy(to + 2 * j * VEC_LANES, &low, sizeof low);
                memcpy(to + (2 * j + 1) * VEC_LANES, &high, sizeof high);
            }
        }
}
