/* One text's way through the parts of a tokenizer. */
#include "text/tokenizer/tokenizer.h"

#include "base/utf8.h"
#include "text/tokenizer/parts.h"

typedef struct {
    const cria_tokenizer *tokenizer;
    cria_normalizer_scratch normalizing;
    cria_buffer normalized, normalized_quoting;
    cria_word_sink words;
    cria_token_sink tokens;
    cria_error *err;
} encoder;

typedef struct {
    cria_encode_input input;
    cria_edges edges;
} stretch;

typedef cria_status (*stage)(encoder *e, stretch text);

static stretch part_of(stretch whole, size_t begin, size_t end) {
    stretch part = whole;
    part.input.text = cria_str_slice(whole.input.text, begin, end);
    if (part.input.is_quoted) part.input.is_quoted += begin;
    if (begin > 0) part.edges.starts_text = part.edges.starts_segment = false;
    if (end < whole.input.text.len) part.edges.ends_segment = false;
    return part;
}

static cria_status push(encoder *e, cria_token token) {
    return cria_array_push(e->tokens.out, token) ? CRIA_OK : cria_no_memory(e->err);
}

/* Emits the set's tokens, and hands what lies between them to the next stage. */
static cria_status cut_at_added(encoder *e, const cria_added_set *set, stretch whole, stage next) {
    for (size_t at = 0; at < whole.input.text.len;) {
        cria_added_match match = cria_added_find(set, whole.input, at);
        stretch between = part_of(whole, at, match.begin);
        between.edges.starts_segment |= at > 0;
        between.edges.ends_segment |= match.token != CRIA_NO_TOKEN;
        if (match.begin > at) CRIA_TRY(next(e, between));
        if (match.token != CRIA_NO_TOKEN) CRIA_TRY(push(e, match.token));
        at = match.end;
    }
    return CRIA_OK;
}

static cria_status encode_word(void *user, cria_str word, cria_error *err) {
    encoder *e = user;
    if (cria_subword_encode(&e->tokenizer->model, word, &e->tokens)) return CRIA_OK;
    if (!e->tokens.is_too_long) return cria_no_memory(err);
    return cria_fail(err, CRIA_ERR_LIMIT,
                     "the text has an unbroken word that is longer than the limit of %d characters", CRIA_MAX_RUN_LEN);
}

static cria_status encode_normalized(encoder *e, stretch text) {
    return cria_split(&e->tokenizer->splitter, text.input.text, text.edges, &e->words, e->err);
}

static cria_status normalize(encoder *e, stretch *text) {
    text->input.is_quoted = NULL;
    return cria_normalize(&e->tokenizer->normalizer, &e->normalizing, text->edges, &text->input.text, e->err);
}

/* Normalises quoted and unquoted runs apart, so that it stays known which bytes are quoted. */
static cria_status normalize_with_quoting(encoder *e, stretch *whole) {
    cria_str text = whole->input.text;
    const uint8_t *is_quoted = whole->input.is_quoted;
    cria_buffer_truncate(&e->normalized, 0);
    cria_buffer_truncate(&e->normalized_quoting, 0);
    for (size_t begin = 0, end = 0; begin < text.len; begin = end) {
        while (end < text.len && !is_quoted[end] == !is_quoted[begin]) cria_next_character(text, &end);
        stretch run = part_of(*whole, begin, end);
        CRIA_TRY(normalize(e, &run));
        cria_buffer_append(&e->normalized, run.input.text);
        for (size_t i = 0; i < run.input.text.len; i++)
            cria_buffer_append_byte(&e->normalized_quoting, (char)is_quoted[begin]);
    }
    whole->input.text = cria_buffer_view(&e->normalized);
    whole->input.is_quoted = (const uint8_t *)e->normalized_quoting.data;
    return e->normalized.failed || e->normalized_quoting.failed ? cria_no_memory(e->err) : CRIA_OK;
}

static cria_status encode_valid(encoder *e, stretch text) {
    const cria_added_set *set = &e->tokenizer->added.normalized;
    CRIA_TRY(text.input.is_quoted && set->tokens.len ? normalize_with_quoting(e, &text) : normalize(e, &text));
    return cut_at_added(e, set, text, encode_normalized);
}

static cria_status encode_segment(encoder *e, stretch segment) {
    cria_str text = segment.input.text;
    for (size_t at = 0; at < text.len; at++) {
        size_t begin = at;
        at += cria_utf8_valid_len(cria_str_slice(text, at, text.len));
        CRIA_TRY(encode_valid(e, part_of(segment, begin, at)));
        cria_str stray = cria_str_slice(text, at, cria_min(at + 1, text.len));
        if (!cria_subword_encode_bytes(&e->tokenizer->model, stray, &e->tokens)) return cria_no_memory(e->err);
    }
    return CRIA_OK;
}

