/* The tokens, their kinds and scores, and the merges of a tokenizer.json. */
#include "text/tokenizer/import.h"

#include "base/log.h"
#include "text/tokenizer/roles.h"

#include <stdlib.h>

/* Without a model to give the size, this keeps one wild id from making a vast vocabulary. */
enum { MAX_UNLISTED_IDS = 1 << 16 };

typedef struct {
    cria_str spelling;
    cria_token_kind kind;
    double score;
    bool is_added;
} entry;

typedef struct {
    cria_import *import;
    size_t max_len;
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

static cria_status read_model_tokens(table *t) {
    cria_import *import = t->import;
    bool has_bytes = cria_field_bool(import->model, "byte_fallback", false);
    for (size_t i = 0; i < import->declared.tokens.len; i++) {
        cria_listed_token token = import->declared.tokens.data[i];
        if (!(token.id >= 0 && token.id < (double)t->max_len) || token.id != (cria_token)token.id)
            return cria_fail(import->err, CRIA_ERR_CORRUPT,
                             "token \"%.*s\" in %s/tokenizer.json has id %.0f, but the model has at most %zu tokens",
                             CRIA_STR_ARG(token.spelling), import->folder, token.id, t->max_len);
        cria_token id = (cria_token)token.id;
        cria_token_kind kind =
            has_bytes && cria_spelled_byte(token.spelling) >= 0 ? CRIA_TOKEN_BYTE : CRIA_TOKEN_NORMAL;
        CRIA_TRY(make_room(t, id + 1));
        t->entries.data[id] = (entry){token.spelling, kind, token.score, false};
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
    const json_t *listed = json_object_get(import->declared.rest, "added_tokens");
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

/* The result has no data when memory runs out. */
static cria_str join(cria_arena *arena, cria_str left, cria_str middle, cria_str right) {
    size_t len = left.len + middle.len + right.len;
    char *joined = cria_arena_alloc(arena, len, 1);
    if (joined) memcpy(mempcpy(mempcpy(joined, left.data, left.len), middle.data, middle.len), right.data, right.len);
    return (cria_str){joined, len};
}

static cria_status write_merges(const table *t) {
    cria_import *import = t->import;
    size_t len = 0;
    cria_str *merges = cria_arena_alloc(&import->arena, import->declared.merges.len, sizeof *merges);
    if (!merges) return cria_no_memory(import->err);
    for (size_t rank = 0; rank < import->declared.merges.len; rank++) {
        cria_listed_merge merge = import->declared.merges.data[rank];
        bool has_space = memchr(merge.left.data, ' ', merge.left.len) || memchr(merge.right.data, ' ', merge.right.len);
        if (has_space && t->spelling == CRIA_SPELLING_PLAIN)
            return cria_fail(import->err, CRIA_ERR_UNSUPPORTED,
                             "merge %zu in tokenizer.json has a space, which GGUF cannot store", rank);
        if (has_space) continue; /* No word has one by the time it is merged. */
        merges[len] = join(&import->arena, merge.left, cria_str_of(" "), merge.right);
        if (!merges[len++].data) return cria_no_memory(import->err);
    }
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.merges", CRIA_META_STRING, merges, len);
    return CRIA_OK;
}

/* llama.cpp merges a SentencePiece vocabulary by score, so each token scores by the first merge that makes it. */
static cria_status score_by_merges(table *t) {
    cria_import *import = t->import;
    cria_map ids = {0};
    bool has_memory = true;
    for (cria_token id = 0; id < t->entries.len && has_memory; id++)
        has_memory = cria_map_put(&ids, t->entries.data[id].spelling, id);
    for (size_t rank = import->declared.merges.len; rank > 0 && has_memory; rank--) {
        cria_listed_merge merge = import->declared.merges.data[rank - 1];
        cria_str joined = join(&import->arena, merge.left, cria_str_of(""), merge.right);
        has_memory = joined.data;
        cria_token id = has_memory ? cria_map_get(&ids, joined) : CRIA_MAP_ABSENT;
        if (id < t->entries.len) t->entries.data[id].score = -(double)rank;
    }
    cria_map_deinit(&ids);
    return has_memory ? CRIA_OK : cria_no_memory(import->err);
}

/* ---- Writing ---- */

/* GGUF marks the pieces that start a word, where WordPiece marks those that continue one. */
static cria_str respell_wordpiece(cria_arena *arena, cria_str spelling, cria_str prefix) {
    if (cria_str_starts_with(spelling, prefix) && spelling.len > prefix.len)
        return cria_str_slice(spelling, prefix.len, spelling.len);
    return join(arena, cria_str_of(CRIA_METASPACE), cria_str_of(""), spelling);
}

static cria_str name_unused(cria_arena *arena, cria_token id) {
    const char *name = cria_arena_printf(arena, "[PAD%u]", id);
    return (cria_str){name, name ? strlen(name) : 0};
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
    bool is_wordpiece = cria_field_is(import->model, "type", "WordPiece");
    cria_str prefix = cria_field_str(import->model, "continuing_subword_prefix");
    if (is_wordpiece && prefix.len == 0)
        return cria_fail(import->err, CRIA_ERR_UNSUPPORTED,
                         "WordPiece without continuing_subword_prefix is not supported");
    size_t len = import->n_vocab = t->entries.len;
    import->spellings = cria_arena_alloc(&import->arena, len, sizeof *import->spellings);
    cria_str *stored = cria_arena_alloc(&import->arena, len, sizeof *stored);
    int32_t *kinds = cria_arena_alloc(&import->arena, len, sizeof *kinds);
    if (!import->spellings || !stored || !kinds) return cria_no_memory(import->err);
    for (cria_token id = 0; id < len; id++) {
        const entry *token = &t->entries.data[id];
        kinds[id] = (int32_t)token->kind;
        stored[id] = import->spellings[id] = token->spelling;
        if (token->kind == CRIA_TOKEN_NORMAL && is_wordpiece)
            stored[id] = respell_wordpiece(&import->arena, token->spelling, prefix);
        if (token->kind == CRIA_TOKEN_UNUSED) stored[id] = name_unused(&import->arena, id);
        if (!stored[id].data) return cria_no_memory(import->err);
    }
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.tokens", CRIA_META_STRING, stored, len);
    cria_metadata_set_array(import->metadata, "tokenizer.ggml.token_type", CRIA_META_I32, kinds, len);
    return CRIA_OK;
}

static cria_status translate(table *t, size_t n_vocab) {
    bool is_scored_bpe = strcmp(t->import->gguf_model, "llama") == 0;
    CRIA_TRY(make_room(t, n_vocab));
    CRIA_TRY(read_model_tokens(t));
    CRIA_TRY(read_added_tokens(t));
    CRIA_TRY(write_tokens(t));
    if (cria_field_is(t->import->model, "type", "BPE")) CRIA_TRY(write_merges(t));
    if (is_scored_bpe) CRIA_TRY(score_by_merges(t));
    return is_scored_bpe || cria_field_is(t->import->model, "type", "Unigram") ? write_scores(t) : CRIA_OK;
}

cria_status cria_import_vocab(cria_import *import, size_t n_vocab) {
    if (n_vocab > CRIA_MAX_TOKENS)
        return cria_fail(import->err, CRIA_ERR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", n_vocab,
                         CRIA_MAX_TOKENS);
    size_t n_listed =
        import->declared.tokens.len + json_array_size(json_object_get(import->declared.rest, "added_tokens"));
    table t = {import, n_vocab ? n_vocab : cria_min(n_listed + MAX_UNLISTED_IDS, CRIA_MAX_TOKENS),
               .spelling = cria_pipeline_spelling(import->pipeline)};
    cria_status status = translate(&t, n_vocab);
    cria_free(t.entries.data);
    return status;
}

cria_token cria_import_find(const cria_import *import, cria_str spelling) {
    for (size_t end = import->n_vocab; end > 0 && spelling.len; end--)
        if (cria_str_equal(import->spellings[end - 1], spelling)) return (cria_token)(end - 1);
    return CRIA_NO_TOKEN;
}
