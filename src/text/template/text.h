/* text.h: strings that know which of their bytes came from the caller. They are valid UTF-8 and never change.
 * Every operation of the template language builds its result from slices and appends, which is how the knowledge
 * survives them all. */
#pragma once

#include "base/span.h"
#include "base/utf8.h"
#include "text/template/run.h"

/* Zeroed means empty. */
typedef struct {
    cria_str str;
    struct jinja_store *store; /* Holds the bytes and their flags. NULL for text that is all the template's own. */
} jinja_text;

/* Borrows `str`. */
static inline jinja_text cria_jinja_own(cria_str str) {
    return (jinja_text){str, NULL};
}

static inline jinja_text cria_jinja_slice(jinja_text text, size_t begin, size_t end) {
    return begin < end ? (jinja_text){cria_str_slice(text.str, begin, end), text.store} : (jinja_text){0};
}

/* One flag per byte, or NULL if none is set. */
const char *cria_jinja_quoted_flags(jinja_text text);
bool cria_jinja_is_quoted(jinja_text text, size_t offset);

/* These make *text a longer string, and leave every copy of the old one as it was. */
void cria_jinja_append(jinja_run *run, jinja_text *text, jinja_text more);
void cria_jinja_append_as(jinja_run *run, jinja_text *text, cria_str more, bool is_quoted);
void cria_jinja_append_own(jinja_run *run, jinja_text *text, const char *more);
void cria_jinja_append_code_point(jinja_run *run, jinja_text *text, uint32_t code_point, bool is_quoted);

/* Decodes the character at *offset and moves past it. */
uint32_t cria_jinja_next_character(cria_str str, size_t *offset);
size_t cria_jinja_count_characters(jinja_run *run, cria_str str);
/* The offset of the first match at or after `from`, or SIZE_MAX. */
size_t cria_jinja_find(jinja_run *run, cria_str str, cria_str needle, size_t from);

/* Python's whitespace, which includes Unicode's. */
bool cria_jinja_is_space(uint32_t code_point);
/* The offset of the first character at or after `from` that is not whitespace. */
size_t cria_jinja_skip_spaces(cria_str str, size_t from);
cria_str cria_jinja_trim_end(cria_str str);

/* With HTML's five special characters as entities. */
jinja_text cria_jinja_escape_html(jinja_run *run, jinja_text text);
