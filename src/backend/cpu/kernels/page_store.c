#include "backend/cpu/kernels/page_store.h"

#include "backend/cpu/kernels/shorts.h"

/* Up to 32 features in the cache's type. */
typedef struct {
    union {
        float f32[CRIA_CACHE_BLOCK_LEN];
        uint16_t f16[CRIA_CACHE_BLOCK_LEN];
        int8_t q8[CRIA_CACHE_BLOCK_LEN];
    };
    uint16_t scale;
} encoded_block;

static void encode(cria_type type, const float *x, size_t len, encoded_block *out) {
    vec halves[2] = {vec_load_up_to(x, len), vec_zero()};
    if (len > VEC_LANES) halves[1] = vec_load_up_to(x + VEC_LANES, len - VEC_LANES);
    if (type == CRIA_TYPE_F32) {
        UNROLLED (i, 2) vec_store(out->f32 + i * VEC_LANES, halves[i]);
    } else if (type == CRIA_TYPE_F16) {
        UNROLLED (i, 2) vec_store_f16(out->f16 + i * VEC_LANES, halves[i]);
    } else {
        float largest = vec_largest(vec_max(vec_abs(halves[0]), vec_abs(halves[1])));
        bool has_nan = vmask_bits(ivec_or(vec_ne(halves[0], halves[0]), vec_ne(halves[1], halves[1])));
        out->scale = cria_f32_to_f16(has_nan ? NAN : largest / 127);
        UNROLLED (i, 2) {
            vec steps = vec_round(vec_div(halves[i], vec_splat(cria_f16_to_f32(out->scale))));
            steps = vec_min(vec_max(steps, vec_splat(-127)), vec_splat(127));
            ivec_store_i8(out->q8 + i * VEC_LANES, vec_to_int(steps));
        }
    }
}

static void store_key(const cria_layer_layout *layout, void *keys, size_t slot, const float *key) {
    uint16_t *scales = (uint16_t *)keys + layout->d_key * CRIA_PAGE_LEN / 2;
    for (size_t first = 0; first < layout->d_key; first += CRIA_CACHE_BLOCK_LEN) {
        size_t len = cria_min(CRIA_CACHE_BLOCK_LEN, layout->d_key - first), at = first * CRIA_PAGE_LEN + slot;
        encoded_block block;
        encode(layout->key_type, key + first, len, &block);
        if (layout->key_type == CRIA_TYPE_F32) {
            for (size_t i = 0; i < len; i++) ((float *)keys)[at + i * CRIA_PAGE_LEN] = block.f32[i];
        } else if (layout->key_type == CRIA_TYPE_F16) {
            for (size_t i = 0; i < len; i++) ((uint16_t *)keys)[at + i * CRIA_PAGE_LEN] = block.f16[i];
        } else {
            for (size_t i = 0; i < len; i++) ((int8_t *)keys)[at + i * CRIA_PAGE_LEN] = block.q8[i];
            scales[first / CRIA_CACHE_BLOCK_LEN * CRIA_PAGE_LEN + slot] = block.scale;
        }
    }
}

static void store_value(const cria_layer_layout *layout, uint8_t *values, size_t slot, const float *value) {
    cria_type type = layout->value_type;
    size_t stride = layout->value_stride, size = type == CRIA_TYPE_F32 ? 4 : type == CRIA_TYPE_F16 ? 2 : 1;
    uint16_t *scales = (uint16_t *)(values + CRIA_PAGE_LEN * stride) + slot * cria_n_cache_blocks(stride);
    for (size_t first = 0; first < layout->d_value; first += CRIA_CACHE_BLOCK_LEN) {
        encoded_block block;
        encode(type, value + first, layout->d_value - first, &block);
        memcpy(values + (slot * stride + first) * size, &block, cria_min(CRIA_CACHE_BLOCK_LEN, stride - first) * size);
        if (type == CRIA_TYPE_Q8_0) scales[first / CRIA_CACHE_BLOCK_LEN] = block.scale;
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
    size_t slot = position % CRIA_PAGE_LEN;
    if (layout->key_type == CRIA_TYPE_I16)
        store_short_key(layout->d_key, keys, slot, key);
    else
        store_key(layout, keys, slot, key);
    if (layout->value_type == CRIA_TYPE_I16)
        store_short_value(layout, values, slot, value);
    else
        store_value(layout, values, slot, value);
}

const cria_page_kernels CRIA_THIS_LEVEL(cria_page_kernels) = {store};
