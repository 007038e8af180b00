/* lexer.h: cuts a template's source into tokens, one at a time. Comments and the whitespace that `-`, trim_blocks
 * and lstrip_blocks remove are gone. After a failure, every token is the end. */
#pragma once

#include "text/template/value.h"

typedef enum {
    JINJA_TOKEN_END,
    JINJA_TOKEN_DATA, /* Text between tags. */
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_LITERAL, /* A string or a number. */
    JINJA_TOKEN_SYMBOL,  /* An operator, a bracket, or one of {{ }} {% %}. */
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    cria_str spelling;
    jinja_value literal;
} jinja_token;

/* A copy can be advanced to look ahead. */
typedef struct {
    jinja_run *run;
    cria_str source; /* Valid UTF-8 with LF line ends, followed by a NUL. */
    size_t at;
    int line;
    const char *tag_end; /* "}}" or "%}" inside a tag, NULL outside. */
    size_t n_open_brackets;
} jinja_lexer;

jinja_token cria_jinja_next_token(jinja_lexer *lexer);
