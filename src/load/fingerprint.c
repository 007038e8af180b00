#include "load/fingerprint.h"

#include "base/span.h"

#include <xxhash.h>

/* Needs no check: if the file has changed, no weights will be taken from it. */
static uint64_t hash_file(uint64_t hash, cria_pinned_file *file) {
    uint8_t piece[32 << 10];
    for (size_t at = 0, end = cria_pinned_whole(file).size_bytes; at < end; at += sizeof piece) {
        cria_file_span span = {file, at, cria_min(sizeof piece, end - at)};
        cria_pinned_read(span, piece);
        hash = XXH3_64bits_withSeed(piece, span.size_bytes, hash);
    }
    return hash;
}

uint64_t cria_hash_value(uint64_t hash, const cria_meta_entry *entry) {
    if (entry->type != CRIA_META_STRING)
        return XXH3_64bits_withSeed(entry->data, entry->len * cria_meta_type_size(entry->type), hash);
    const cria_str *texts = entry->data;
    for (size_t i = 0; i < entry->len; i++) hash = XXH3_64bits_withSeed(texts[i].data, texts[i].len, hash);
    return hash;
}

static uint64_t hash_entry(uint64_t hash, const cria_meta_entry *entry) {
    return cria_hash_value(XXH3_64bits_withSeed(entry->key, strlen(entry->key), hash), entry);
}

uint64_t cria_source_hash(const cria_source *source) {
    uint64_t hash = 0;
    for (size_t i = 0; i < source->stored.files.len; i++) hash = hash_file(hash, source->stored.files.data[i]);
    /* A folder's settings lie in other files. Its name is only that of the place. */
    const cria_metadata *settings = &source->translated.metadata;
    for (size_t i = 0; i < settings->entries.len; i++)
        if (strcmp(settings->entries.data[i].key, "general.name") != 0)
            hash = hash_entry(hash, &settings->entries.data[i]);
    for (size_t i = 0; i < source->checkpoint->tensors.len; i++)
        hash = XXH3_64bits_withSeed(&source->checkpoint->tensors.data[i]->type, sizeof(cria_type), hash);
    return hash;
}

uint64_t cria_source_fingerprint(const cria_source *source) {
    uint64_t hash = 0;
    for (size_t i = 0; i < source->stored.tensors.len; i++) {
        const cria_tensor *tensor = source->stored.tensors.data[i];
        hash = XXH3_64bits_withSeed(tensor->name, strlen(tensor->name), hash);
        if (cria_tensor_bytes(tensor) == 0) continue;
        uint8_t piece[CRIA_TENSOR_PIECE * sizeof(double)];
        size_t len = cria_min(tensor->shape[0], CRIA_TENSOR_PIECE);
        cria_tensor_read(tensor, cria_tensor_n_rows(tensor) / 2, 0, len, piece);
        hash = XXH3_64bits_withSeed(piece, cria_type_bytes(tensor->type, len), hash);
    }
    /* A sum, so that their order does not matter. */
    for (size_t i = 0; i < source->overrides.entries.len; i++)
        if (*cria_source_setting_of(source, source->overrides.entries.data[i].key))
            hash += hash_entry(0, &source->overrides.entries.data[i]);
    return hash;
}
