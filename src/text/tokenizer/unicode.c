#include "text/tokenizer/unicode.h"

#include "base/array.h"
#include "base/span.h"

#include <utf8proc.h>

typedef struct {
    uint32_t first, last;
} range;

#include "text/tokenizer/unicode_tables.inc"

#define IS_IN(table, character) is_in(table, CRIA_COUNT(table), character)

static bool is_in(const range *ranges, size_t len, uint32_t character) {
    if (character < ranges[0].first) return false;
    for (size_t half; (half = len / 2); len -= half) ranges += ranges[half].first <= character ? half : 0;
    return character <= ranges->last;
}

static bool has_category(uint32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category((int32_t)character);
    return category >= first && category <= last;
}

bool cria_is_whitespace(uint32_t character) {
    if (character <= 0x85) return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
    return has_category(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool cria_is_number(uint32_t character) {
    if (character < 0x80) return character >= '0' && character <= '9';
    return has_category(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool cria_is_word_character(uint32_t character) {
    static const range joiners_and_enclosed_letters[] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    return has_category(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           has_category(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) ||
           IS_IN(joiners_and_enclosed_letters, character);
}

bool cria_is_punctuation(uint32_t character) {
    return IS_IN(punctuation, character);
}

bool cria_is_mark(uint32_t character) {
    return IS_IN(marks, character);
}

bool cria_is_nonspacing_mark(uint32_t character) {
    return IS_IN(nonspacing_marks, character);
}

bool cria_is_invisible(uint32_t character) {
    return IS_IN(invisible, character);
}

bool cria_is_ideograph(uint32_t character) {
    return IS_IN(ideographs, character);
}

uint32_t cria_peek_character(cria_str text) {
    int32_t character;
    return utf8proc_iterate((const uint8_t *)text.data, (ssize_t)text.len, &character) > 0 ? (uint32_t)character : 0;
}

cria_str cria_strip_left(cria_str text) {
    size_t at = 0;
    while (cria_is_whitespace(cria_peek_character(cria_str_slice(text, at, text.len)))) cria_next_character(text, &at);
    return cria_str_slice(text, at, text.len);
}

cria_str cria_strip_right(cria_str text) {
    while (text.len) {
        size_t last = cria_utf8_previous(text, text.len);
        if (cria_strip_left(cria_str_slice(text, last, text.len)).len) break;
        text.len = last;
    }
    return text;
}

/* ---- Normal forms ---- */

enum { LONGEST_DECOMPOSITION = 18, N_COMBINING_CLASSES = 256 };

typedef CRIA_ARRAY(int32_t) character_array;

static int combining_class(int32_t character) {
    return IS_IN(normalisable, (uint32_t)character) ? utf8proc_get_property(character)->combining_class : 0;
}

/* A counting sort: utf8proc's own ordering is quadratic in a run of marks. */
static void sort_marks(int32_t *run, size_t len, int32_t *scratch) {
    size_t starts[N_COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < len; i++) starts[combining_class(run[i]) + 1]++;
    for (size_t i = 0; i < N_COMBINING_CLASSES; i++) starts[i + 1] += starts[i];
    for (size_t i = 0; i < len; i++) scratch[starts[combining_class(run[i])]++] = run[i];
    memcpy(run, scratch, len * sizeof *run);
}

/* Puts decomposed characters in order, composes them if the form says so, and moves them to `out`. */
static void flush(character_array *pending, cria_normal_form form, cria_buffer *out) {
    size_t len = pending->len;
    if (!cria_array_reserve(pending, len)) out->failed = true;
    pending->len = 0;
    if (out->failed) return;
    for (size_t begin = 0, end = 0; begin < len; begin = ++end) {
        while (end < len && combining_class(pending->data[end])) end++;
        if (end - begin > 1) sort_marks(pending->data + begin, end - begin, pending->data + len);
    }
    if (form == CRIA_NFC || form == CRIA_NFKC)
        len = (size_t)utf8proc_normalize_utf32(pending->data, (ssize_t)len, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < len; i++) cria_buffer_append_code_point(out, (uint32_t)pending->data[i]);
}

static bool push_decomposed(character_array *pending, uint32_t character, cria_normal_form form) {
    if (!IS_IN(normalisable, character)) return cria_array_push(pending, (int32_t)character);
    if (!cria_array_reserve(pending, LONGEST_DECOMPOSITION)) return false;
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form == CRIA_NFKD || form == CRIA_NFKC ? UTF8PROC_COMPAT : 0);
    pending->len += (size_t)utf8proc_decompose_char((int32_t)character, pending->data + pending->len,
                                                    LONGEST_DECOMPOSITION, options, NULL);
    return true;
}

static size_t skip_while_normalisable_is(bool wanted, cria_str text, size_t at) {
    for (size_t next = at; at < text.len && IS_IN(normalisable, cria_next_character(text, &next)) == wanted;) at = next;
    return at;
}

/* Only runs of normalisable characters can change, each together with the one character before it. */
void cria_append_normal_form(cria_buffer *out, cria_str text, cria_normal_form form) {
    character_array pending = {0};
    for (size_t at = 0; at < text.len && !out->failed;) {
        size_t begin = skip_while_normalisable_is(false, text, at), end = skip_while_normalisable_is(true, text, begin);
        if (begin > at && begin < end) begin = cria_utf8_previous(text, begin);
        cria_buffer_append(out, cria_str_slice(text, at, begin));
        for (at = begin; at < end && !out->failed;)
            if (!push_decomposed(&pending, cria_next_character(text, &at), form)) out->failed = true;
        if (pending.len) flush(&pending, form, out);
    }
    cria_free(pending.data);
}
