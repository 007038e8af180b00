/* sentence-transformers' modules.json: the steps that make one vector of a transformer's. Callers normalise it. */
#include "model/import/importer.h"
#include "model/pooled.h"

static void import_pooling(cria_importer *im, const char *subfolder) {
    static const struct {
        const char *name, *flag;
        cria_pooling pooling;
    } modes[] = {{"mean", "pooling_mode_mean_tokens", CRIA_POOLING_MEAN},
                 {"cls", "pooling_mode_cls_token", CRIA_POOLING_FIRST},
                 {"lasttoken", "pooling_mode_lasttoken", CRIA_POOLING_LAST}};

    /* Newer files name the mode. Older ones have a flag for each, and join the results of all that are set. */
    json_t *config = cria_import_json(im, subfolder, "config.json", true), *value;
    cria_str mode = cria_json_str(json_object_get(config, "pooling_mode"));
    const char *key;
    json_object_foreach(config, key, value) {
        if (json_is_true(value) && cria_str_starts_with(cria_str_of(key), cria_str_of("pooling_mode_")))
            mode = cria_str_of(mode.len ? "several modes" : key);
    }

    size_t i = 0;
    while (i < CRIA_COUNT(modes) && !cria_str_is(mode, modes[i].name) && !cria_str_is(mode, modes[i].flag)) i++;
    if (i == CRIA_COUNT(modes))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                         "%.100s/config.json asks for \"%.*s\"; cria pools by mean, cls or lasttoken", subfolder,
                         CRIA_STR_ARG(mode));
    else if (!cria_checkpoint_find(im->out, "cls.output.weight")) /* A reranker has its own kind. */
        cria_set_count(im, "pooling_type", modes[i].pooling);
    json_decref(config);
}

/* ---- Dense ---- */

static cria_name name_in(int place, const char *suffix) {
    return cria_name_of("dense_%d%s", place, suffix);
}

static void import_dense_settings(cria_importer *im, const char *subfolder, int place) {
    json_t *config = cria_import_json(im, subfolder, "config.json", true);
    if (!config) return;
    const json_t *of_model = im->config;
    im->config = config;
    cria_config_expect(im, "activation_function", "torch.nn.modules.linear.Identity|torch.nn.modules.activation.Tanh");
    cria_config_expect(im, "use_residual", "false");
    cria_config_expect(im, "module_input_name", "sentence_embedding");
    cria_config_expect(im, "module_output_name", "sentence_embedding");
    cria_str activation = cria_json_str(cria_config_find(im, "activation_function"));
    cria_set_flag(im, name_in(place, "_tanh").text, !cria_str_ends_with(activation, cria_str_of("Identity")));
    cria_set_count(im, name_in(place, "_feat_in").text, cria_config_count(im, "in_features"));
    cria_set_count(im, name_in(place, "_feat_out").text, cria_config_count(im, "out_features"));
    if (cria_import_failed(im)) cria_error_prefix(&im->error, "%.100s", subfolder);
    im->config = of_model;
    json_decref(config);
}

static void take_dense_tensor(cria_importer *im, const cria_tensor *stored, int place) {
    cria_tensor *kept = cria_import_alloc(im, 1, sizeof *kept);
    if (!kept) return;
    *kept = *stored;
    kept->name = strcmp(stored->name, "linear.weight") == 0 ? "linear.weight" : "linear.bias";
    if (strcmp(stored->name, kept->name) != 0 || stored->derivation)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "a Dense module cannot have tensor %.200s", stored->name);
    cria_import_put(im, name_in(place, strchr(kept->name, '.')).text, kept);
}

/* The module is a checkpoint of its own, whose files pass to the translation. */
static void import_dense_weights(cria_importer *im, const char *subfolder, int place) {
    cria_checkpoint module = {0};
    const char *folder = cria_arena_printf(&module.arena, "%s/%s", im->folder, subfolder);
    if (!folder) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    if (!cria_import_failed(im)) im->error.status = cria_checkpoint_open_safetensors(&module, folder, &im->error);
    if (!cria_checkpoint_find(&module, "linear.weight"))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "%.100s lacks tensor linear.weight", subfolder);
    if (!cria_array_reserve(&im->out->files, module.files.len))
        cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    while (!cria_import_failed(im) && module.files.len > 0)
        im->out->files.data[im->out->files.len++] = module.files.data[--module.files.len];
    for (size_t i = 0; i < module.tensors.len; i++) take_dense_tensor(im, module.tensors.data[i], place);
    cria_checkpoint_close(&module);
}

/* ---- The list ---- */

static bool is_a(const json_t *module, const char *kind) {
    return cria_str_ends_with(cria_json_str(json_object_get(module, "type")), cria_str_of(kind));
}

bool cria_import_modules(cria_importer *im) {
    json_t *modules = cria_import_json(im, "", "modules.json", false);
    bool pools = false, normalises = false;
    int n_dense = 0;
    for (size_t i = 0; i < json_array_size(modules) && !cria_import_failed(im); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *subfolder = cria_json_str(json_object_get(module, "path")).data;
        bool is_inside = !strstr(subfolder, "..");
        if (is_a(module, ".Pooling") && is_inside && !pools) {
            import_pooling(im, subfolder);
            pools = true;
        } else if (is_a(module, ".Dense") && is_inside && pools && !normalises && n_dense < CRIA_MAX_DENSE_MODULES) {
            int place = CRIA_FIRST_DENSE_MODULE + n_dense++;
            import_dense_settings(im, subfolder, place);
            import_dense_weights(im, subfolder, place);
        } else if (is_a(module, ".Normalize")) {
            normalises = true;
        } else if (!is_a(module, ".Transformer")) {
            cria_import_fail(
                im, CRIA_ERR_UNSUPPORTED,
                "modules.json: cria cannot run the module %.*s in \"%.100s\"; it runs Pooling, up to %d of "
                "Dense, and Normalize, in that order",
                CRIA_STR_ARG(cria_json_str(json_object_get(module, "type"))), subfolder, CRIA_MAX_DENSE_MODULES);
        }
    }
    json_decref(modules);
    return pools;
}