static cria_status encode_text(encoder *e, cria_encode_input input) {
    if (input.text.len > CRIA_MAX_TEXT_BYTES)
        return cria_fail(e->err, CRIA_ERR_LIMIT, "the text has %zu bytes; the tokenizer takes at most %d",
                         input.text.len, CRIA_MAX_TEXT_BYTES);
    return cut_at_added(e, &e->tokenizer->added.raw, (stretch){input, {true, true, true}}, encode_segment);
}

/* A failure leaves `out` at the length it had. */
static cria_status encode_in_frame(const cria_tokenizer *tokenizer, cria_token_span frame,
                                   const cria_encode_input *texts, cria_token_array *out, uint32_t *last_text_index,
                                   cria_error *err) {
    encoder e = {
        .tokenizer = tokenizer, .words = {.take = encode_word, .user = &e}, .tokens = {.out = out}, .err = err};
    size_t n_before = out->len;
    cria_status status = CRIA_OK;
    for (size_t i = 0; i < frame.len && status == CRIA_OK; i++) {
        bool is_text = frame.data[i] >= CRIA_FIRST_TEXT;
        if (is_text && last_text_index) *last_text_index = (uint32_t)out->len;
        status = is_text ? encode_text(&e, texts[frame.data[i] - CRIA_FIRST_TEXT]) : push(&e, frame.data[i]);
    }
    if (status != CRIA_OK) out->len = n_before;
    cria_normalizer_scratch_deinit(&e.normalizing);
    cria_buffer_deinit(&e.normalized);
    cria_buffer_deinit(&e.normalized_quoting);
    cria_word_sink_deinit(&e.words);
    cria_token_sink_deinit(&e.tokens);
    return status;
}

cria_status cria_tokenizer_encode(const cria_tokenizer *tokenizer, cria_encode_input input, cria_token_array *out,
                                  cria_error *err) {
    static const cria_token bare[] = {CRIA_FIRST_TEXT};
    cria_token_span frame = {bare, CRIA_COUNT(bare)};
    if (input.flags & CRIA_ADD_SPECIAL)
        frame = (cria_token_span){tokenizer->single_frame.data, tokenizer->single_frame.len};
    return encode_in_frame(tokenizer, frame, &input, out, NULL, err);
}

/* Only the prompt's own text can yield control tokens. */
static cria_status encode_in_prompt(const cria_tokenizer *tokenizer, const cria_encode_input texts[2],
                                    cria_token_array *out, cria_error *err) {
    static const cria_str places[] = {CRIA_STR("{query}"), CRIA_STR("{document}")};
    cria_str rest = cria_buffer_view(&tokenizer->pair_prompt);
    cria_buffer filled = {0};
    size_t begins[2];
    for (size_t i = 0; i < 2; i++) {
        size_t at = cria_str_find(rest, places[i]);
        if (at == SIZE_MAX) {
            cria_buffer_deinit(&filled);
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the reranker's prompt must hold {query} and then {document}");
        }
        cria_buffer_append(&filled, cria_str_slice(rest, 0, at));
        begins[i] = filled.len;
        cria_buffer_append(&filled, texts[i].text);
        rest = cria_str_slice(rest, at + places[i].len, rest.len);
    }
    cria_buffer_append(&filled, rest);

    uint8_t *is_quoted = filled.failed ? NULL : cria_calloc(filled.len, sizeof *is_quoted);
    for (size_t i = 0; is_quoted && i < 2; i++) memset(is_quoted + begins[i], 1, texts[i].text.len);
    cria_encode_input input = {cria_buffer_view(&filled), CRIA_PARSE_SPECIAL, is_quoted};
    cria_status status = is_quoted ? cria_tokenizer_encode(tokenizer, input, out, err) : cria_no_memory(err);
    cria_free(is_quoted);
    cria_buffer_deinit(&filled);
    return status;
}

cria_status cria_tokenizer_encode_pair(const cria_tokenizer *tokenizer, cria_str first, cria_str second,
                                       cria_token_array *out, uint32_t *second_segment, cria_error *err) {
    cria_encode_input texts[] = {{.text = first}, {.text = second}};
    if (tokenizer->pair_prompt.len) {
        *second_segment = CRIA_UNLIMITED;
        return encode_in_prompt(tokenizer, texts, out, err);
    }
    cria_token_span frame = {tokenizer->pair_frame.data, tokenizer->pair_frame.len};
    return encode_in_frame(tokenizer, frame, texts, out, second_segment, err);
}
