/* The translation of a folder, from start to end: config.json, the tokenizer, pooling, then the architecture's part. */
#include "model/drafters/kinds.h"
#include "model/import/quantised/quantised.h"
#include "model/model.h"
#include "text/tokenizer/tokenizer.h"

/* NULL after a failure, or if an optional file is absent. */
static json_t *read_json(cria_importer *im, const char *subfolder, const char *name, bool required) {
    const char *path =
        cria_arena_printf(&im->out->arena, "%s/%s%s%s", im->folder, subfolder, *subfolder ? "/" : "", name);
    json_t *value = NULL;
    if (!path)
        cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    else if (!cria_import_failed(im) && (required || cria_path_exists(path)))
        im->error.status = cria_json_read_file(path, &value, &im->error);
    return value;
}

/* ---- sentence-transformers ---- */

static void import_pooling(cria_importer *im, const char *subfolder) {
    static const struct {
        const char *name, *flag;
        cria_pooling pooling;
    } modes[] = {{"mean", "pooling_mode_mean_tokens", CRIA_POOLING_MEAN},
                 {"cls", "pooling_mode_cls_token", CRIA_POOLING_FIRST},
                 {"lasttoken", "pooling_mode_lasttoken", CRIA_POOLING_LAST}};

    /* Newer files name the mode. Older ones have a flag for each, and join the results of all that are set. */
    json_t *config = read_json(im, subfolder, "config.json", true), *value;
    cria_str mode = cria_json_str(json_object_get(config, "pooling_mode"));
    const char *key;
    json_object_foreach(config, key, value) {
        if (json_is_true(value) && cria_str_starts_with(cria_str_of(key), cria_str_of("pooling_mode_")))
            mode = cria_str_of(mode.len ? "several modes" : key);
    }

    size_t i = 0;
    while (i < CRIA_COUNT(modes) && !cria_str_is(mode, modes[i].name) && !cria_str_is(mode, modes[i].flag)) i++;
    if (i < CRIA_COUNT(modes))
        cria_set_count(im, "pooling_type", modes[i].pooling);
    else
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                         "%.100s/config.json asks for \"%.*s\"; cria pools by mean, cls or lasttoken", subfolder,
                         CRIA_STR_ARG(mode));
    json_decref(config);
}

/* True if the folder is an embedding model's. */
static bool import_modules(cria_importer *im) {
    json_t *modules = read_json(im, "", "modules.json", false);
    bool pools = false;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        cria_str type = cria_json_str(json_object_get(module, "type"));
        const char *subfolder = cria_json_str(json_object_get(module, "path")).data;
        if (cria_str_ends_with(type, cria_str_of(".Pooling")) && !pools && !strstr(subfolder, "..")) {
            import_pooling(im, subfolder);
            pools = true;
        } else if (!cria_str_ends_with(type, cria_str_of(".Transformer")) &&
                   !cria_str_ends_with(type, cria_str_of(".Normalize"))) {
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "modules.json: cria cannot run the module %.*s in \"%.100s\"",
                             CRIA_STR_ARG(type), subfolder);
        }
    }
    json_decref(modules);
    return pools;
}

/* ---- The rest ---- */

static const json_t *object_or(const json_t *parent, const char *key, const json_t *fallback) {
    const json_t *value = json_object_get(parent, key);
    return json_is_object(value) ? value : fallback;
}

static void choose_architecture(cria_importer *im, const json_t *root) {
    im->config = object_or(root, "text_config", object_or(root, "llm_config", root));
    im->rope = object_or(im->config, "rope_scaling", object_or(im->config, "rope_parameters", NULL));
    im->rope = object_or(im->rope, "full_attention", im->rope);

    cria_str model_type = cria_json_str(json_object_get(im->config, "model_type"));
    if (model_type.len == 0) model_type = cria_json_str(json_object_get(root, "model_type"));
    if (im->architecture) return;
    if (model_type.len == 0) cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json lacks model_type");
    if (!cria_import_failed(im))
        im->error.status = cria_architecture_find(CRIA_BY_MODEL_TYPE, model_type, &im->architecture, &im->error);
}

/* The vocabulary is padded to vocab_size, so that number is checked against the files before it costs memory. */
static void import_tokenizer(cria_importer *im) {
    size_t n_vocab = cria_config_count(im, "vocab_size");
    bool has_table = false;
    for (size_t i = 0; i < im->stored->tensors.len; i++) {
        const cria_tensor *tensor = im->stored->tensors.data[i];
        has_table |= tensor->rank == 2 && tensor->shape[0] > 0 && tensor->shape[1] == n_vocab;
    }
    if (!has_table)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: vocab_size is %zu, but no tensor has that many rows",
                         n_vocab);
    if (!cria_import_failed(im))
        im->error.status = cria_tokenizer_import(im->folder, n_vocab, &im->out->metadata, &im->error);
}

/* In GGUF a missing head means a tied one, which here would generate nonsense. */
static void require_untied_head(cria_importer *im, const json_t *root) {
    const json_t *tied = json_object_get(root, "tie_word_embeddings");
    if (json_is_false(tied ? tied : cria_config_find(im, "tie_word_embeddings")) &&
        cria_checkpoint_find(im->out, "output_norm.weight") && !cria_checkpoint_find(im->out, "output.weight") &&
        !cria_checkpoint_find(im->out, "cls.output.weight"))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor lm_head.weight is missing, and tie_word_embeddings is false");
}

static void translate(cria_importer *im, json_t *root, cria_checkpoint *joined) {
    im->architecture = cria_recognise_drafter(im, root);
    bool is_drafter = im->architecture != NULL;
    choose_architecture(im, root);
    cria_scheme scheme = cria_read_scheme(im, root);
    cria_join_quantised(im, &scheme, joined);
    cria_import_index_weights(im);
    if (cria_import_failed(im)) return;

    cria_metadata *metadata = &im->out->metadata;
    cria_metadata_set_string(metadata, "general.architecture", cria_str_of(im->architecture->name));
    cria_metadata_set_string(metadata, "general.type", cria_str_of("model"));
    if (is_drafter)
        cria_set_count(im, "vocab_size", cria_config_count(im, "vocab_size"));
    else
        import_tokenizer(im);
    bool embeds = import_modules(im);
    if (cria_import_failed(im)) return;

    im->architecture->import(im);
    cria_import_check_weights(im);
    cria_repack_quantised(im);
    if (!embeds && !is_drafter) require_untied_head(im, root);
    if (metadata->failed) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
}

cria_status cria_model_import(const char *folder, const char *name, const cria_checkpoint *stored, cria_checkpoint *out,
                              cria_error *err) {
    cria_importer im = {.folder = folder, .name = name, .stored = stored, .out = out};
    json_t *root = read_json(&im, "", "config.json", true);
    cria_checkpoint joined = {0};
    if (root) translate(&im, root, &joined);
    cria_map_deinit(&joined.index);
    json_decref(root);
    cria_map_deinit(&im.stored_index);
    if (err && cria_import_failed(&im)) *err = im.error;
    return im.error.status;
}
