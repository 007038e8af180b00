#include "server/truncation.h"

#include <strings.h>

/* `truncate` is a switch, or in Cohere's API the end to cut. */
static bool read_switch(fields in, bool *keeps_end) {
    bool is_on = false;
    field_bool(in, "truncation", &is_on);
    if (!json_is_string(field_any(in, "truncate"))) {
        field_bool(in, "truncate", &is_on);
        return is_on;
    }
    const char *end = field_text(in, "truncate").data;
    *keeps_end = strcasecmp(end, "start") == 0;
    is_on = *keeps_end || strcasecmp(end, "end") == 0;
    if (!is_on && strcasecmp(end, "none") != 0) field_fail(in, "truncate", "must be true, false, NONE, START or END");
    return is_on;
}

static void read_side(fields in, const char *key, bool *keeps_end) {
    cria_str side = field_text(in, key);
    if (side.len == 0) return;
    *keeps_end = strcasecmp(side.data, "left") == 0;
    if (!*keeps_end && strcasecmp(side.data, "right") != 0) field_fail(in, key, "must be left or right");
}

truncation read_truncation(exchange *x) {
    truncation t = {CRIA_UNLIMITED, CRIA_UNLIMITED, false};
    uint32_t n_ctx = exchange_engine_info(x)->n_ctx_per_sequence;
    bool is_on = read_switch(x->in, &t.keeps_end);
    read_side(x->in, "truncation_direction", &t.keeps_end);
    read_side(x->in, "truncation_side", &t.keeps_end);
    field_count_or(x->in, "truncate_prompt_tokens", n_ctx, &t.max_tokens);
    field_count(x->in, "max_tokens_per_doc", &t.max_document_tokens);
    if (t.max_tokens == 0) field_fail(x->in, "truncate_prompt_tokens", "must be positive, or -1 for all that fits");
    if (t.max_document_tokens == 0) t.max_document_tokens = CRIA_UNLIMITED; /* vLLM's default. */
    if (is_on || t.max_tokens != CRIA_UNLIMITED || t.max_document_tokens != CRIA_UNLIMITED)
        t.max_tokens = (uint32_t)cria_min(t.max_tokens, n_ctx);
    return t;
}

typedef struct {
    size_t begin, len;
} stretch;

/* Where `filled` differs from `frame`. */
static stretch text_within(cria_token_span frame, cria_token_span filled) {
    size_t n_shared = cria_min(frame.len, filled.len), n_before = 0, n_after = 0;
    while (n_after < n_shared && frame.data[frame.len - 1 - n_after] == filled.data[filled.len - 1 - n_after])
        n_after++;
    while (n_before + n_after < n_shared && frame.data[n_before] == filled.data[n_before]) n_before++;
    return (stretch){n_before, filled.len - n_before - n_after};
}

/* A text always keeps a token, so that a limit too small for the frame does not give every text the same vector. */
static size_t room_for_texts(truncation t, size_t n_frame, size_t n_texts) {
    return cria_max(t.max_tokens, n_frame + n_texts) - n_frame;
}

static void shorten(truncation t, stretch text, size_t max_len, cria_token_array *tokens) {
    if (text.len <= max_len) return;
    size_t n_cut = text.len - max_len, first = text.begin + (t.keeps_end ? 0 : max_len);
    tokens->len -= n_cut;
    memmove(tokens->data + first, tokens->data + first + n_cut, (tokens->len - first) * sizeof *tokens->data);
}

void truncate_text(truncation t, cria_token_span frame, cria_token_array *tokens) {
    stretch text = text_within(frame, (cria_token_span){tokens->data, tokens->len});
    shorten(t, text, cria_min(room_for_texts(t, tokens->len - text.len, 1), t.max_document_tokens), tokens);
}

size_t truncate_pair(truncation t, cria_token_span frame, cria_token_span with_query, cria_token_array *tokens) {
    stretch document = text_within(with_query, (cria_token_span){tokens->data, tokens->len});
    stretch query = text_within(frame, with_query);
    query.len = cria_min(query.len, document.begin - cria_min(document.begin, query.begin));
    size_t room = room_for_texts(t, tokens->len - query.len - document.len, 2);
    size_t n_document = cria_min(document.len, t.max_document_tokens);
    size_t n_query = cria_min(query.len, cria_max(room / 2, room - cria_min(room, n_document)));
    shorten(t, document, cria_min(n_document, room - n_query), tokens);
    shorten(t, query, n_query, tokens);
    return query.len - n_query;
}
