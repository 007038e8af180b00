#include "text/tokenizer/from_keys.h"

#include "base/log.h"
#include "text/tokenizer/presets.h"
#include "text/tokenizer/roles.h"

#include <stdarg.h>

/* Keeps its first failure, after which later calls change nothing that matters, so it is checked once. */
typedef struct {
    const cria_metadata *metadata;
    cria_stored_vocab vocab;
    json_t *pipeline;
    cria_status status;
    cria_error *err;
} builder;

/* Appends to the list under `key`, or sets the key if it has none. The format is json_pack's. */
static void put(builder *b, const char *key, const char *format, ...) {
    if (b->status != CRIA_OK) return;
    va_list values;
    va_start(values, format);
    json_t *value = json_vpack_ex(NULL, 0, format, values), *list = json_object_get(b->pipeline, key);
    va_end(values);
    if (list ? json_array_append_new(list, value) : json_object_set_new(b->pipeline, key, value))
        b->status = cria_no_memory(b->err);
}

static bool flag(builder *b, const char *key, bool otherwise) {
    if (b->status == CRIA_OK) b->status = cria_metadata_bool(b->metadata, key, &otherwise, b->err);
    return otherwise;
}

static cria_str text(builder *b, const char *key) {
    cria_str value = CRIA_STR("");
    if (b->status == CRIA_OK) b->status = cria_metadata_string(b->metadata, key, &value, b->err);
    return value;
}

/* -1 if there is none. */
static int special(builder *b, cria_special role) {
    size_t n_vocab = b->vocab.spellings.len;
    const json_t *defaults = json_object_get(b->pipeline, "default_ids");
    cria_token token = cria_json_token(json_object_get(defaults, cria_special_key(role)), n_vocab);
    if (b->status == CRIA_OK) b->status = cria_special_read(b->metadata, role, n_vocab, &token, b->err);
    return token == CRIA_NO_TOKEN ? -1 : (int)token;
}

static void put_default_ids(builder *b, int bos, int eos, int unknown, int separator) {
    put(b, "default_ids", "{si si si si}", cria_special_key(CRIA_SPECIAL_BOS), bos, cria_special_key(CRIA_SPECIAL_EOS),
        eos, cria_special_key(CRIA_SPECIAL_UNKNOWN), unknown, cria_special_key(CRIA_SPECIAL_SEPARATOR), separator);
}

static void put_id(builder *b, const char *key, int id) {
    if (id >= 0) put(b, key, "i", id);
}

/* Any id may be -1. */
static void put_frames(builder *b, int first, int last, int separator) {
    put_id(b, "single", first);
    put(b, "single", "s", "A");
    put_id(b, "single", last);
    put_id(b, "pair", first);
    put(b, "pair", "s", "A");
    put_id(b, "pair", last);
    put_id(b, "pair", separator);
    put(b, "pair", "s", "B");
    put_id(b, "pair", last);
}

static void put_stored_frames(builder *b, bool adds_bos, bool adds_eos) {
    adds_eos = flag(b, "tokenizer.ggml.add_eos_token", adds_eos);
    put_frames(b, adds_bos ? special(b, CRIA_SPECIAL_BOS) : -1, adds_eos ? special(b, CRIA_SPECIAL_EOS) : -1,
               flag(b, "tokenizer.ggml.add_sep_token", adds_eos) ? special(b, CRIA_SPECIAL_SEPARATOR) : -1);
}

static void put_metaspace(builder *b, const char *scheme, bool split) {
    put(b, "pre_tokenizer", "{ss ss ss sb}", "type", "Metaspace", "replacement", CRIA_METASPACE, "prepend_scheme",
        scheme, "split", split);
}

/* ---- One function for each value of tokenizer.ggml.model ---- */

static void put_bpe_with_bytes(builder *b, bool by_score) {
    put(b, "model", "{ss sb sb sb si}", "type", "BPE", "by_score", by_score, "byte_fallback", true, "fuse_unk", true,
        "unk_id", special(b, CRIA_SPECIAL_UNKNOWN));
}

/* Gemma's kind of tokenizer, which converters file under byte-level BPE since it has merges. */
static bool describe_merges_of_characters(builder *b, cria_str name) {
    bool cuts_words = cria_str_is(name, "mmbert");
    if (!cuts_words && !cria_str_is_among(name, "gemma4 granite-embed-multi-311m sarvam-moe")) return false;
    put_metaspace(b, cuts_words ? "always" : "never", cuts_words);
    put_bpe_with_bytes(b, false);
    put_stored_frames(b, flag(b, "tokenizer.ggml.add_bos_token", false), false);
    return true;
}

