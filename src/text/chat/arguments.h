/* arguments.h: turns a call's arguments, in any style, into the text of a JSON object as they arrive. */
#pragma once

#include "base/array.h"
#include "text/chat/literals.h"
#include "text/chat/readings.h"
#include "text/chat/scanner.h"
#include "text/chat/syntax.h"

typedef enum {
    CRIA_AT_STRUCTURE, /* Between keys and values. */
    CRIA_BEFORE_KEY,
    CRIA_IN_KEY,
    CRIA_IN_STRING,
    CRIA_AFTER_BACKSLASH,
    CRIA_IN_VALUE,     /* Of a type that only its whole text tells. */
    CRIA_BEFORE_VALUE, /* Of an element, which may hold others. */
    CRIA_IN_CLOSING_TAG,
    CRIA_AT_END,
} cria_argument_state;

typedef struct {
    const cria_argument_syntax *syntax;
    cria_readings readings;

    cria_argument_state state;
    cria_buffer brackets; /* Those still open. */
    cria_buffer word;     /* The key or the value being read. */
    cria_buffer json;     /* Text on its way to becoming JSON. */
    cria_python_literal literal;
    CRIA_ARRAY(json_t *) schemas; /* Of the elements still open. */
    const char *string_close;
    bool expects_key;
    size_t n_keys;
    unsigned types; /* Those that the latest key allows. */
} cria_argument_reader;

/* Begins a call, after its head. `syntax` and `readings.out` must be set, and the rest zeroed or as a call left it. */
void cria_argument_reader_begin(cria_argument_reader *reader, const cria_tool *tool);
/* Moves on by a little, unless the scanner must wait. The arguments are over when the state is CRIA_AT_END. */
void cria_argument_reader_step(cria_argument_reader *reader, cria_scanner *scanner);
void cria_argument_reader_deinit(cria_argument_reader *reader);
