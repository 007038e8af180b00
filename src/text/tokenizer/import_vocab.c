/* The tokens, their kinds and scores, and the merges of a tokenizer.json. */
#include "text/tokenizer/import.h"

#include "base/log.h"
#include "text/tokenizer/roles.h"

#include <stdlib.h>

typedef struct {
    cria_str spelling; /* No data: nothing has this id. */
    cria_token_kind kind;
    double score;
    bool is_added;
} entry;

typedef struct {
    cria_import *import;
    size_t max_len; /* The model's vocabulary size, if it is known. */
    CRIA_ARRAY(entry) entries;
    cria_spelling spelling;
} table;

static cria_status make_room(table *t, size_t len) {
    if (len <= t->entries.len) return CRIA_OK;
    if (!cria_array_reserve(&t->entries, len - t->entries.len)) return cria_no_memory(t->import->err);
    while (t->entries.len < len) t->entries.data[t->entries.len++] = (entry){.kind = CRIA_TOKEN_UNUSED};
    return CRIA_OK;
}

/* ---- The model's own tokens ---- */

/* GGUF marks the pieces that start a word, where WordPiece marks those that continue one. */
static cria_str respell_wordpiece(cria_import *import, cria_str spelling) {
    cria_str prefix = cria_field_str(import->model, "continuing_subword_prefix");
    if (cria_str_starts_with(spelling, prefix) && spelling.len > prefix.len)
        return cria_str_slice(spelling, prefix.len, spelling.len);
    const char *marked = cria_arena_printf(&import->arena, CRIA_METASPACE "%s", spelling.data);
    return (cria_str){marked, marked ? strlen(marked) : 0};
}

static cria_status add_model_token(table *t, cria_str spelling, json_int_t id, double score) {
    cria_import *import = t->import;
    if (id < 0 || (size_t)id >= t->max_len)
        return cria_fail(import->err, CRIA_ERR_CORRUPT,
                         "token \"%.*s\" in %s/tokenizer.json has id %lld, but the model has at most %zu tokens",
                         CRIA_STR_ARG(spelling), import->folder, (long long)id, t->max_len);
    CRIA_TRY(make_room(t, (size_t)id + 1));
    bool is_byte = cria_spelled_byte(spelling) >= 0 && cria_field_bool(import->model, "byte_fallback", false);
    t->entries.data[id] = (entry){spelling, is_byte ? CRIA_TOKEN_BYTE : CRIA_TOKEN_NORMAL, score, false};
    return CRIA_OK;
}

/* Unigram lists [spelling, score]. */
static cria_status read_scored_tokens(table *t, const json_t *vocab) {
    for (size_t id = 0; id < json_array_size(vocab); id++) {
        const json_t *pair = json_array_get(vocab, id), *spelling = json_array_get(pair, 0),
                     *score = json_array_get(pair, 1);
        if (!json_is_string(spelling) || !json_is_number(score))
            return cria_fail(t->import->err, CRIA_ERR_CORRUPT,
                             "token %zu in tokenizer.json is not a spelling and a score", id);
        CRIA_TRY(add_model_token(t, cria_json_str(spelling), (json_int_t)id, json_number_value(score)));
    }
    return CRIA_OK;
}

/* The others map each spelling to its id. */
static cria_status read_numbered_tokens(table *t, json_t *vocab) {
    const char *spelling;
    size_t len;
    json_t *id;
    json_object_keylen_foreach(vocab, spelling, len, id) {
        CRIA_TRY(add_model_token(t, (cria_str){spelling, len}, json_is_integer(id) ? json_integer_value(id) : -1, 0));
    }
    return CRIA_OK;
}

