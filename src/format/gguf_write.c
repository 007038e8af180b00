#include "format/gguf.h"

#include "base/span.h"

static void put(cria_buffer *out, const void *data, size_t size_bytes) {
    cria_buffer_append(out, (cria_str){data, size_bytes});
}

static void put_u32(cria_buffer *out, uint32_t value) {
    put(out, &value, sizeof value);
}

static void put_u64(cria_buffer *out, uint64_t value) {
    put(out, &value, sizeof value);
}

static void put_string(cria_buffer *out, cria_str text) {
    put_u64(out, text.len);
    cria_buffer_append(out, text);
}

static void put_entry(cria_buffer *out, const cria_meta_entry *entry) {
    put_string(out, cria_str_of(entry->key));
    if (entry->is_array) put_u32(out, CRIA_META_ARRAY);
    put_u32(out, entry->type);
    if (entry->is_array) put_u64(out, entry->len);
    if (entry->type == CRIA_META_STRING)
        for (size_t i = 0; i < entry->len; i++) put_string(out, ((const cria_str *)entry->data)[i]);
    else
        put(out, entry->data, entry->len * cria_meta_type_size(entry->type));
}

static void put_tensor(cria_buffer *out, const cria_tensor *tensor, size_t offset) {
    put_string(out, cria_str_of(tensor->name));
    put_u32(out, (uint32_t)tensor->rank);
    for (size_t i = 0; i < tensor->rank; i++) put_u64(out, tensor->shape[i]);
    put_u32(out, tensor->type);
    put_u64(out, offset);
}

/* False for keys that describe the layout of the files that were read, which the new file does not share. */
static bool carries_over(const cria_meta_entry *entry) {
    cria_str key = cria_str_of(entry->key);
    return !cria_str_starts_with(key, cria_str_of("split.")) && !cria_str_is(key, "general.alignment");
}

void cria_gguf_write_header(const cria_checkpoint *checkpoint, cria_buffer *out) {
    const cria_meta_entry *entries = checkpoint->metadata.entries.data;
    size_t n_entries = checkpoint->metadata.entries.len, n_keys = 0;
    for (size_t i = 0; i < n_entries; i++) n_keys += carries_over(&entries[i]);
    cria_buffer_append(out, cria_str_of(CRIA_GGUF_MAGIC));
    put_u32(out, CRIA_GGUF_VERSION);
    put_u64(out, checkpoint->tensors.len);
    put_u64(out, n_keys);
    for (size_t i = 0; i < n_entries; i++)
        if (carries_over(&entries[i])) put_entry(out, &entries[i]);
    for (size_t i = 0, offset = 0; i < checkpoint->tensors.len; i++) {
        put_tensor(out, checkpoint->tensors.data[i], offset);
        offset += cria_round_up(cria_tensor_bytes(checkpoint->tensors.data[i]), CRIA_GGUF_ALIGNMENT);
    }
    put(out, (char[CRIA_GGUF_ALIGNMENT]){0}, cria_round_up(out->len, CRIA_GGUF_ALIGNMENT) - out->len);
}
