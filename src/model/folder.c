/* The translation of a folder, from start to end: config.json, the tokenizer, the architecture's part, then pooling. */
#include "model/drafters/kinds.h"
#include "model/import/quantised/quantised.h"
#include "model/model.h"
#include "text/tokenizer/tokenizer.h"

static const json_t *object_or(const json_t *parent, const char *key, const json_t *fallback) {
    const json_t *value = json_object_get(parent, key);
    return json_is_object(value) ? value : fallback;
}

void cria_import_choose_architecture(cria_importer *im, const json_t *root) {
    im->root = root;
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
    cria_import_choose_architecture(im, root);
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
    if (cria_import_failed(im)) return;

    im->architecture->import(im);
    cria_import_check_weights(im);
    bool embeds = cria_import_modules(im);
    cria_repack_quantised(im);
    if (!embeds && !is_drafter) require_untied_head(im, root);
    if (metadata->failed) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
}

cria_status cria_model_import(const char *folder, const char *name, const cria_checkpoint *stored, cria_checkpoint *out,
                              cria_error *err) {
    cria_importer im = {.folder = folder, .name = name, .stored = stored, .out = out};
    json_t *root = cria_import_json(&im, "", "config.json", true);
    cria_checkpoint joined = {0};
    if (root) translate(&im, root, &joined);
    cria_map_deinit(&joined.index);
    json_decref(root);
    cria_map_deinit(&im.stored_index);
    if (err && cria_import_failed(&im)) *err = im.error;
    return im.error.status;
}
