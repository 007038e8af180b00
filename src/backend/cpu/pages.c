#include "backend/cpu/pages.h"

static size_t features_bytes(cria_type type, size_t n_features) {
    if (type == CRIA_TYPE_I16)
        return CRIA_PAGE_LEN * (cria_n_pairs(n_features) * sizeof(cria_short_pair) + sizeof(float));
    if (type != CRIA_TYPE_Q8_0) return CRIA_PAGE_LEN * cria_type_bytes(type, n_features);
    return CRIA_PAGE_LEN * (n_features + cria_n_cache_blocks(n_features) * sizeof(uint16_t));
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
                                .value_stride = cria_round_up(layer.d_value, 16),
                                .key_bytes = features_bytes(key_type, layer.d_key)};
    layout.head_bytes = layout.key_bytes + features_bytes(value_type, layout.value_stride);
    layout.offset = page_bytes[layout.pool];
    page_bytes[layout.pool] += layer.n_heads * layout.head_bytes;
    return layout;
}
