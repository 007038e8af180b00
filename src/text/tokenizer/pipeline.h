/* pipeline.h: the description of a tokenizer, apart from its vocabulary, in the terms of tokenizer.json.
 * A folder's is stored under CRIA_KEY_PIPELINE; any other GGUF file's is put together from its keys. It has:
 *
 *   version                     CRIA_PIPELINE_VERSION
 *   normalizer, pre_tokenizer   lists of tokenizer.json's steps, with sequences flattened
 *   model                       tokenizer.json's, without the vocabulary and the merges
 *   added_tokens                tokenizer.json's, without the spellings
 *   single, pair                what CRIA_ADD_SPECIAL yields, such as [101, "A", 102, "B", 102]
 *   default_ids                 optional: the special tokens whose keys are absent, under those keys */
#pragma once

#include "base/json.h"
#include "base/span.h"
#include "format/metadata.h"

enum {
    CRIA_PIPELINE_VERSION = 1,
    CRIA_MAX_STEPS = 16,
    CRIA_MAX_TOKENS = 1 << 24,
    CRIA_MAX_TOKEN_BYTES = 1024, /* Of those that are searched for: added, Unigram and WordPiece tokens. */
    CRIA_MAX_TEXT_BYTES = 1 << 28,
    CRIA_MAX_RUN_LEN = 1 << 22, /* Of what must be encoded in one piece, which takes some 30 bytes a character. */
};

/* What GGUF has no key for. */
#define CRIA_KEY_PIPELINE "tokenizer.cria.pipeline"
#define CRIA_KEY_END_TOKENS "tokenizer.cria.end_tokens"
#define CRIA_KEY_EXACT_SCORES "tokenizer.cria.scores"

/* U+2581, which SentencePiece writes for a space. */
#define CRIA_METASPACE "\xE2\x96\x81"

/* Where a stretch of text lies, which decides whether it gets a space before it or loses its outer ones. */
typedef struct {
    bool starts_text;    /* Nothing at all comes before it. */
    bool starts_segment; /* It starts the text or follows an added token. */
    bool ends_segment;
} cria_edges;

static inline bool cria_field_is(const json_t *object, const char *key, const char *value) {
    return cria_str_is(cria_json_str(json_object_get(object, key)), value);
}

static inline cria_str cria_field_str(const json_t *object, const char *key) {
    return cria_json_str(json_object_get(object, key));
}

static inline bool cria_field_bool(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* CRIA_NO_TOKEN unless `value` is an id below n_vocab. */
static inline cria_token cria_json_token(const json_t *value, size_t n_vocab) {
    bool valid = json_is_integer(value) && (uint64_t)json_integer_value(value) < n_vocab;
    return valid ? (cria_token)json_integer_value(value) : CRIA_NO_TOKEN;
}

/* The first step of that type in the "normalizer" or "pre_tokenizer" list, or NULL. */
json_t *cria_pipeline_step(const json_t *pipeline, const char *list, const char *type);

/* How the vocabulary spells text. */
typedef enum { CRIA_SPELLING_PLAIN, CRIA_SPELLING_BYTE_LEVEL, CRIA_SPELLING_METASPACE } cria_spelling;
cria_spelling cria_pipeline_spelling(const json_t *pipeline);

/* Where encoding adds a space that decoding should remove. */
typedef enum { CRIA_PREFIX_NONE, CRIA_PREFIX_TEXT, CRIA_PREFIX_SEGMENTS } cria_prefix;
cria_prefix cria_pipeline_prefix(const json_t *pipeline);

/* A Metaspace step's "always", "first" or "never", in whichever way the file's version writes it. */
cria_str cria_metaspace_scheme(const json_t *step);
