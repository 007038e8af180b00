/* The normaliser, the pre-tokenizer and the model's settings of a tokenizer.json. */
#include "base/base64.h"
#include "text/tokenizer/import.h"

/* The steps of a sequence, or NULL for a single step. */
static json_t *members_of(const json_t *step) {
    static const char *const keys[] = {"normalizers", "pretokenizers", "processors"};
    for (size_t i = 0; i < CRIA_COUNT(keys) && cria_field_is(step, "type", "Sequence"); i++)
        if (json_object_get(step, keys[i])) return json_object_get(step, keys[i]);
    return NULL;
}

json_t *cria_import_find_step(json_t *declared, const char *type) {
    json_t *members = members_of(declared), *found = cria_field_is(declared, "type", type) ? declared : NULL;
    for (size_t i = 0; i < json_array_size(members) && !found; i++)
        found = cria_import_find_step(json_array_get(members, i), type);
    return found;
}

static cria_status flatten(cria_import *import, json_t *step, json_t *list) {
    json_t *members = members_of(step);
    if (!step || json_is_null(step)) return CRIA_OK;
    if (!members) return cria_import_append(import, list, json_incref(step));
    for (size_t i = 0; i < json_array_size(members); i++) CRIA_TRY(flatten(import, json_array_get(members, i), list));
    return CRIA_OK;
}

static cria_status copy_steps(cria_import *import, const char *key) {
    CRIA_TRY(cria_import_set(import, import->pipeline, key, json_array()));
    return flatten(import, json_object_get(import->declared.rest, key), json_object_get(import->pipeline, key));
}

/* Older files do not name their model's type. */
static const char *model_type(const json_t *model) {
    if (json_is_string(json_object_get(model, "type"))) return json_string_value(json_object_get(model, "type"));
    if (json_object_get(model, "merges")) return "BPE";
    if (json_object_get(model, "max_input_chars_per_word")) return "WordPiece";
    return json_is_array(json_object_get(model, "vocab")) ? "Unigram" : "WordLevel";
}

static cria_status copy_model(cria_import *import) {
    json_t *declared = json_object_get(import->declared.rest, "model");
    if (!json_object_get(declared, "vocab"))
        return cria_fail(import->err, CRIA_ERR_CORRUPT, "%s/tokenizer.json has no model with a vocabulary",
                         import->folder);
    const char *type = model_type(declared), *key;
    if (strcmp(type, "BPE") != 0 && strcmp(type, "Unigram") != 0 && strcmp(type, "WordPiece") != 0)
        return cria_fail(import->err, CRIA_ERR_UNSUPPORTED, "the tokenizer model \"%s\" is not supported", type);
    CRIA_TRY(cria_import_set(import, import->pipeline, "model", json_pack("{ss}", "type", type)));
    import->model = json_object_get(import->pipeline, "model");
    json_t *value;
    json_object_foreach(declared, key, value) {
        bool is_setting = !json_is_null(value) && !json_is_array(value) && !json_is_object(value);
        if (is_setting) CRIA_TRY(cria_import_set(import, import->model, key, json_incref(value)));
    }
    return CRIA_OK;
}

/* GGUF has a key for the map, so the pipeline need not repeat it. */
static cria_status move_charsmap(cria_import *import, json_t *step) {
    cria_str encoded = cria_field_str(step, "precompiled_charsmap");
    uint8_t *bytes = cria_arena_alloc(&import->arena, encoded.len, 1);
    if (!bytes) return cria_no_memory(import->err);
    size_t len = cria_base64_decode(encoded, bytes);
    if (len == SIZE_MAX)
        return cria_fail(import->err, CRIA_ERR_CORRUPT, "precompiled_charsmap in tokenizer.json is not base64");
    if (len) cria_metadata_set_array(import->metadata, "tokenizer.ggml.precompiled_charsmap", CRIA_META_U8, bytes, len);
    json_object_del(step, "precompiled_charsmap");
    return CRIA_OK;
}

/* The few steps that llama.cpp can be told about. */
static void write_gguf_flags(const cria_import *import) {
    const json_t *pipeline = import->pipeline;
    if (cria_field_is(import->model, "type", "WordPiece")) {
        const json_t *bert = cria_pipeline_step(pipeline, "normalizer", "BertNormalizer");
        bool lowers = cria_field_bool(bert, "lowercase", cria_pipeline_step(pipeline, "normalizer", "Lowercase"));
        bool strips = bert ? cria_field_bool(bert, "strip_accents", lowers)
                           : cria_pipeline_step(pipeline, "normalizer", "StripAccents") != NULL;
        cria_metadata_set_bool(import->metadata, "tokenizer.ggml.normalizer.lowercase", lowers);
        cria_metadata_set_bool(import->metadata, "tokenizer.ggml.normalizer.strip_accents", strips);
    }
    if (cria_field_is(import->model, "type", "Unigram")) {
        const json_t *replace = cria_pipeline_step(pipeline, "normalizer", "Replace");
        bool collapses = cria_field_is(json_object_get(replace, "pattern"), "Regex", " {2,}") ||
                         cria_pipeline_step(pipeline, "pre_tokenizer", "WhitespaceSplit");
        cria_metadata_set_bool(import->metadata, "tokenizer.ggml.remove_extra_whitespaces", collapses);
    }
}

cria_status cria_import_steps(cria_import *import) {
    import->pipeline = json_pack("{si}", "version", CRIA_PIPELINE_VERSION);
    if (!import->pipeline) return cria_no_memory(import->err);
    CRIA_TRY(copy_steps(import, "normalizer"));
    CRIA_TRY(copy_steps(import, "pre_tokenizer"));
    CRIA_TRY(copy_model(import));
    write_gguf_flags(import);
    json_t *precompiled = cria_pipeline_step(import->pipeline, "normalizer", "Precompiled");
    return precompiled ? move_charsmap(import, precompiled) : CRIA_OK;
}
