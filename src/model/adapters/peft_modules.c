#include "model/adapters/peft_modules.h"

#include "base/name.h"
#include "base/span.h"
#include "model/adapters/peft_config.h"
#include "model/adapters/stand_in.h"

/* PEFT puts a layer inside a wrapper, under this name. */
#define INNER ".base_layer"

static bool remove_suffix(cria_str *text, const char *suffix) {
    bool is_there = cria_str_ends_with(*text, cria_str_of(suffix));
    if (is_there) text->len -= strlen(suffix);
    return is_there;
}

/* ---- Sorting the tensors by their names ---- */

static const struct {
    const char *suffix;
    size_t field;
    bool is_table;
} PARTS[] = {
    {".lora_A.weight", offsetof(cria_peft_module, a), false},
    {".lora_B.weight", offsetof(cria_peft_module, b), false},
    {".lora_embedding_A", offsetof(cria_peft_module, a), true},
    {".lora_embedding_B", offsetof(cria_peft_module, b), true},
    {".lora_B.bias", offsetof(cria_peft_module, biases), false},
    {".lora_magnitude_vector", offsetof(cria_peft_module, magnitudes), false},
    {".lora_magnitude_vector.weight", offsetof(cria_peft_module, magnitudes), false},
};

/* NULL when memory runs out. */
static cria_peft_module *find_or_add_module(cria_peft_modules *sorted, cria_str name) {
    uint32_t index = cria_map_get(&sorted->index, name);
    if (index != CRIA_MAP_ABSENT) return &sorted->modules.data[index];
    const char *copy = cria_arena_strdup(&sorted->changed->arena, name);
    bool is_added = copy && cria_map_put(&sorted->index, cria_str_of(copy), (uint32_t)sorted->modules.len) &&
                    cria_array_push(&sorted->modules, (cria_peft_module){.name = copy});
    return is_added ? &sorted->modules.data[sorted->modules.len - 1] : NULL;
}

static cria_status add_whole_tensor(cria_peft_modules *sorted, cria_str name, cria_tensor tensor, cria_error *err) {
    bool is_weight = remove_suffix(&name, ".weight");
    const char *suffix = is_weight ? ".weight" : remove_suffix(&name, ".bias") ? ".bias" : "";
    if (remove_suffix(&name, ".original_module")) return CRIA_OK;
    bool is_copy = remove_suffix(&name, INNER) && is_weight;
    tensor.name = cria_arena_printf(&sorted->changed->arena, "%.*s%s", (int)name.len, name.data, suffix);
    if (!tensor.name) return cria_no_memory(err);
    return cria_checkpoint_add(is_copy ? sorted->copies : sorted->changed, tensor, err);
}

static cria_status sort_tensor(cria_peft_modules *sorted, const cria_tensor *tensor, cria_error *err) {
    cria_str name = cria_str_of(tensor->name), prefix = CRIA_STR("base_model.model.");
    if (cria_str_starts_with(name, prefix)) name = cria_str_slice(name, prefix.len, name.len);
    if (!cria_type_is_float(tensor->type) || cria_tensor_bytes(tensor) == 0)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "its tensor %.200s is empty, or not of floats", tensor->name);
    for (size_t i = 0; i < CRIA_COUNT(PARTS); i++) {
        if (!remove_suffix(&name, PARTS[i].suffix)) continue;
        cria_peft_module *module = find_or_add_module(sorted, name);
        if (!module) return cria_no_memory(err);
        *(const cria_tensor **)((char *)module + PARTS[i].field) = tensor;
        module->is_table |= PARTS[i].is_table;
        return CRIA_OK;
    }
    return add_whole_tensor(sorted, name, *tensor, err);
}

/* ---- The modules ---- */

/* transformers keeps a layer's experts in two parameters of one module, and PEFT wraps that once for each parameter
 * that it adapts, in this order. The tensors' names show only how deep their wrapper lies. NULL for other modules. */
static const char *experts_parameter(const cria_peft_config *config, cria_str *module) {
    bool is_inner = remove_suffix(module, INNER);
    if (!cria_str_ends_with(*module, cria_str_of("experts")) || cria_str_ends_with(*module, cria_str_of("_experts")))
        return NULL;
    return is_inner || !cria_peft_targets_parameter(config, "down_proj") ? "gate_up_proj" : "down_proj";
}

static bool is_absent_or_vector(const cria_tensor *tensor, size_t len) {
    return !tensor || (tensor->shape[0] == len && cria_tensor_n_rows(tensor) == 1);
}

