/* Writing GGUF's keys, under the architecture's name. */
#include "model/import/importer.h"

static void set(cria_importer *im, const char *key, cria_meta_entry entry) {
    cria_name full_key = cria_name_of("%s.%s", im->architecture->name, key);
    entry.key = full_key.text;
    cria_metadata_set(&im->out->metadata, entry);
}

void cria_import_as(cria_importer *im, const char *gguf_name) {
    cria_architecture *renamed = cria_import_alloc(im, 1, sizeof *renamed);
    if (!renamed) return;
    *renamed = *im->architecture;
    renamed->name = gguf_name;
    im->architecture = renamed;
    cria_metadata_set_string(&im->out->metadata, "general.architecture", cria_str_of(gguf_name));
}

void cria_set_count(cria_importer *im, const char *key, size_t value) {
    if (value > CRIA_MAX_COUNT)
        cria_import_fail(im, CRIA_ERR_LIMIT, "config.json gives %s as %zu; the limit is %d", key, value,
                         CRIA_MAX_COUNT);
    set(im, key, (cria_meta_entry){.type = CRIA_META_U32, .len = 1, .data = &(uint32_t){(uint32_t)value}});
}

void cria_set_real(cria_importer *im, const char *key, double value) {
    set(im, key, (cria_meta_entry){.type = CRIA_META_F32, .len = 1, .data = &(float){(float)value}});
}

void cria_set_flag(cria_importer *im, const char *key, bool value) {
    set(im, key, (cria_meta_entry){.type = CRIA_META_BOOL, .len = 1, .data = &(uint8_t){value}});
}

void cria_set_word(cria_importer *im, const char *key, const char *value) {
    cria_str word = cria_str_of(value);
    set(im, key, (cria_meta_entry){.type = CRIA_META_STRING, .len = 1, .data = &word});
}

void cria_set_array(cria_importer *im, const char *key, cria_meta_type type, const void *data, size_t len) {
    set(im, key, (cria_meta_entry){.type = type, .is_array = true, .len = len, .data = data});
}

void cria_set_block_count(cria_importer *im, size_t n_blocks) {
    if (n_blocks > CRIA_MAX_LAYERS)
        cria_import_fail(im, CRIA_ERR_LIMIT, "config.json gives %zu layers; the limit is %d", n_blocks,
                         CRIA_MAX_LAYERS);
    im->n_blocks = cria_min(n_blocks, CRIA_MAX_LAYERS);
    cria_set_count(im, "block_count", im->n_blocks);
}
