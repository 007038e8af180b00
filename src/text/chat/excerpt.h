/* excerpt.h: cutting a trial's rendering into parts, never through a tag, a word or a token. Results are views. */
#pragma once

#include "base/span.h"
#include "text/tokenizer/tokenizer.h"

static inline bool cria_is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline bool cria_is_alphanumeric(char byte) {
    return (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static inline bool cria_excerpt_has(cria_str text, const char *mark) {
    return cria_str_find(text, cria_str_of(mark)) != SIZE_MAX;
}

/* All four are empty if the text lacks a mark. */
cria_str cria_excerpt_before(cria_str text, const char *mark);
cria_str cria_excerpt_after(cria_str text, const char *mark);
cria_str cria_excerpt_after_last(cria_str text, const char *mark);
cria_str cria_excerpt_between(cria_str text, const char *first, const char *second);

/* These leave a text that does not begin or end so as it is. */
cria_str cria_excerpt_without_start(cria_str text, cria_str start);
cria_str cria_excerpt_without_end(cria_str text, cria_str end);
cria_str cria_excerpt_trim_start(cria_str text);
cria_str cria_excerpt_trim_end(cria_str text);
cria_str cria_excerpt_trim(cria_str text);

/* The longest start or end of `a` that `b` has too. */
cria_str cria_excerpt_shared_start(const cria_tokenizer *tokenizer, cria_str a, cria_str b);
cria_str cria_excerpt_shared_end(const cria_tokenizer *tokenizer, cria_str a, cria_str b);

/* Pieces of markup end with a line, or where another tag begins: "<a>word<b>" is one, and "<a><b>" two. */
cria_str cria_excerpt_first_piece(cria_str text);
cria_str cria_excerpt_last_piece(cria_str text);

enum { CRIA_MAX_MARKUP_TOKEN_BYTES = 64 };

/* The longest added token that the text begins with, of those with punctuation at both ends; or CRIA_NO_TOKEN. */
cria_token cria_excerpt_leading_token(const cria_tokenizer *tokenizer, cria_str text, size_t *len);
/* What a model would write of the text: all before the first token that ends generation. */
cria_str cria_excerpt_until_stop(const cria_tokenizer *tokenizer, cria_str text);

static inline bool cria_is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}
