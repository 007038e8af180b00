/* pattern.h: what a normaliser replaces or a splitter cuts at: a string, a regular expression or a class of characters.
 * A zeroed pattern or search is empty. Threads: a pattern may be shared, a search may not. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/unicode.h"

#include <pcre2.h>

/* Cohere's: groups of three digits, counted from a number's end. */
#define CRIA_AYA_DIGITS_PATTERN "\\d{1,3}(?=(?:\\d{3})*\\b)"

/* Makes PCRE2 allocate as the rest of the library does. NULL when memory runs out; the caller frees it. */
pcre2_general_context *cria_pattern_allocator(void);

typedef struct {
    pcre2_code *regex;
    cria_character_class class; /* Otherwise, one character of this class. */
} cria_pattern;

/* `declared` is {"String": ...} or {"Regex": ...}, in Oniguruma's dialect as in tokenizer.json. */
cria_status cria_pattern_init(cria_pattern *pattern, const json_t *declared, cria_error *err);
cria_status cria_pattern_init_string(cria_pattern *pattern, cria_str string, cria_error *err);
cria_status cria_pattern_init_regex(cria_pattern *pattern, cria_str regex, cria_error *err);
void cria_pattern_deinit(cria_pattern *pattern);

/* Working memory for matching. */
typedef struct {
    pcre2_match_data *data;
    pcre2_match_context *limits;
} cria_search;

void cria_search_deinit(cria_search *search);

/* Zeroed before the first match in a text. */
typedef struct {
    bool found;
    size_t begin, end; /* Both are the text's length when nothing was found. */
} cria_match;

/* Moves to the next match in `text`, which is valid UTF-8. Matches may be empty. */
cria_status cria_pattern_next(const cria_pattern *pattern, cria_search *search, cria_str text, cria_match *match,
                              cria_error *err);
