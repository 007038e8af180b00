#include "text/tokenizer/tokenizer.h"

#include "base/utf8.h"
#include "text/tokenizer/from_keys.h"
#include "text/tokenizer/parts.h"

static cria_status read_frame(const json_t *declared, size_t n_texts, size_t n_vocab, cria_token_array *frame,
                              cria_error *err) {
    size_t n_found = 0;
    for (size_t i = 0; i < json_array_size(declared); i++) {
        const json_t *item = json_array_get(declared, i);
        cria_token token = cria_json_token(item, n_vocab);
        if (cria_str_is(cria_json_str(item), "A")) token = CRIA_FIRST_TEXT;
        if (cria_str_is(cria_json_str(item), "B") && n_texts == 2) token = CRIA_SECOND_TEXT;
        if (token == CRIA_NO_TOKEN)
            return cria_fail(err, CRIA_ERR_CORRUPT,
                             "the tokenizer's post-processor adds a token outside the vocabulary");
        if (!cria_array_push(frame, token)) return cria_no_memory(err);
        n_found += token >= CRIA_FIRST_TEXT;
    }
    if (n_found == n_texts) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT, "the tokenizer's post-processor has %zu texts in place of %zu", n_found,
                     n_texts);
}

static cria_status read_pair_prompt(const cria_metadata *metadata, cria_buffer *out, cria_error *err) {
    cria_str prompt = {0};
    CRIA_TRY(cria_metadata_string(metadata, "tokenizer.chat_template.rerank", &prompt, err));
    if (prompt.len) cria_buffer_append(out, prompt);
    return out->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status init(cria_tokenizer *t, const cria_metadata *metadata, json_t **pipeline_to_release,
                        cria_error *err) {
    cria_stored_vocab stored;
    CRIA_TRY(cria_stored_vocab_read(metadata, &stored, err));
    CRIA_TRY(cria_pipeline_from_keys(metadata, stored, pipeline_to_release, err));
    const json_t *pipeline = *pipeline_to_release;
    t->prefix = cria_pipeline_prefix(pipeline);
    CRIA_TRY(cria_normalizer_init(&t->normalizer, json_object_get(pipeline, "normalizer"), metadata, err));
    CRIA_TRY(cria_splitter_init(&t->splitter, json_object_get(pipeline, "pre_tokenizer"), err));
    CRIA_TRY(cria_vocab_init(&t->vocab, stored, pipeline, err));
    CRIA_TRY(cria_roles_init(&t->roles, metadata, pipeline, &t->vocab, err));
    CRIA_TRY(cria_added_init(&t->added, json_object_get(pipeline, "added_tokens"), &t->vocab, &t->normalizer, err));
    CRIA_TRY(cria_subword_init(&t->model, json_object_get(pipeline, "model"), metadata, &t->vocab, err));
    CRIA_TRY(read_frame(json_object_get(pipeline, "single"), 1, t->vocab.len, &t->single_frame, err));
    CRIA_TRY(read_frame(json_object_get(pipeline, "pair"), 2, t->vocab.len, &t->pair_frame, err));
    return read_pair_prompt(metadata, &t->pair_prompt, err);
}

cria_status cria_tokenizer_create(const cria_metadata *metadata, cria_tokenizer **out, cria_error *err) {
    json_t *pipeline = NULL;
    *out = cria_calloc(1, sizeof **out);
    cria_status status = *out ? init(*out, metadata, &pipeline, err) : cria_no_memory(err);
    json_decref(pipeline);
    if (status == CRIA_OK) return status;
    cria_tokenizer_destroy(*out);
    *out = NULL;
    return status;
}

void cria_tokenizer_destroy(cria_tokenizer *tokenizer) {
    if (!tokenizer) return;
    cria_vocab_deinit(&tokenizer->vocab);
    cria_roles_deinit(&tokenizer->roles);
    cria_added_deinit(&tokenizer->added);
    cria_normalizer_deinit(&tokenizer->normalizer);
    cria_splitter_deinit(&tokenizer->splitter);
    cria_subword_deinit(&tokenizer->model);
    cria_free(tokenizer->single_frame.data);
    cria_free(tokenizer->pair_frame.data);
    cria_buffer_deinit(&tokenizer->pair_prompt);
    cria_free(tokenizer);
}

static bool is_added(const cria_tokenizer *tokenizer, cria_token token) {
    cria_token_kind kind = cria_tokenizer_kind(tokenizer, token);
    return kind == CRIA_TOKEN_CONTROL || kind == CRIA_TOKEN_USER_DEFINED;
}

/* Whether encoding puts a space before tokens.data[index]. */
static bool follows_added_space(const cria_tokenizer *tokenizer, cria_token_span tokens, size_t index) {
    if (tokenizer->prefix == CRIA_PREFIX_NONE || is_added(tokenizer, tokens.data[index])) return false;
    if (index == 0 || (index == 1 && tokens.data[0] == tokenizer->single_frame.data[0])) return true;
    return tokenizer->prefix == CRIA_PREFIX_SEGMENTS && is_added(tokenizer, tokens.data[index - 1]);
}

cria_status cria_tokenizer_decode(const cria_tokenizer *tokenizer, cria_token_span tokens, cria_buffer *out,
                                  cria_error *err) {
    for (size_t i = 0; i < tokens.len; i++)
        if (tokens.data[i] >= tokenizer->vocab.len)
            return cria_fail(err, CRIA_ERR_INVALID, "token %zu has id %u, outside the vocabulary of %zu", i,
                             tokens.data[i], tokenizer->vocab.len);
    cria_buffer bytes = {0};
    for (size_t i = 0; i < tokens.len; i++) {
        cria_str next = cria_tokenizer_bytes(tokenizer, tokens.data[i]);
        bool drops_space = next.len && next.data[0] == ' ' && follows_added_space(tokenizer, tokens, i);
        cria_buffer_append(&bytes, cria_str_slice(next, drops_space, next.len));
    }
    cria_utf8_repair(cria_buffer_view(&bytes), false, out);
    bool failed = bytes.failed || out->failed;
    cria_buffer_deinit(&bytes);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

size_t cria_tokenizer_n_vocab(const cria_tokenizer *tokenizer) {
    return tokenizer->vocab.len;
}

cria_str cria_tokenizer_bytes(const cria_tokenizer *tokenizer, cria_token token) {
    return tokenizer->vocab.bytes[token];
}

cria_token_kind cria_tokenizer_kind(const cria_tokenizer *tokenizer, cria_token token) {
    return tokenizer->vocab.kinds[token];
}

bool cria_tokenizer_ends_generation(const cria_tokenizer *tokenizer, cria_token token) {
    return cria_roles_end_generation(&tokenizer->roles, token);
}

cria_token cria_tokenizer_find_added(const cria_tokenizer *tokenizer, cria_str spelling) {
    cria_token token = cria_vocab_find(&tokenizer->vocab, spelling);
    return token != CRIA_NO_TOKEN && is_added(tokenizer, token) ? token : CRIA_NO_TOKEN;
}

cria_token cria_tokenizer_special(const cria_tokenizer *tokenizer, cria_special role) {
    return (unsigned)role < CRIA_N_SPECIALS ? tokenizer->roles.specials[role] : CRIA_NO_TOKEN;
}

bool cria_tokenizer_adds_bos(const cria_tokenizer *tokenizer) {
    return tokenizer->single_frame.data[0] == tokenizer->roles.specials[CRIA_SPECIAL_BOS];
}

cria_token_span cria_tokenizer_end_tokens(const cria_tokenizer *tokenizer) {
    return (cria_token_span){tokenizer->roles.end_tokens.data, tokenizer->roles.end_tokens.len};
}

cria_token_span cria_tokenizer_suppressed(const cria_tokenizer *tokenizer) {
    return (cria_token_span){tokenizer->roles.suppressed.data, tokenizer->roles.suppressed.len};
}
