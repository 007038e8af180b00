#include "format/stored.h"

#include "base/span.h"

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

static const char *diagnose(cria_mapping file) {
    if (file.size_bytes == 0) return "it is empty; download it again";
    cria_str content = {(const char *)file.data, file.size_bytes};
    for (size_t i = 0; i < CRIA_COUNT(lookalikes); i++) {
        cria_str rest = cria_str_slice(content, cria_min(lookalikes[i].offset, content.len), content.len);
        if (cria_str_starts_with(rest, lookalikes[i].signature)) return lookalikes[i].diagnosis;
    }
    return "a model is a .gguf file or a Hugging Face folder with safetensors files";
}

cria_status cria_fail_wrong_format(cria_mapping file, const char *expected, cria_error *err) {
    return cria_fail(err, CRIA_ERR_CORRUPT, "not a %s file: %s", expected, diagnose(file));
}

cria_status cria_fail_cut_short(cria_mapping file, size_t needed_bytes, cria_error *err) {
    return cria_fail(err, CRIA_ERR_CORRUPT, "cut short: it has %zu bytes but needs at least %zu; download it again",
                     file.size_bytes, needed_bytes);
}
