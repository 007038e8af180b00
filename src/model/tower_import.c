/* The translation of a folder's tower into the terms of llama.cpp's projectors. */
#include "model/import/quantised/quantised.h"
#include "model/tower_blocks.h"

/* A processor gives a number for each channel, or one for all. If it gives none, the family's import must. */
static void import_channels(cria_importer *im, const json_t *processor, const char *key, float neutral) {
    const json_t *given = json_object_get(processor, key);
    bool normalises = !json_is_false(json_object_get(processor, "do_normalize"));
    float values[3] = {neutral, neutral, neutral};
    for (size_t i = 0; normalises && i < CRIA_COUNT(values); i++) {
        const json_t *value = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_number(value)) return;
        values[i] = cria_within((float)json_number_value(value), -1e6F, 1e6F);
    }
    cria_set_array(im, key, CRIA_META_F32, values, CRIA_COUNT(values));
}

static void import_common_keys(cria_importer *im, const cria_tower_family *family, const json_t *processor) {
    cria_label_projector(&im->out->metadata, family->name);
    const json_t *text = json_object_get(im->root, "text_config");
    json_int_t d_model = json_integer_value(json_object_get(text ? text : im->root, "hidden_size"));
    cria_set_count(im, "projection_dim", (size_t)d_model);
    import_channels(im, processor, "image_mean", 0);
    import_channels(im, processor, "image_std", 1);
}

static bool belongs_to_tower(const cria_tensor *stored) {
    static const char *const parts[] = {"vision", "visual.", "multi_modal_projector.", "connector."};
    for (size_t i = 0; i < CRIA_COUNT(parts); i++)
        if (strstr(stored->name, parts[i])) return true;
    return false;
}

/* Some folders keep vision_config, though the tower has been taken out. */
static bool has_tower(const cria_importer *im) {
    for (size_t i = 0; i < im->stored->tensors.len; i++)
        if (belongs_to_tower(im->stored->tensors.data[i])) return json_is_object(im->config);
    return false;
}

static void refuse_leftovers(cria_importer *im) {
    cria_import_ignore(im, "position_ids");
    cria_import_ignore(im, "inv_freq");
    for (size_t i = 0; i < im->stored->tensors.len && !cria_import_failed(im); i++)
        if (!im->claimed_by[i] && belongs_to_tower(im->stored->tensors.data[i]))
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "unknown tensor %.200s: cria's tower has no use for it",
                             im->stored->tensors.data[i]->name);
}

static void translate(cria_importer *im, const cria_tower_family *family) {
    /* Newer folders have the image processor's settings within the processor's. */
    json_t *all = cria_import_json(im, "", "processor_config.json", false);
    json_t *processor = json_incref(json_object_get(all, "image_processor"));
    if (!processor) processor = cria_import_json(im, "", "preprocessor_config.json", false);
    if (!processor) cria_import_fail(im, CRIA_ERR_CORRUPT, "the folder lacks preprocessor_config.json");
    cria_scheme scheme = cria_read_scheme(im, im->root);
    cria_checkpoint joined = {0};
    cria_join_quantised(im, &scheme, &joined);
    cria_import_index_weights(im);
    if (!cria_import_failed(im)) {
        import_common_keys(im, family, processor);
        family->import(im, processor);
        refuse_leftovers(im);
        cria_repack_quantised(im);
    }
    cria_map_deinit(&joined.index);
    if (im->out->metadata.failed) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    json_decref(processor);
    json_decref(all);
}

cria_status cria_tower_import(const char *folder, const cria_checkpoint *stored, cria_checkpoint *out,
                              cria_error *err) {
    cria_importer im = {.folder = folder, .stored = stored, .out = out};
    json_t *root = cria_import_json(&im, "", "config.json", true);
    cria_str model_type = cria_json_str(json_object_get(root, "model_type"));
    const cria_tower_family *family = cria_tower_family_find(CRIA_BY_MODEL_TYPE, model_type);
    im.root = root;
    im.config = json_object_get(root, "vision_config");
    if (!has_tower(&im)) {
        cria_import_fail(&im, CRIA_ERR_NOT_FOUND, "the model has no tower");
    } else if (!family) {
        cria_import_fail(&im, CRIA_ERR_UNSUPPORTED, "cria cannot run the tower of the model_type \"%.*s\"",
                         CRIA_STR_ARG(model_type));
    } else {
        cria_architecture keys = cria_tower_keys(family);
        im.architecture = &keys;
        translate(&im, family);
    }
    json_decref(root);
    cria_map_deinit(&im.stored_index);
    if (err && cria_import_failed(&im)) *err = im.error;
    return im.error.status;
}
