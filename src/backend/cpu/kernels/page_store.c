#include "backend/cpu/kernels/page_store.h"

#include "backend/cpu/kernels/shorts.h"

/* Up to 32 features in the cache's type. */
typedef struct {
    union {
        float f32[CRIA_CACHE_BLOCK_LEN];
        uint16_t halves[CRIA_CACHE_BLOCK_LEN];
        int8_t bytes[CRIA_CACHE_BLOCK_LEN];
    };
    uint16_t scale;
} encoded_block;

/* Q4_0 has one more code below zero than above, and gives it to the number that is furthest out. */
static float choose_scale(cria_type type, const vec x[2]) {
    if (vmask_bits(ivec_or(vec_ne(x[0], x[0]), vec_ne(x[1], x[1])))) return NAN;
    float largest = vec_largest(vec_max(vec_abs(x[0]), vec_abs(x[1])));
    if (type == CRIA_TYPE_Q8_0) return largest / 127;
    return vec_largest(vec_max(vec_neg(x[0]), vec_neg(x[1]))) == largest ? largest / 8 : largest / -8;
}

static void quantise(cria_type type, const vec x[2], encoded_block *out) {
    bool is_q8 = type == CRIA_TYPE_Q8_0;
    out->scale = cria_f32_to_f16(choose_scale(type, x));
    ivec codes[2];
    UNROLLED (i, 2) {
        vec steps = vec_round(vec_div(x[i], vec_splat(cria_f16_to_f32(out->scale))));
        codes[i] = vec_to_int(vec_min(vec_max(steps, vec_splat(is_q8 ? -127 : -8)), vec_splat(is_q8 ? 127 : 7)));
    }
    if (!is_q8) codes[0] = ivec_or(ivec_and(codes[0], ivec_splat(15)), ivec_shift_left(codes[1], 4));
    UNROLLED (i, 2) ivec_store_i8(out->bytes + i * VEC_LANES, codes[i]);
}

static void encode(cria_type type, const float *x, size_t len, encoded_block *out) {
    vec halves[2] = {vec_load_up_to(x, len), vec_zero()};
    if (len > VEC_LANES) halves[1] = vec_load_up_to(x + VEC_LANES, len - VEC_LANES);
    if (type == CRIA_TYPE_F32) {
        UNROLLED (i, 2) vec_store(out->f32 + i * VEC_LANES, halves[i]);
    } else if (type == CRIA_TYPE_F16) {
        UNROLLED (i, 2) vec_store_f16(out->halves + i * VEC_LANES, halves[i]);
    } else if (type == CRIA_TYPE_BF16) {
        for (size_t i = 0; i < CRIA_CACHE_BLOCK_LEN; i++) out->halves[i] = i < len ? cria_f32_to_bf16(x[i]) : 0;
    } else {
        quantise(type, halves, out);
    }
}

static void store_key(const cria_layer_layout *layout, void *keys, size_t slot, const float *key) {
    cria_type type = layout->key_type;
    uint16_t *scales = cria_block_scales(keys, type, layout->d_key);
    for (size_t first = 0; first < layout->d_key; first += CRIA_CACHE_BLOCK_LEN) {
        size_t len = cria_min(CRIA_CACHE_BLOCK_LEN, layout->d_key - first), at = first * CRIA_PAGE_LEN + slot;
        encoded_block block;
        encode(type, key + first, len, &block);
        if (type == CRIA_TYPE_F32) {
            for (size_t i = 0; i < len; i++) ((float *)keys)[at + i * CRIA_PAGE_LEN] = block.f32[i];
        } else if (!cria_has_cache_blocks(type)) {
            for (size_t i = 0; i < len; i++) ((uint16_t *)keys)[at + i * CRIA_PAGE_LEN] = block.halves[i];
        } else {
            int8_t *column = (int8_t *)keys + cria_code_bytes(type, first) * CRIA_PAGE_LEN + slot;
            for (size_t i = 0, end = cria_code_bytes(type, len); i < end; i++)
                column[i * CRIA_PAGE_LEN] = block.bytes[i];
            scales[first / CRIA_CACHE_BLOCK_LEN * CRIA_PAGE_LEN + slot] = block.scale;
        }
    }
}

static void store_value(const cria_layer_layout *layout, uint8_t *values, size_t slot, const float *value) {
    cria_type type = layout->value_type;
    size_t stride = layout->value_stride;
    uint16_t *scales = cria_block_scales(values, type, stride) + slot * cria_n_cache_blocks(stride);
    uint8_t *row = values + slot * cria_code_bytes(type, stride);
    for (size_t first = 0; first < layout->d_value; first += CRIA_CACHE_BLOCK_LEN) {
        encoded_block block;
        encode(type, value + first, layout->d_value - first, &block);
        memcpy(row + cria_code_bytes(type, first), &block,
               cria_code_bytes(type, cria_min(CRIA_CACHE_BLOCK_LEN, stride - first)));
        if (cria_has_cache_blocks(type)) scales[first / CRIA_CACHE_BLOCK_LEN] = block.scale;
    }
}

static void store_short_key(size_t d_key, uint8_t *keys, size_t slot, const float *key) {
    size_t n_pairs = cria_n_pairs(d_key);
    float step = step_for_dot(key, d_key);
    cria_short_pair *column = (cria_short_pair *)keys + slot / VEC_LANES * n_pairs * VEC_LANES + slot % VEC_LANES;
    for (size_t first = 0; first < d_key; first += VEC_LANES) {
        cria_short_pair pairs[VEC_LANES / 2];
        store_codes(pairs, vec_load_up_to(key + first, d_key - first), step);
        for (size_t i = 0; i < VEC_LANES / 2; i++) column[(first / 2 + i) * VEC_LANES] = pairs[i];
    }
    cria_short_steps(keys, d_key)[slot] = step;
}

static void store_short_value(const cria_layer_layout *layout, uint8_t *values, size_t slot, const float *value) {
    float step = step_for_largest(value, layout->d_value, LARGEST_VALUE_CODE);
    float as_key = layout->is_latent ? step_for_dot(value, layout->d_value) : 0;
    if (as_key > step) step = as_key;
    for (size_t first = 0; first < layout->d_value; first += VEC_LANES) {
        int16_t codes[VEC_LANES];
        store_codes(codes, vec_load_up_to(value + first, layout->d_value - first), step);
        cria_short_pair *row = (cria_short_pair *)values + first * CRIA_PAGE_LEN / 2 + slot / 2 * VEC_LANES;
        for (size_t i = 0; i < VEC_LANES; i++) row[i].codes[slot % 2] = codes[i];
    }
    cria_short_steps(values, layout->value_stride)[slot] = step;
}

static void store(const cria_cache_head *head, size_t position, const float *key, const float *value) {
    const cria_layer_layout *layout = head->layout;
    uint8_t *keys = cria_keys_at(head, position), *values = cria_values_at(head, position);
    if ((position + 1) % layout->period) return;
    size_t slot = position % CRIA_PAGE_LEN / layout->period;
    if (layout->d_key && layout->key_type == CRIA_TYPE_I16)
        store_short_key(layout->d_key, keys, slot, key);
    else
        store_key(layout, keys, slot, key);
    if (layout->d_value && layout->value_type == CRIA_TYPE_I16)
        store_short_value(layout, values, slot, value);
    else
        store_value(layout, values, slot, value);
}

const cria_page_kernels CRIA_THIS_LEVEL(cria_page_kernels) = {store};