static cria_status respell_wordpieces(table *t) {
    if (cria_field_str(t->import->model, "continuing_subword_prefix").len == 0)
        return cria_fail(t->import->err, CRIA_ERR_UNSUPPORTED,
                         "WordPiece without continuing_subword_prefix is not supported");
    for (entry *token = t->entries.data; token < t->entries.data + t->entries.len; token++) {
        if (token->kind != CRIA_TOKEN_NORMAL) continue;
        token->spelling = respell_wordpiece(t->import, token->spelling);
        if (!token->spelling.data) return cria_no_memory(t->import->err);
    }
    return CRIA_OK;
}

/* ---- Added tokens ---- */

/* Some models leave `special` off tokens that plain text should not yield. */
static bool looks_like_control(cria_str spelling) {
    static const char *const brackets[][2] = {{"<|", "|>"}, {"<｜", "｜>"}, {"<unused", ">"}};
    for (size_t i = 0; i < CRIA_COUNT(brackets); i++)
        if (cria_str_starts_with(spelling, cria_str_of(brackets[i][0])) &&
            cria_str_ends_with(spelling, cria_str_of(brackets[i][1])))
            return true;
    return cria_spells_end_of_turn(spelling);
}

/* llama.cpp's reply parsers see Gemma 4's markers only if the file calls them user-defined. */
static bool is_parsed_marker(cria_str spelling) {
    static const char *const markers[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                          "<|tool_response>", "<tool_response|>", "<|\"|>"};
    for (size_t i = 0; i < CRIA_COUNT(markers); i++)
        if (cria_str_is(spelling, markers[i])) return true;
    return false;
}

static cria_token_kind kind_of_added(const table *t, const entry *token, cria_str spelling, bool is_special) {
    if (is_parsed_marker(spelling)) return CRIA_TOKEN_USER_DEFINED;
    if (is_special || looks_like_control(spelling)) return CRIA_TOKEN_CONTROL;
    /* Gemma adds its runs of metaspaces, which text with spaces still reaches by merging. */
    bool is_learned = token->kind == CRIA_TOKEN_NORMAL && cria_field_is(t->import->model, "type", "BPE");
    bool has_spaces =
        t->spelling == CRIA_SPELLING_METASPACE && cria_str_find(spelling, cria_str_of(CRIA_METASPACE)) != SIZE_MAX;
    return is_learned && has_spaces ? CRIA_TOKEN_NORMAL : CRIA_TOKEN_USER_DEFINED;
}

static cria_status add_added_token(table *t, const json_t *declared, size_t id) {
    static const char *const flags[] = {"special", "normalized", "lstrip", "rstrip", "single_word"};
    cria_import *import = t->import;
    cria_str spelling = cria_field_str(declared, "content");
    if (id >= t->max_len) {
        cria_log(CRIA_LOG_INFO, "the added token %.*s is outside the model's vocabulary and is left out",
                 CRIA_STR_ARG(spelling));
        return CRIA_OK;
    }
    CRIA_TRY(make_room(t, id + 1));
    entry *token = &t->entries.data[id];
    if (token->is_added || spelling.len == 0) return CRIA_OK;
    *token = (entry){spelling, kind_of_added(t, token, spelling, cria_field_bool(declared, "special", false)),
                     token->score, true};

    json_t *added = json_pack("{si}", "id", (int)id);
    CRIA_TRY(cria_import_append(import, json_object_get(import->pipeline, "added_tokens"), added));
    for (size_t i = 0; i < CRIA_COUNT(flags); i++)
        if (cria_field_bool(declared, flags[i], false)) CRIA_TRY(cria_import_set(import, added, flags[i], json_true()));
    return CRIA_OK;
}