static void describe_gpt2(builder *b) {
    cria_str name = text(b, "tokenizer.ggml.pre");
    if (b->status != CRIA_OK || describe_merges_of_characters(b, name)) return;
    if (name.len == 0)
        cria_log(CRIA_LOG_WARNING,
                 "the file names no pre-tokenizer, so text may be cut unlike in training; convert the model again");
    const cria_preset *preset = cria_preset_find(name.len ? name : cria_str_of("default"));
    if (!preset) {
        b->status =
            cria_fail(b->err, CRIA_ERR_UNSUPPORTED,
                      "the pre-tokenizer \"%.*s\" is not supported; load the model's Hugging Face folder instead",
                      CRIA_STR_ARG(name));
        return;
    }
    if (preset->composes) put(b, "normalizer", "{ss}", "type", "NFC");
    for (size_t i = 0; preset->patterns[i]; i++)
        put(b, "pre_tokenizer", "{ss s{ss} ss}", "type", "Split", "pattern", "Regex", preset->patterns[i], "behavior",
            cria_preset_behavior(preset, i));
    put(b, "pre_tokenizer", "{ss sb}", "type", "ByteLevel", "use_regex", false);
    put(b, "model", "{ss sb}", "type", "BPE", "ignore_merges", preset->ignores_merges);
    put_stored_frames(b, flag(b, "tokenizer.ggml.add_bos_token", preset->adds_bos), false);
}

static void put_space_prefix(builder *b, bool adds_space) {
    put_metaspace(b, flag(b, "tokenizer.ggml.add_space_prefix", adds_space) ? "sentencepiece" : "never", false);
}

static void describe_llama(builder *b) {
    put_default_ids(b, 1, 2, 0, -1);
    put_space_prefix(b, true);
    put_bpe_with_bytes(b, true);
    put_stored_frames(b, flag(b, "tokenizer.ggml.add_bos_token", true), false);
}

static void describe_gemma4(builder *b) {
    put_space_prefix(b, false);
    put_bpe_with_bytes(b, false);
    put_stored_frames(b, true, false); /* The model needs BOS, and its first files deny it. */
}

static void describe_bert(builder *b) {
    bool lowercase = flag(b, "tokenizer.ggml.normalizer.lowercase", true);
    put_default_ids(b, 101, -1, 100, 102);
    put(b, "normalizer", "{ss sb sb}", "type", "BertNormalizer", "lowercase", lowercase, "strip_accents",
        flag(b, "tokenizer.ggml.normalizer.strip_accents", lowercase));
    put(b, "pre_tokenizer", "{ss}", "type", "BertPreTokenizer");
    put(b, "model", "{ss si}", "type", "WordPiece", "unk_id", special(b, CRIA_SPECIAL_UNKNOWN));
    put_frames(b, special(b, CRIA_SPECIAL_BOS), special(b, CRIA_SPECIAL_SEPARATOR), -1);
}

static void describe_t5(builder *b) {
    put_default_ids(b, -1, 1, 2, -1);
    put(b, "normalizer", "{ss}", "type", "Precompiled");
    if (flag(b, "tokenizer.ggml.remove_extra_whitespaces", false))
        put(b, "pre_tokenizer", "{ss}", "type", "WhitespaceSplit");
    put_metaspace(b, flag(b, "tokenizer.ggml.add_space_prefix", false) ? "always" : "never", true);
    put(b, "model", "{ss sb si}", "type", "Unigram", "byte_fallback", true, "unk_id", special(b, CRIA_SPECIAL_UNKNOWN));
    put_stored_frames(b, flag(b, "tokenizer.ggml.add_bos_token", false), true);
}

static const struct {
    const char *name;
    void (*describe)(builder *b);
} models[] = {{"gpt2", describe_gpt2},
              {"llama", describe_llama},
              {"gemma4", describe_gemma4},
              {"bert", describe_bert},
              {"t5", describe_t5}};

/* ---- The whole ---- */

/* GGUF does not record that Phi-3's added tokens swallow the whitespace after them. */
static bool is_phi3(builder *b) {
    const char *name = text(b, "general.name").data;
    bool is_named = strcasestr(name, "phi-3") || strcasestr(name, "phi3");
    return cria_str_is(text(b, "tokenizer.ggml.model"), "llama") &&
           (is_named || cria_str_is(text(b, "general.architecture"), "phi3"));
}

