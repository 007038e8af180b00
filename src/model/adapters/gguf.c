/* An adapter as llama.cpp's converter writes it: NAME.lora_a and NAME.lora_b for the model's tensor NAME. */
#include "model/adapters/changes.h"

#include "base/name.h"
#include "base/span.h"

static const cria_str A_SUFFIX = CRIA_STR(".lora_a"), B_SUFFIX = CRIA_STR(".lora_b");

static cria_status check_kind(const cria_adapters *adapters, const cria_metadata *metadata, cria_error *err) {
    cria_str type = CRIA_STR("model"), kind = CRIA_STR(""), architecture = CRIA_STR(""), models = CRIA_STR("");
    CRIA_TRY(cria_metadata_string(metadata, "general.type", &type, err));
    CRIA_TRY(cria_metadata_string(metadata, "adapter.type", &kind, err));
    CRIA_TRY(cria_metadata_string(metadata, "general.architecture", &architecture, err));
    CRIA_TRY(cria_metadata_string(&adapters->base.checkpoint->metadata, "general.architecture", &models, err));
    if (!cria_str_is(type, "adapter"))
        return cria_fail(err, CRIA_ERR_INVALID, "its general.type is \"%.*s\", so it is no adapter",
                         CRIA_STR_ARG(type));
    if (!cria_str_is(kind, "lora"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "its adapter.type is \"%.*s\"; cria supports only lora",
                         CRIA_STR_ARG(kind));
    if (!cria_str_equal(architecture, models))
        return cria_fail(err, CRIA_ERR_INVALID, "it was made for another model: a %.*s, and this is a %.*s",
                         CRIA_STR_ARG(architecture), CRIA_STR_ARG(models));
    const cria_meta_entry *invocation = cria_metadata_find(metadata, "adapter.alora.invocation_tokens");
    if (invocation && invocation->len)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria does not support adapter.alora.invocation_tokens");
    return CRIA_OK;
}

/* A tensor of one slice serves them all. */
static void read_slices(const cria_tensor *tensor, size_t n_slices, float *out) {
    for (size_t row = 0; row < n_slices * tensor->shape[1]; row++)
        cria_tensor_decode(tensor, row % cria_tensor_n_rows(tensor), 0, tensor->shape[0], out + row * tensor->shape[0]);
}

static void read_transposed(const cria_tensor *tensor, float *out) {
    float row[CRIA_MAX_ADAPTER_RANK];
    for (size_t i = 0; i < tensor->shape[1]; i++) {
        cria_tensor_decode(tensor, i, 0, tensor->shape[0], row);
        for (size_t k = 0; k < tensor->shape[0]; k++) out[k * tensor->shape[1] + i] = row[k];
    }
}

static cria_status fill_pair(cria_adapters *adapters, cria_low_rank *pair, const cria_tensor *a, const cria_tensor *b,
                             cria_error *err) {
    CRIA_TRY(cria_low_rank_init(pair, adapters, err));
    if (pair->is_table)
        read_transposed(a, pair->down);
    else
        read_slices(a, pair->n_slices, pair->down);
    read_slices(b, pair->n_slices, pair->up);
    CRIA_TRY(cria_tensor_check(a, err));
    CRIA_TRY(cria_tensor_check(b, err));
    return cria_add_low_rank(adapters, pair, err);
}

static bool has_slices(const cria_tensor *tensor, size_t n_slices) {
    return (tensor->shape[2] == 1 || tensor->shape[2] == n_slices) && tensor->shape[3] == 1;
}

static cria_status read_pair(cria_adapters *adapters, const char *name, const cria_tensor *a, const cria_tensor *b,
                             float alpha, cria_error *err) {
    bool is_table = strstr(name, CRIA_TOKENS_NAME) != NULL; /* Its A has a row for each token. */
    cria_low_rank pair = {name,
                          is_table,
                          .n_inputs = a->shape[is_table],
                          .n_outputs = b->shape[1],
                          .n_slices = cria_max(a->shape[2], b->shape[2]),
                          .rank = b->shape[0],
                          .factor = alpha != 0 ? alpha / (float)b->shape[0] : 1};
    if (a->shape[!is_table] != pair.rank || !has_slices(a, pair.n_slices) || !has_slices(b, pair.n_slices))
        return cria_fail(err, CRIA_ERR_CORRUPT, "the two halves of its %.100s do not fit each other", name);
    cria_status status = fill_pair(adapters, &pair, a, b, err);
    cria_low_rank_deinit(&pair);
    return status;
}

static cria_status read_tensor(cria_adapters *adapters, const cria_checkpoint *file, const cria_tensor *tensor,
                               float alpha, cria_error *err) {
    cria_str name = cria_str_of(tensor->name);
    /* mergekit keeps the norms of the model that it takes an adapter from. */
    if (cria_str_ends_with(name, cria_str_of("_norm.weight")))
        return cria_add_replacement(adapters, tensor->name, tensor, err);
    bool is_a = cria_str_ends_with(name, A_SUFFIX);
    if (!is_a && !cria_str_ends_with(name, B_SUFFIX))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "its tensor %.100s is neither a lora_a nor a lora_b", tensor->name);
    cria_name base = cria_name_of("%.*s", (int)(name.len - A_SUFFIX.len), name.data);
    cria_name other_name = cria_name_of("%s%s", base.text, (is_a ? B_SUFFIX : A_SUFFIX).data);
    const cria_tensor *other = cria_checkpoint_find(file, other_name.text);
    if (!other) return cria_fail(err, CRIA_ERR_CORRUPT, "its tensor %s is missing", other_name.text);
    return is_a ? read_pair(adapters, base.text, tensor, other, alpha, err) : CRIA_OK;
}

cria_status cria_read_gguf_adapter(cria_adapters *adapters, const char *path, cria_error *err) {
    cria_checkpoint *file = cria_adapters_add_file(adapters);
    if (!file) return cria_no_memory(err);
    CRIA_TRY(cria_checkpoint_open_gguf(file, path, err));
    CRIA_TRY(check_kind(adapters, &file->metadata, err));
    float alpha = 0;
    CRIA_TRY(cria_metadata_f32(&file->metadata, "adapter.lora.alpha", &alpha, err));
    for (size_t i = 0; i < file->tensors.len; i++)
        CRIA_TRY(read_tensor(adapters, file, file->tensors.data[i], alpha, err));
    return CRIA_OK;
}