static cria_status read_added_tokens(table *t) {
    cria_import *import = t->import;
    const json_t *listed = json_object_get(import->declared, "added_tokens");
    CRIA_TRY(cria_import_set(import, import->pipeline, "added_tokens", json_array()));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *declared = json_array_get(listed, i);
        cria_token id = cria_json_token(json_object_get(declared, "id"), CRIA_MAX_TOKENS);
        if (id == CRIA_NO_TOKEN)
            return cria_fail(import->err, CRIA_ERR_CORRUPT, "added token %zu in tokenizer.json has no valid id", i);
        CRIA_TRY(add_added_token(t, declared, id));
    }
    /* `transformers` adds those that only tokenizer_config.json has. */
    const char *digits;
    json_t *declared, *configured = json_object_get(import->tokenizer_config, "added_tokens_decoder");
    json_object_foreach(configured, digits, declared) {
        char *end;
        size_t id = strtoul(digits, &end, 10);
        if (end > digits) CRIA_TRY(add_added_token(t, declared, id));
    }
    return CRIA_OK;
}

/* ---- Merges ---- */

/* A merge is "left right" or [left, right]. Both parts are empty if it is neither. */
static void split_merge(const json_t *declared, cria_str parts[2]) {
    cria_str text = cria_json_str(declared);
    size_t space = cria_str_find(text, cria_str_of(" "));
    for (size_t i = 0; i < 2; i++) parts[i] = cria_json_str(json_array_get(declared, i));
    if (space == SIZE_MAX) return;
    parts[0] = cria_str_slice(text, 0, space);
    parts[1] = cria_str_slice(text, space + 1, text.len);
}

static cria_str join(cria_arena *arena, const cria_str parts[2], cria_str separator) {
    size_t len = parts[0].len + separator.len + parts[1].len;
    char *joined = cria_arena_alloc(arena, len, 1);
    if (joined)
        mempcpy(mempcpy(mempcpy(joined, parts[0].data, parts[0].len), separator.data, separator.len), parts[1].data,
                parts[1].len);
    return (cria_str){joined, len};
}

/* llama.cpp merges a SentencePiece vocabulary by score, so each token scores by the first merge that makes it. */
static cria_status score_merge(table *t, const cria_str parts[2], size_t rank) {
    cria_str joined = join(&t->import->arena, parts, cria_str_of(""));
    if (!joined.data) return cria_no_memory(t->import->err);
    cria_token token = cria_import_find(t->import, joined);
    if (token != CRIA_NO_TOKEN && t->entries.data[token].score == 0) t->entries.data[token].score = -(double)(rank + 1);
    return CRIA_OK;
}

static cria_status write_merges(table *t, const json_t *declared) {
    cria_import *import = t->import;
    size_t len = 0;
    cria_str *merges = cria_arena_alloc(&import->arena, json_array_size(declared), sizeof *merges), parts[2];
    if (!merges) return cria_no_memory(import->err);
    for (size_t rank = 0; rank < json_array_size(declared); rank++) {
        split_merge(json_array_get(declared, rank), parts);
        if (!parts[0].len || !parts[1].len)
            return cria_fail(import->err, CRIA_ERR_CORRUPT, "merge %zu in tokenizer.json is not a pair of tokens",
                             rank);
        bool has_space = memchr(parts[0].data, ' ', parts[0].len) || memchr(parts[1].data, ' ', parts[1].len);
        if (has_space && t->spelling == CRIA_SPELLING_PLAIN)
            return cria_fail(import->err, CRIA_ERR_UNSUPPORTED,
                             "merge %zu in tokenizer.json has a space, which GGUF cannot store", rank);
        if (has_space) continue; /* No word has one by the time it is merged. */
        merges[len] = join(&import->arena, parts, cria_str_of(" "));
        if (!merges[len++].data) return cria_no_memory(import->err);
        if (t->spelling == CRIA_SPELLING_METASPACE) CRIA_TRY(score_merge(t, parts, rank));
    }
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.merges", CRIA_META_STRING, merges, len);
    return CRIA_OK;
}

/* ---- Writing ---- */

