#include "model/import/layers.h"

/* 0 if the name is unknown. */
static uint8_t kind_named(cria_str name) {
    static const struct {
        uint8_t kind;
        const char *names[3]; /* Today's, an older one, and Nemotron's letter. */
    } kinds[] = {
        {CRIA_LAYER_FULL, {"full_attention", "attention", "*"}},
        {CRIA_LAYER_SLIDING, {"sliding_attention"}},
        {CRIA_LAYER_RECURRENT, {"linear_attention", "mamba", "M"}},
        {CRIA_LAYER_CONV, {"conv"}},
        {CRIA_LAYER_MLP, {"mlp", "-"}},
        {CRIA_LAYER_EXPERTS, {"moe", "E"}},
    };
    for (size_t i = 0; i < CRIA_COUNT(kinds); i++)
        for (size_t j = 0; j < CRIA_COUNT(kinds[i].names) && kinds[i].names[j]; j++)
            if (cria_str_is(name, kinds[i].names[j])) return kinds[i].kind;
    return 0;
}

cria_layers cria_config_layers(cria_importer *im, const char *key, unsigned allowed) {
    const json_t *list = cria_config_find(im, key);
    cria_str letters = cria_json_str(list);
    size_t len = json_is_string(list) ? letters.len : json_array_size(list);
    if (len == 0) cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json lacks %s", key);
    if (len > CRIA_MAX_LAYERS)
        cria_import_fail(im, CRIA_ERR_LIMIT, "config.json gives %zu layers; the limit is %d", len, CRIA_MAX_LAYERS);
    if (im->n_blocks && len != im->n_blocks)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: %s must list %zu layers", key, im->n_blocks);

    cria_layers layers = {.len = cria_import_failed(im) ? 0 : len};
    for (size_t i = 0; i < layers.len; i++) {
        cria_str name = letters.len ? cria_str_slice(letters, i, i + 1) : cria_json_str(json_array_get(list, i));
        layers.kinds[i] = kind_named(name);
        if (!(layers.kinds[i] & allowed))
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: %s has \"%.*s\", which cria's %s lacks", key,
                             CRIA_STR_ARG(name), im->architecture->name);
    }
    return layers;
}

bool cria_has_layer(const cria_layers *layers, unsigned kinds) {
    for (size_t i = 0; i < layers->len; i++)
        if (layers->kinds[i] & kinds) return true;
    return false;
}

void cria_set_for_layers(cria_importer *im, const char *key, const cria_layers *layers, unsigned kinds, size_t value) {
    uint32_t values[CRIA_MAX_LAYERS] = {0};
    for (size_t i = 0; i < layers->len; i++)
        if (layers->kinds[i] & kinds) values[i] = (uint32_t)value;
    cria_set_array(im, key, CRIA_META_U32, values, im->n_blocks);
}
