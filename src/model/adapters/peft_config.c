#include "model/adapters/peft_config.h"

#include "base/arena.h"
#include "base/span.h"

#include <float.h>
#include <math.h>

/* Any other setting must be off, so one that a later PEFT adds is refused until someone has read what it does. */
static const char KNOWN[] =
    /* Read here. */
    "peft_type r lora_alpha rank_pattern alpha_pattern use_rslora init_lora_weights target_parameters "
    /* The tensors and the model show what these say. */
    "target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out bias lora_bias use_dora "
    "modules_to_save ensure_weight_tying task_type "
    /* These matter only to training, or to a setting that is refused. */
    "lora_dropout inference_mode runtime_config eva_config loftq_config corda_config astra_config lora_ga_config "
    "megatron_core qalora_group_size merge_weights "
    /* Notes. */
    "base_model_name_or_path revision auto_mapping peft_version";

static bool is_off(const json_t *value) {
    return json_is_null(value) || json_is_false(value) || (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static cria_status check_settings(json_t *root, cria_error *err) {
    cria_str type = cria_json_str(json_object_get(root, "peft_type"));
    if (!cria_str_is(type, "LORA"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "peft_type is \"%.*s\"; cria supports only LORA",
                         CRIA_STR_ARG(type));
    const char *key;
    const json_t *value;
    json_object_foreach(root, key, value) {
        if (!is_off(value) && !cria_str_is_among(cria_str_of(key), KNOWN))
            return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                             "cria does not support %.100s; merge the adapter into the model", key);
    }
    /* The others, such as PiSSA, take their start out of the model's weights. */
    cria_str start = cria_json_str(json_object_get(root, "init_lora_weights"));
    if (start.len == 0 || cria_str_is_among(start, "gaussian eva orthogonal mica")) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "cria does not support init_lora_weights \"%.*s\"; save it as a plain LoRA, or merge it",
                     CRIA_STR_ARG(start));
}

static cria_status read_value(const json_t *given, const char *key, double *out, cria_error *err) {
    *out = json_number_value(given);
    if (json_is_number(given) && fabs(*out) <= FLT_MAX) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT, "%s must be given in numbers", key);
}

static cria_status add_exception(cria_peft_number *number, const char *key, const char *pattern, const json_t *value,
                                 cria_error *err) {
    if (!cria_array_push(&number->exceptions, (cria_peft_exception){0})) return cria_no_memory(err);
    cria_peft_exception *added = &number->exceptions.data[number->exceptions.len - 1];
    CRIA_TRY(read_value(value, key, &added->value, err));
    cria_arena arena = {0};
    const char *whole = cria_arena_printf(&arena, "\\A(.*\\.)?(%s)$", pattern);
    cria_status status =
        whole ? cria_pattern_init_regex(&added->modules, cria_str_of(whole), err) : cria_no_memory(err);
    cria_arena_deinit(&arena);
    if (status != CRIA_OK) cria_error_prefix(err, "%s", key);
    return status;
}

static cria_status read_number(json_t *root, const char *key, const char *patterns_key, cria_peft_number *out,
                               cria_error *err) {
    enum { PEFT_DEFAULT = 8, MAX_PATTERNS = 4096 };
    json_t *usual = json_object_get(root, key), *patterns = json_object_get(root, patterns_key);
    out->usual = PEFT_DEFAULT;
    if (usual) CRIA_TRY(read_value(usual, key, &out->usual, err));
    if (!patterns || is_off(patterns)) return CRIA_OK;
    if (!json_is_object(patterns)) return cria_fail(err, CRIA_ERR_CORRUPT, "%s must be an object", patterns_key);
    if (json_object_size(patterns) > MAX_PATTERNS)
        return cria_fail(err, CRIA_ERR_LIMIT, "%s has %zu entries; the limit is %d", patterns_key,
                         json_object_size(patterns), MAX_PATTERNS);
    const char *pattern;
    const json_t *value;
    json_object_foreach(patterns, pattern, value) CRIA_TRY(add_exception(out, patterns_key, pattern, value, err));
    return CRIA_OK;
}

static cria_status read_settings(cria_peft_config *config, cria_error *err) {
    CRIA_TRY(check_settings(config->root, err));
    const json_t *stabilised = json_object_get(config->root, "use_rslora");
    config->is_rank_stabilised = json_is_true(stabilised);
    if (stabilised && !json_is_true(stabilised) && !is_off(stabilised))
        return cria_fail(err, CRIA_ERR_CORRUPT, "use_rslora must be true or false");
    CRIA_TRY(read_number(config->root, "r", "rank_pattern", &config->rank, err));
    return read_number(config->root, "lora_alpha", "alpha_pattern", &config->alpha, err);
}

cria_status cria_peft_config_init(cria_peft_config *config, const char *folder, cria_error *err) {
    *config = (cria_peft_config){0};
    cria_arena arena = {0};
    const char *path = cria_arena_printf(&arena, "%s/adapter_config.json", folder);
    cria_status status = path ? cria_json_read_file(path, &config->root, err) : cria_no_memory(err);
    cria_arena_deinit(&arena);
    CRIA_TRY(status);
    status = read_settings(config, err);
    if (status != CRIA_OK) cria_error_prefix(err, "adapter_config.json");
    return status;
}

static void release(cria_peft_number *number) {
    for (size_t i = 0; i < number->exceptions.len; i++) cria_pattern_deinit(&number->exceptions.data[i].modules);
    cria_free(number->exceptions.data);
}

void cria_peft_config_deinit(cria_peft_config *config) {
    release(&config->rank);
    release(&config->alpha);
    cria_search_deinit(&config->search);
    json_decref(config->root);
}

static cria_status value_for(cria_peft_config *config, const cria_peft_number *number, const char *module, double *out,
                             cria_error *err) {
    *out = number->usual;
    cria_match match = {0};
    for (size_t i = 0; i < number->exceptions.len && !match.found; i++) {
        const cria_peft_exception *exception = &number->exceptions.data[i];
        match = (cria_match){0};
        CRIA_TRY(cria_pattern_next(&exception->modules, &config->search, cria_str_of(module), &match, err));
        if (match.found) *out = exception->value;
    }
    return CRIA_OK;
}

cria_status cria_peft_scaling(cria_peft_config *config, const char *module, size_t *rank, float *factor,
                              cria_error *err) {
    double r, alpha;
    CRIA_TRY(value_for(config, &config->rank, module, &r, err));
    CRIA_TRY(value_for(config, &config->alpha, module, &alpha, err));
    if (r < 1 || r > UINT32_MAX || r != floor(r))
        return cria_fail(err, CRIA_ERR_CORRUPT, "adapter_config.json gives %.200s a rank of %g", module, r);
    *rank = (size_t)r;
    *factor = (float)(alpha / (config->is_rank_stabilised ? sqrt(r) : r));
    return CRIA_OK;
}

bool cria_peft_targets_parameter(const cria_peft_config *config, const char *name) {
    const json_t *targets = json_object_get(config->root, "target_parameters");
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (cria_str_ends_with(cria_json_str(json_array_get(targets, i)), cria_str_of(name))) return true;
    return false;
}
