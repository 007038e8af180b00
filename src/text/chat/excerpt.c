#include "text/chat/excerpt.h"

static cria_str rest_from(cria_str text, size_t at) {
    return cria_str_slice(text, at, text.len);
}

/* ---- By marks ---- */

cria_str cria_excerpt_before(cria_str text, const char *mark) {
    size_t at = cria_str_find(text, cria_str_of(mark));
    return cria_str_slice(text, 0, at == SIZE_MAX ? 0 : at);
}

cria_str cria_excerpt_after(cria_str text, const char *mark) {
    size_t at = cria_str_find(text, cria_str_of(mark));
    return rest_from(text, at == SIZE_MAX ? text.len : at + strlen(mark));
}

cria_str cria_excerpt_after_last(cria_str text, const char *mark) {
    do {
        text = cria_excerpt_after(text, mark);
    } while (*mark && cria_excerpt_has(text, mark));
    return text;
}

cria_str cria_excerpt_between(cria_str text, const char *first, const char *second) {
    return cria_excerpt_before(cria_excerpt_after(text, first), second);
}

cria_str cria_excerpt_without_start(cria_str text, cria_str start) {
    return cria_str_starts_with(text, start) ? rest_from(text, start.len) : text;
}

cria_str cria_excerpt_without_end(cria_str text, cria_str end) {
    return cria_str_ends_with(text, end) ? cria_str_slice(text, 0, text.len - end.len) : text;
}

cria_str cria_excerpt_trim_start(cria_str text) {
    while (text.len && cria_is_blank(text.data[0])) text = rest_from(text, 1);
    return text;
}

cria_str cria_excerpt_trim_end(cria_str text) {
    while (text.len && cria_is_blank(text.data[text.len - 1])) text.len--;
    return text;
}

cria_str cria_excerpt_trim(cria_str text) {
    return cria_excerpt_trim_start(cria_excerpt_trim_end(text));
}

/* ---- By tokens ---- */

static bool is_punctuation(char byte) {
    return !cria_is_alphanumeric(byte) && !cria_is_blank(byte);
}

cria_token cria_excerpt_leading_token(const cria_tokenizer *tokenizer, cria_str text, size_t *len) {
    for (*len = cria_min(text.len, CRIA_MAX_MARKUP_TOKEN_BYTES); *len && is_punctuation(text.data[0]); --*len) {
        if (!is_punctuation(text.data[*len - 1])) continue;
        cria_token token = cria_tokenizer_find_added(tokenizer, cria_str_slice(text, 0, *len));
        if (token != CRIA_NO_TOKEN) return token;
    }
    *len = 0;
    return CRIA_NO_TOKEN;
}

cria_str cria_excerpt_until_stop(const cria_tokenizer *tokenizer, cria_str text) {
    for (size_t at = 0, len; at < text.len; at += cria_max(len, 1)) {
        cria_token token = cria_excerpt_leading_token(tokenizer, rest_from(text, at), &len);
        if (token != CRIA_NO_TOKEN && cria_tokenizer_ends_generation(tokenizer, token))
            return cria_str_slice(text, 0, at);
    }
    return text;
}

/* ---- By comparison ---- */

static bool is_within_brackets(cria_str text, size_t at, char open, char close) {
    const char stops[] = {open, close, ' ', '\n', '"', '\0'};
    size_t begin = at, end = at;
    while (begin > 0 && !strchr(stops, text.data[begin - 1])) begin--;
    while (end < text.len && !strchr(stops, text.data[end])) end++;
    return begin > 0 && text.data[begin - 1] == open && end < text.len && text.data[end] == close;
}

static bool can_cut(const cria_tokenizer *tokenizer, cria_str text, size_t at) {
    if (at == 0 || at == text.len) return true;
    bool is_within_character = ((uint8_t)text.data[at] & 0xC0) == 0x80;
    if (is_within_character || (cria_is_alphanumeric(text.data[at - 1]) && cria_is_alphanumeric(text.data[at])) ||
        is_within_brackets(text, at, '<', '>') || is_within_brackets(text, at, '[', ']'))
        return false;
    for (size_t begin = at - cria_min(at, CRIA_MAX_MARKUP_TOKEN_BYTES), len; begin < at; begin++) {
        cria_excerpt_leading_token(tokenizer, rest_from(text, begin), &len);
        if (begin + len > at) return false;
    }
    return true;
}

cria_str cria_excerpt_shared_start(const cria_tokenizer *tokenizer, cria_str a, cria_str b) {
    size_t len = 0;
    while (len < cria_min(a.len, b.len) && a.data[len] == b.data[len]) len++;
    while (!can_cut(tokenizer, a, len) || !can_cut(tokenizer, b, len)) len--;
    return cria_str_slice(a, 0, len);
}

cria_str cria_excerpt_shared_end(const cria_tokenizer *tokenizer, cria_str a, cria_str b) {
    size_t len = 0;
    while (len < cria_min(a.len, b.len) && a.data[a.len - 1 - len] == b.data[b.len - 1 - len]) len++;
    /* What directly follows a word closes it, as in "<|close|>answer<|sep|>". */
    while (len && (!can_cut(tokenizer, a, a.len - len) || !can_cut(tokenizer, b, b.len - len) ||
                   (len < a.len && len < b.len && cria_is_alphanumeric(a.data[a.len - len - 1]) &&
                    cria_is_alphanumeric(b.data[b.len - len - 1]))))
        len--;
    return rest_from(a, a.len - len);
}

/* ---- By pieces ---- */

static bool begins_piece(cria_str text, size_t at) {
    char before = text.data[at - 1], here = text.data[at];
    return before == '\n' || ((here == '<' || here == '[') && (before == '>' || before == ']' || before == ' '));
}

cria_str cria_excerpt_first_piece(cria_str text) {
    text = cria_excerpt_trim(text);
    size_t end = cria_min(1, text.len);
    while (end < text.len && !begins_piece(text, end)) end++;
    return cria_excerpt_trim_end(cria_str_slice(text, 0, end));
}

cria_str cria_excerpt_last_piece(cria_str text) {
    text = cria_excerpt_trim(text);
    size_t begin = text.len - cria_min(1, text.len);
    while (begin > 0 && !begins_piece(text, begin)) begin--;
    return cria_excerpt_trim_start(rest_from(text, begin));
}
