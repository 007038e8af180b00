/* literals.h: spelling as JSON, a byte at a time, what a model wrote as raw text or as a Python literal. */
#pragma once

#include "base/buffer.h"

/* Appends the text as the inside of a JSON string. */
void cria_literal_escape(cria_str text, cria_buffer *out);

/* Zeroed, it is before a value. JSON passes through it unchanged. */
typedef struct {
    char quote;   /* That opened the current string, or 0. */
    size_t depth; /* Of brackets. */
    char escape[8];
    size_t escape_len; /* Of an unfinished escape, from its backslash. */
    size_t n_skipped;  /* Letters of None still to come. */
} cria_python_literal;

void cria_python_literal_feed(cria_python_literal *literal, char byte, cria_buffer *json);
