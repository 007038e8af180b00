/* turn.h: the parser of an assistant's turn. It reads output whose control tokens are marked, as in pattern.h. */
#pragma once

#include "text/chat/arguments.h"
#include "text/chat/chat.h"

typedef enum {
    CRIA_READING_START,
    CRIA_READING_REASONING,
    CRIA_READING_DRAFT, /* Reasoning from where a call begins in it. Only the turn's end tells if it is meant. */
    CRIA_READING_CONTENT,
    CRIA_READING_ARGUMENTS,
    CRIA_READING_TAIL,
    CRIA_READING_AFTER_CALL,
} cria_turn_state;

typedef struct {
    const cria_chat *chat;
    cria_transcript out;
    cria_turn_state state;
    cria_argument_reader arguments;
    bool has_content;
    bool skips_newlines; /* Those after a tag belong to the syntax. */
    cria_buffer blanks;  /* So does whitespace before one, so it is held back. At first, the chat's `opening`. */
    cria_buffer draft;
} cria_turn_parser;

/* The parser must stay where it is. */
void cria_turn_parser_init(cria_turn_parser *parser, const cria_chat *chat);
void cria_turn_parser_deinit(cria_turn_parser *parser);
/* Returns how much of `text` it used. The rest must come again, with what follows it. */
size_t cria_turn_parser_read(cria_turn_parser *parser, cria_str text);
/* Takes the last of the text. `was_ended` says that the model ended its turn, and was not cut short. */
void cria_turn_parser_finish(cria_turn_parser *parser, cria_str text, bool was_ended);
