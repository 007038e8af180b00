#include "format/stored.h"

#include "base/span.h"

static cria_status read_ahead(cria_header *header, size_t end, cria_error *err) {
    enum { AHEAD_BYTES = 256 << 10 };
    end = cria_min(end + cria_max(AHEAD_BYTES, end / 8), header->file_bytes);
    uint8_t *data = cria_realloc(header->data, end, 1);
    if (!data) return cria_no_memory(err);
    cria_pinned_read((cria_file_span){header->file, header->len, end - header->len}, data + header->len);
    header->data = data;
    header->len = end;
    return CRIA_OK;
}

cria_status cria_header_open(cria_header *header, cria_checkpoint *checkpoint, const char *path, cria_error *err) {
    *header = (cria_header){0};
    CRIA_TRY(cria_checkpoint_pin(checkpoint, path, &header->file, err));
    header->file_bytes = cria_pinned_whole(header->file).size_bytes;
    return read_ahead(header, 0, err);
}

cria_status cria_header_read_to(cria_header *header, size_t end, cria_error *err) {
    if (end > header->file_bytes) return cria_fail_cut_short(header, end, err);
    return end > header->len ? read_ahead(header, end, err) : CRIA_OK;
}

cria_status cria_header_close(cria_header *header, const char *path, cria_status parsed, cria_error *err) {
    cria_free(header->data);
    CRIA_TRY(cria_pinned_check(cria_pinned_whole(header->file), err));
    if (parsed != CRIA_OK) cria_error_prefix(err, "%s", path);
    return parsed;
}

/* ---- Refusals ---- */

/* What people pass by mistake. */
static const struct {
    size_t offset;
    cria_str signature;
    const char *diagnosis;
} lookalikes[] = {
    {0, CRIA_STR("GGUF"), "it is a GGUF file; pass the file itself"},
    {0, CRIA_STR("version https://git-lfs"), "it is a Git LFS pointer; run `git lfs pull` to get the real file"},
    {0, CRIA_STR("<"), "it looks like a web page; download the file itself"},
    {0, CRIA_STR("PK\x03\x04"), "it is a ZIP archive or a PyTorch file; use the model's GGUF or safetensors release"},
    {0, CRIA_STR("tjgg"), "it is in the retired GGML format; use the model's GGUF release"},
    {8, CRIA_STR("{\""), "it is a safetensors file; pass the folder that holds it and config.json"},
    {0, CRIA_STR("{"), "it looks like JSON; pass the model's folder"},
};

static const char *diagnose(const cria_header *header) {
    if (header->file_bytes == 0) return "it is empty; download it again";
    cria_str content = {(const char *)header->data, header->len};
    for (size_t i = 0; i < CRIA_COUNT(lookalikes); i++) {
        cria_str rest = cria_str_slice(content, cria_min(lookalikes[i].offset, content.len), content.len);
        if (cria_str_starts_with(rest, lookalikes[i].signature)) return lookalikes[i].diagnosis;
    }
    return "a model is a .gguf file or a Hugging Face folder with safetensors files";
}

cria_status cria_fail_wrong_format(const cria_header *header, const char *expected, cria_error *err) {
    return cria_fail(err, CRIA_ERR_CORRUPT, "not a %s file: %s", expected, diagnose(header));
}

cria_status cria_fail_cut_short(const cria_header *header, size_t needed_bytes, cria_error *err) {
    return cria_fail(err, CRIA_ERR_CORRUPT, "cut short: it has %zu bytes but needs at least %zu; download it again",
                     header->file_bytes, needed_bytes);
}
