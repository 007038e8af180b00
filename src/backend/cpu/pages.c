#include "backend/cpu/pages.h"

static size_t features_bytes(cria_type type, size_t n_features) {
    if (n_features == 0) return 0;
    if (type == CRIA_TYPE_I16)
        return CRIA_PAGE_LEN * (cria_n_pairs(n_features) * sizeof(cria_short_pair) + sizeof(float));
    size_t n_scales = cria_has_cache_blocks(type) ? cria_n_cache_blocks(n_features) : 0;
    return CRIA_PAGE_LEN * (cria_code_bytes(type, n_features) + n_scales * sizeof(uint16_t));
}

cria_layer_layout cria_cpu_page_add_layer(size_t page_bytes[CRIA_POOL_COUNT], cria_cache_layer layer,
                                          cria_type key_type, cria_type value_type) {
    cria_layer_layout layout = {.pool = cria_pool_for_window(layer.window),
                                .key_type = key_type,
                                .value_type = value_type,
                                .n_heads = layer.n_heads,
                                .d_key = layer.d_key,
                                .d_value = layer.d_value,
                                .window = layer.window,
                                .period = layer.period,
                                .is_latent = layer.is_latent,
                                .value_stride = cria_round_up(layer.d_value, 16),
                                .key_bytes = features_bytes(key_type, layer.d_key)};
    layout.head_bytes = layout.key_bytes + features_bytes(value_type, layout.value_stride);
    layout.offset = page_bytes[layout.pool];
    page_bytes[layout.pool] += layer.n_heads * layout.head_bytes;
    return layout;
}

/* ---- Copying positions ---- */

/* Some slots of the keys or values of one page, and their places in another. */
typedef struct {
    uint8_t *from, *to;
    size_t from_slot, to_slot, len;
} slot_copy;

static inline void copy_each(uint8_t *to, const uint8_t *from, size_t size_bytes, size_t stride_bytes, size_t count) {
    for (size_t at = 0; at < count * stride_bytes; at += stride_bytes) memcpy(to + at, from + at, size_bytes);
}

/* The usual sizes are spelt out, since a call of memcpy costs more than it would move. */
static void copy_strided(uint8_t *to, const uint8_t *from, size_t size_bytes, size_t stride_bytes, size_t count) {
    switch (size_bytes) {
    case 1: copy_each(to, from, 1, stride_bytes, count); break;
    case 2: copy_each(to, from, 2, stride_bytes, count); break;
    case 4: copy_each(to, from, 4, stride_bytes, count); break;
    case 8: copy_each(to, from, 8, stride_bytes, count); break;
    case 16: copy_each(to, from, 16, stride_bytes, count); break;
    default: copy_each(to, from, size_bytes, stride_bytes, count);
    }
}

/* For `n_rows` rows, from `offset` on, that have `item_bytes` for each position of the page. */
static void copy_in_rows(slot_copy copy, size_t offset, size_t item_bytes, size_t n_rows) {
    copy_strided(copy.to + offset + copy.to_slot * item_bytes, copy.from + offset + copy.from_slot * item_bytes,
                 copy.len * item_bytes, CRIA_PAGE_LEN * item_bytes, n_rows);
}

static void copy_short_steps(slot_copy copy, size_t n_features) {
    copy_in_rows(copy, CRIA_PAGE_LEN * cria_n_pairs(n_features) * sizeof(cria_short_pair), sizeof(float), 1);
}

static void copy_short_keys(slot_copy copy, size_t d_key) {
    size_t n_pairs = cria_n_pairs(d_key), size = sizeof(cria_short_pair);
    copy_strided(copy.to + (copy.to_slot / 16 * n_pairs * 16 + copy.to_slot % 16) * size,
                 copy.from + (copy.from_slot / 16 * n_pairs * 16 + copy.from_slot % 16) * size, copy.len * size,
                 16 * size, n_pairs);
    copy_short_steps(copy, d_key);
}

static void copy_short_values(slot_copy copy, size_t stride) {
    cria_short_pair *to = (cria_short_pair *)copy.to + copy.to_slot / 2 * 16;
    const cria_short_pair *from = (const cria_short_pair *)copy.from + copy.from_slot / 2 * 16;
    for (size_t at = 0; at < stride * CRIA_PAGE_LEN / 2; at += 16 * CRIA_PAGE_LEN / 2) {
        if (copy.len > 1) {
            memcpy(to + at, from + at, copy.len / 2 * 16 * sizeof *to);
            continue;
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++) to[at + i].codes[copy.to_slot % 2] = from[at + i].codes[copy.from_slot % 2];
    }
    copy_short_steps(copy, stride);
}

static void copy_keys(slot_copy copy, cria_type type, size_t d_key) {
    size_t code_bytes = cria_code_bytes(type, d_key);
    if (cria_has_cache_blocks(type)) {
        copy_in_rows(copy, 0, 1, code_bytes);
        copy_in_rows(copy, CRIA_PAGE_LEN * code_bytes, sizeof(uint16_t), cria_n_cache_blocks(d_key));
    } else {
        copy_in_rows(copy, 0, cria_code_bytes(type, 1), d_key);
    }
}

static void copy_values(slot_copy copy, cria_type type, size_t stride) {
    size_t code_bytes = cria_code_bytes(type, stride);
    copy_in_rows(copy, 0, code_bytes, 1);
    if (cria_has_cache_blocks(type))
        copy_in_rows(copy, CRIA_PAGE_LEN * code_bytes, cria_n_cache_blocks(stride) * sizeof(uint16_t), 1);
}

void cria_cache_copy_positions(const cria_cache_head *from, size_t from_position, const cria_cache_head *to,
                               size_t to_position, size_t len) {
    const cria_layer_layout *layout = from->layout;
    slot_copy copy = {cria_keys_at(from, from_position), cria_keys_at(to, to_position), from_position % CRIA_PAGE_LEN,
                      to_position % CRIA_PAGE_LEN, len};
    if (layout->key_type != CRIA_TYPE_I16)
        copy_keys(copy, layout->key_type, layout->d_key);
    else if (layout->d_key)
        copy_short_keys(copy, layout->d_key);
    copy.from += layout->key_bytes;
    copy.to += layout->key_bytes;
    if (layout->value_type != CRIA_TYPE_I16)
        copy_values(copy, layout->value_type, layout->value_stride);
    else
        copy_short_values(copy, layout->value_stride);
}