/* Indexes the tokens by their own spellings, and names the ids that have none. */
static cria_status finish_entries(table *t) {
    cria_import *import = t->import;
    import->n_vocab = t->entries.len;
    for (cria_token id = 0; id < t->entries.len; id++) {
        entry *token = &t->entries.data[id];
        if (!token->spelling.data) token->spelling = cria_str_of(cria_arena_printf(&import->arena, "[PAD%u]", id));
        if (token->kind == CRIA_TOKEN_UNUSED && token->spelling.len == 0) return cria_no_memory(import->err);
        if (token->is_added && !cria_map_put(&import->added_ids, token->spelling, id))
            return cria_no_memory(import->err);
    }
    return CRIA_OK;
}

static cria_status write_scores(const table *t) {
    cria_import *import = t->import;
    size_t len = t->entries.len;
    double *exact = cria_arena_alloc(&import->arena, len, sizeof *exact);
    float *rounded = cria_arena_alloc(&import->arena, len, sizeof *rounded);
    if (!exact || !rounded) return cria_no_memory(import->err);
    bool rounding_loses = false;
    for (size_t id = 0; id < len; id++) {
        exact[id] = t->entries.data[id].score;
        rounded[id] = (float)exact[id];
        rounding_loses |= rounded[id] != exact[id];
    }
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.scores", CRIA_META_F32, rounded, len);
    if (rounding_loses) cria_metadata_set_array(import->metadata, CRIA_KEY_EXACT_SCORES, CRIA_META_F64, exact, len);
    return CRIA_OK;
}

static cria_status write_tokens(const table *t) {
    cria_import *import = t->import;
    size_t len = t->entries.len;
    cria_str *spellings = cria_arena_alloc(&import->arena, len, sizeof *spellings);
    int32_t *kinds = cria_arena_alloc(&import->arena, len, sizeof *kinds);
    if (!spellings || !kinds) return cria_no_memory(import->err);
    for (size_t id = 0; id < len; id++) {
        spellings[id] = t->entries.data[id].spelling;
        kinds[id] = (int32_t)t->entries.data[id].kind;
    }
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.tokens", CRIA_META_STRING, spellings, len);
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.token_type", CRIA_META_I32, kinds, len);
    return CRIA_OK;
}

static cria_status translate(table *t, size_t n_vocab) {
    cria_import *import = t->import;
    json_t *model = json_object_get(import->declared, "model"), *vocab = json_object_get(model, "vocab");
    bool is_bpe = cria_field_is(import->model, "type", "BPE"),
         is_unigram = cria_field_is(import->model, "type", "Unigram");
    CRIA_TRY(make_room(t, n_vocab));
    CRIA_TRY(is_unigram ? read_scored_tokens(t, vocab) : read_numbered_tokens(t, vocab));
    if (!is_bpe && !is_unigram) CRIA_TRY(respell_wordpieces(t));
    CRIA_TRY(read_added_tokens(t));
    CRIA_TRY(finish_entries(t));
    if (is_bpe) CRIA_TRY(write_merges(t, json_object_get(model, "merges")));
    if (is_unigram || (is_bpe && t->spelling == CRIA_SPELLING_METASPACE)) CRIA_TRY(write_scores(t));
    return write_tokens(t);
}

cria_status cria_import_vocab(cria_import *import, size_t n_vocab) {
    if (n_vocab > CRIA_MAX_TOKENS)
        return cria_fail(import->err, CRIA_ERR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", n_vocab,
                         CRIA_MAX_TOKENS);
    table t = {import, n_vocab ? n_vocab : CRIA_MAX_TOKENS, .spelling = cria_pipeline_spelling(import->pipeline)};
    cria_status status = translate(&t, n_vocab);
    cria_free(t.entries.data);
    return status;
}

cria_token cria_import_find(const cria_import *import, cria_str spelling) {
    cria_token added = cria_map_get(&import->added_ids, spelling);
    const json_t *vocab = json_object_get(json_object_get(import->declared, "model"), "vocab");
    return added != CRIA_NO_TOKEN
               ? added
               : cria_json_token(json_object_getn(vocab, spelling.data, spelling.len), import->n_vocab);
}