static cria_status check_shapes(const cria_peft_module *module, cria_error *err) {
    const cria_tensor *a = module->a, *b = module->b;
    if (a->rank != 2 || b->rank != 2)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it adapts %.200s, which is no matrix", module->name);
    if (a->shape[1] != module->n_slices * module->rank || b->shape[0] != a->shape[1])
        return cria_fail(err, CRIA_ERR_CORRUPT,
                         "the tensors of %.200s have ranks %zu and %zu, and adapter_config.json says %zu", module->name,
                         a->shape[1], b->shape[0], module->rank);
    if (!is_absent_or_vector(module->magnitudes, b->shape[1]) || !is_absent_or_vector(module->biases, b->shape[1]))
        return cria_fail(err, CRIA_ERR_CORRUPT, "the tensors of %.200s do not fit each other", module->name);
    return CRIA_OK;
}

static cria_status add_stand_in(cria_peft_modules *sorted, cria_peft_config *config, cria_peft_module *module,
                                cria_error *err) {
    if (!module->a || !module->b)
        return cria_fail(err, CRIA_ERR_CORRUPT, "%.200s lacks its lora_%s", module->name, module->a ? "B" : "A");
    cria_str name = cria_str_of(module->name);
    const char *parameter = experts_parameter(config, &name);
    const char *stored_name = cria_arena_printf(&sorted->changed->arena, "%.*s.%s", (int)name.len, name.data,
                                                parameter ? parameter : "weight");
    if (!stored_name) return cria_no_memory(err);
    if (parameter) module->name = stored_name;
    CRIA_TRY(cria_peft_scaling(config, module->name, &module->rank, &module->factor, err));
    module->n_slices = parameter ? cria_max(1, module->a->shape[1] / module->rank) : 1;
    CRIA_TRY(check_shapes(module, err));

    size_t n_inputs = module->a->shape[0], n_outputs = module->b->shape[1];
    size_t shape[] = {module->is_table ? n_outputs : n_inputs, module->is_table ? n_inputs : n_outputs,
                      module->n_slices};
    cria_tensor stand_in;
    CRIA_TRY(cria_stand_in(stored_name, shape, module, &stand_in, err));
    return cria_checkpoint_add(sorted->changed, stand_in, err);
}

static cria_status open_weights(cria_checkpoint *file, const char *folder, cria_error *err) {
    const char *path = cria_arena_printf(&file->arena, "%s/adapter_model.safetensors", folder);
    const char *pickle = cria_arena_printf(&file->arena, "%s/adapter_model.bin", folder);
    if (!path || !pickle) return cria_no_memory(err);
    if (!cria_path_exists(path) && cria_path_exists(pickle))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "adapter_model.bin is a Python pickle; load it with PEFT and save it again, as safetensors");
    return cria_checkpoint_open_safetensors_file(file, path, err);
}

static cria_status sort_all(cria_peft_modules *sorted, cria_peft_config *config, cria_adapters *adapters,
                            const char *folder, cria_error *err) {
    cria_checkpoint *file = cria_adapters_add_file(adapters);
    sorted->changed = cria_adapters_add_file(adapters);
    sorted->copies = cria_adapters_add_file(adapters);
    if (!file || !sorted->changed || !sorted->copies) return cria_no_memory(err);
    CRIA_TRY(open_weights(file, folder, err));
    for (size_t i = 0; i < file->tensors.len; i++) CRIA_TRY(sort_tensor(sorted, file->tensors.data[i], err));
    for (size_t i = 0; i < sorted->modules.len; i++)
        CRIA_TRY(add_stand_in(sorted, config, &sorted->modules.data[i], err));
    return CRIA_OK;
}

cria_status cria_peft_modules_init(cria_peft_modules *sorted, cria_adapters *adapters, const char *folder,
                                   cria_error *err) {
    *sorted = (cria_peft_modules){0};
    cria_peft_config config;
    cria_status status = cria_peft_config_init(&config, folder, err);
    if (status == CRIA_OK) status = sort_all(sorted, &config, adapters, folder, err);
    cria_peft_config_deinit(&config);
    return status;
}

void cria_peft_modules_deinit(cria_peft_modules *sorted) {
    cria_free(sorted->modules.data);
    cria_map_deinit(&sorted->index);
}

static bool is_all_zeros(const cria_tensor *tensor) {
    float piece[CRIA_TENSOR_PIECE];
    for (size_t row = 0; row < cria_tensor_n_rows(tensor); row++)
        for (size_t first = 0; first < tensor->shape[0]; first += CRIA_TENSOR_PIECE) {
            size_t len = cria_min(CRIA_TENSOR_PIECE, tensor->shape[0] - first);
            cria_tensor_decode(tensor, row, first, len, piece);
            for (size_t i = 0; i < len; i++)
                if (piece[i] != 0) return false;
        }
    return cria_tensor_check(tensor, NULL) == CRIA_OK;
}

bool cria_peft_is_untrained(const cria_tensor *tensor) {
    const cria_peft_module *module = cria_stand_in_owner(tensor, 0);
    return module && (is_all_zeros(module->b) || is_all_zeros(module->a));
}