static void put_added_tokens(builder *b) {
    bool phi3 = is_phi3(b), is_byte_level = cria_pipeline_spelling(b->pipeline) == CRIA_SPELLING_BYTE_LEVEL;
    for (size_t id = 0; id < b->vocab.spellings.len; id++) {
        cria_str spelling = b->vocab.spellings.data[id];
        int32_t kind = b->vocab.kinds ? b->vocab.kinds[id] : CRIA_TOKEN_NORMAL;
        bool is_added = kind == CRIA_TOKEN_CONTROL || kind == CRIA_TOKEN_USER_DEFINED || kind == CRIA_TOKEN_UNKNOWN;
        /* Some converters left these as text, and then no template can close a turn. */
        bool ends_turn = (is_added || !is_byte_level) && cria_spells_end_of_turn(spelling);
        if (!is_added && !ends_turn) continue;
        bool strips = phi3 && !cria_str_is(spelling, "<unk>") && !cria_str_is(spelling, "<s>") &&
                      !cria_str_is(spelling, "<|endoftext|>");
        put(b, "added_tokens", "{si sb sb}", "id", (int)id, "special", ends_turn, "rstrip", strips);
    }
}

static cria_status parse_stored(cria_str stored, json_t **out, cria_error *err) {
    cria_status status = cria_json_parse(stored, out, err);
    if (status == CRIA_ERR_NO_MEMORY) return status;
    json_int_t version = status == CRIA_OK ? json_integer_value(json_object_get(*out, "version")) : 0;
    if (version == 0) return cria_fail(err, CRIA_ERR_CORRUPT, CRIA_KEY_PIPELINE " is damaged; convert the model again");
    if (version == CRIA_PIPELINE_VERSION) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, CRIA_KEY_PIPELINE " has version %lld; update cria", (long long)version);
}

/* A stored pipeline agrees with GGUF's flag for a frame's first or last token, unless that has been overridden. */
static void follow_flag(builder *b, const char *key, cria_special role, bool is_last) {
    json_t *frames[] = {json_object_get(b->pipeline, "single"), json_object_get(b->pipeline, "pair")};
    bool is_there = json_is_integer(json_array_get(frames[0], is_last ? json_array_size(frames[0]) - 1 : 0));
    if (flag(b, key, is_there) == is_there) return;
    int id = special(b, role);
    for (size_t i = 0; i < CRIA_COUNT(frames) && json_array_size(frames[i]); i++) {
        size_t len = json_array_size(frames[i]), edge = is_last ? len - 1 : 0;
        if (is_there && json_is_integer(json_array_get(frames[i], edge))) json_array_remove(frames[i], edge);
        if (!is_there && id >= 0 && json_array_insert_new(frames[i], is_last ? len : 0, json_integer(id)) != 0)
            b->status = cria_no_memory(b->err);
    }
}

static cria_status read_stored(builder *b, cria_str stored, json_t **out) {
    CRIA_TRY(parse_stored(stored, out, b->err));
    b->pipeline = *out;
    /* GGUF takes WordPiece's frames for granted, whatever the flags. */
    if (cria_field_is(json_object_get(b->pipeline, "model"), "type", "WordPiece")) return CRIA_OK;
    follow_flag(b, "tokenizer.ggml.add_bos_token", CRIA_SPECIAL_BOS, false);
    follow_flag(b, "tokenizer.ggml.add_eos_token", CRIA_SPECIAL_EOS, true);
    return b->status;
}

cria_status cria_pipeline_from_keys(const cria_metadata *metadata, cria_stored_vocab vocab, json_t **out,
                                    cria_error *err) {
    builder b = {metadata, vocab, NULL, CRIA_OK, err};
    cria_str stored = text(&b, CRIA_KEY_PIPELINE), name = text(&b, "tokenizer.ggml.model");
    *out = NULL;
    CRIA_TRY(b.status);
    if (stored.len) return read_stored(&b, stored, out);
    for (size_t i = 0; i < CRIA_COUNT(models); i++) {
        if (!cria_str_is(name, models[i].name)) continue;
        *out = b.pipeline =
            json_pack("{s[] s[] s[] s[] s[]}", "normalizer", "pre_tokenizer", "added_tokens", "single", "pair");
        if (!b.pipeline) return cria_no_memory(err);
        models[i].describe(&b);
        put_added_tokens(&b);
        return b.status;
    }
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the tokenizer model \"%.*s\" is not supported", CRIA_STR_ARG(name));
}
