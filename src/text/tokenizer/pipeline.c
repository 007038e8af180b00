#include "text/tokenizer/pipeline.h"

json_t *cria_pipeline_step(const json_t *pipeline, const char *list, const char *type) {
    const json_t *steps = json_object_get(pipeline, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (cria_field_is(json_array_get(steps, i), "type", type)) return json_array_get(steps, i);
    return NULL;
}

static bool normalizer_writes_metaspace(const json_t *pipeline) {
    const json_t *steps = json_object_get(pipeline, "normalizer");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (cria_field_is(json_array_get(steps, i), "content", CRIA_METASPACE)) return true;
    return false;
}

static bool is_wordpiece(const json_t *pipeline) {
    return cria_field_is(json_object_get(pipeline, "model"), "type", "WordPiece");
}

cria_spelling cria_pipeline_spelling(const json_t *pipeline) {
    if (cria_pipeline_step(pipeline, "pre_tokenizer", "ByteLevel")) return CRIA_SPELLING_BYTE_LEVEL;
    bool metaspace =
        cria_pipeline_step(pipeline, "pre_tokenizer", "Metaspace") || normalizer_writes_metaspace(pipeline);
    return metaspace || is_wordpiece(pipeline) ? CRIA_SPELLING_METASPACE : CRIA_SPELLING_PLAIN;
}

cria_str cria_metaspace_scheme(const json_t *step) {
    cria_str scheme = cria_field_str(step, "prepend_scheme");
    return scheme.len ? scheme : cria_str_of(cria_field_bool(step, "add_prefix_space", true) ? "always" : "never");
}

cria_prefix cria_pipeline_prefix(const json_t *pipeline) {
    const json_t *prepend = cria_pipeline_step(pipeline, "normalizer", "Prepend");
    const json_t *metaspace = cria_pipeline_step(pipeline, "pre_tokenizer", "Metaspace");
    const json_t *byte_level = cria_pipeline_step(pipeline, "pre_tokenizer", "ByteLevel");
    if (cria_field_is(prepend, "prepend", CRIA_METASPACE)) return CRIA_PREFIX_SEGMENTS;
    if (metaspace && !cria_str_is(cria_metaspace_scheme(metaspace), "never")) return CRIA_PREFIX_TEXT;
    bool adds_space = is_wordpiece(pipeline) || cria_field_bool(byte_level, "add_prefix_space", false);
    return adds_space ? CRIA_PREFIX_TEXT : CRIA_PREFIX_NONE;
}
