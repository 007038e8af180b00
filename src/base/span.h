/* span.h: small operations on numbers and on the views of cria.h. */
#pragma once

#include "cria.h"

#include <string.h>

#define CRIA_COUNT(array) (sizeof(array) / sizeof *(array))

/* For "%.*s". Long text is cut, since it goes into a one-line message. */
#define CRIA_STR_ARG(text) (int)cria_min((text).len, 200), (text).data ? (text).data : ""
/* An initialiser for a string literal. */
// clang-format off
#define CRIA_STR(literal) {"" literal, sizeof(literal) - 1}
// clang-format on

static inline size_t cria_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t cria_max(size_t a, size_t b) {
    return a > b ? a : b;
}

/* NaN gives `lowest`, so the result can always be converted to an integer. */
static inline float cria_within(float x, float lowest, float highest) {
    x = x > lowest ? x : lowest;
    return x < highest ? x : highest;
}

static inline size_t cria_ceil_div(size_t a, size_t b) {
    return (a + b - 1) / b;
}

static inline size_t cria_round_up(size_t a, size_t multiple) {
    return cria_ceil_div(a, multiple) * multiple;
}

/* NULL gives the empty view. */
static inline cria_str cria_str_of(const char *text) {
    return (cria_str){text ? text : "", text ? strlen(text) : 0};
}

static inline cria_str cria_str_slice(cria_str text, size_t begin, size_t end) {
    return (cria_str){text.data + begin, end - begin};
}

static inline bool cria_str_equal(cria_str a, cria_str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool cria_str_is(cria_str text, const char *other) {
    return cria_str_equal(text, cria_str_of(other));
}

/* `words` are separated by spaces. */
static inline bool cria_str_is_among(cria_str text, const char *words) {
    for (size_t len; *words; words += len + (words[len] == ' '))
        if (cria_str_equal(text, (cria_str){words, len = strcspn(words, " ")})) return true;
    return false;
}

static inline bool cria_str_starts_with(cria_str text, cria_str prefix) {
    return text.len >= prefix.len && cria_str_equal((cria_str){text.data, prefix.len}, prefix);
}

static inline bool cria_str_ends_with(cria_str text, cria_str suffix) {
    return text.len >= suffix.len && cria_str_equal(cria_str_slice(text, text.len - suffix.len, text.len), suffix);
}

/* The offset of the first match, or SIZE_MAX. */
static inline size_t cria_str_find(cria_str text, cria_str needle) {
    if (needle.len == 0) return 0;
    const char *match = text.len ? memmem(text.data, text.len, needle.data, needle.len) : NULL;
    return match ? (size_t)(match - text.data) : SIZE_MAX;
}
