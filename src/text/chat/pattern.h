/* pattern.h: the notation in which syntax.h describes a model's markup.
 *
 *   $      a tool's name                     ~       optional whitespace
 *   @      a call's id                       (a;b;)  one of several alternatives, which do not nest
 *   #      an id of CRIA_CALL_ID_LEN         %       a call's number
 *   \x     the character x
 *
 * Anything else is literal. In patterns and in output alike, a control token is its spelling between two bytes that
 * UTF-8 never uses. So a model can write about its own markup, in ordinary tokens, without its being taken for markup.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "text/chat/tools.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

#define CRIA_CONTROL_BEGIN '\xFF'
#define CRIA_CONTROL_END '\xFE'

enum { CRIA_CALL_ID_LEN = 9 }; /* In letters and digits, as Mistral's templates demand. */

/* Appends the pattern that matches only this text. */
void cria_pattern_append_text(cria_buffer *pattern, cria_str text);
/* The text of a pattern that has no wildcard but $, or NULL when memory runs out. */
const char *cria_pattern_spell(cria_arena *arena, const char *pattern, cria_str tool_name);
/* A copy with the tokenizer's control tokens marked, or NULL when memory runs out. */
const char *cria_pattern_mark(cria_arena *arena, const cria_tokenizer *tokenizer, const char *pattern);

typedef enum {
    CRIA_MATCH_NO,
    CRIA_MATCH_UNDECIDED, /* The text ends too soon to tell. */
    CRIA_MATCH_YES,
} cria_match_outcome;

typedef struct {
    cria_match_outcome outcome;
    size_t len;
    const cria_tool *tool; /* Whose name it holds. */
} cria_match;

typedef struct {
    cria_str text;
    bool is_whole; /* Nothing follows the text, so no match is undecided. */
    cria_tool_span tools;
    const char *then; /* If not NULL, a pattern that must follow the match without being part of it. */
} cria_match_input;

/* Matches the start of the text. A verdict never changes when more text arrives. A NULL pattern matches nothing. */
cria_match cria_pattern_match(const char *pattern, cria_match_input input);

/* The pattern as a rule of a grammar. A NULL pattern is the empty text. */
cria_rule cria_pattern_rule(cria_rules *rules, const char *pattern, cria_str tool_name);
