/* syntax.h: how each family of models writes reasoning and tool calls. One description, in the notation of pattern.h,
 * serves to recognise a template, to constrain output and to parse it. */
#pragma once

#include "cria.h"

typedef struct {
    const char *clue;         /* In the source of the templates that use it. */
    const char *open, *close; /* Plain tags. */
    const char *resume;       /* Follows the closing tag. */
    /* For families that put every part of a turn in a frame, which the closing tag and `resume` end: */
    const char *answer; /* Opens the content. */
    const char *aside;  /* Opens content that comes before a call. */
} cria_reasoning_syntax;

typedef enum {
    CRIA_ARGUMENTS_JSON,
    CRIA_ARGUMENTS_TAGGED, /* Each between the tags below. Strings are raw, so the schema decides the types. */
    CRIA_ARGUMENTS_BARE,   /* JSON with bare keys, and raw strings between two quote marks. */
} cria_argument_style;

#define CRIA_TAGGED_KEY_OPEN "<parameter="
#define CRIA_TAGGED_KEY_CLOSE ">\n"
#define CRIA_TAGGED_VALUE_CLOSE "\n</parameter>"
#define CRIA_BARE_QUOTE "<|\"|>"

enum { CRIA_MAX_CALL_TRIGGERS = 2 };

/* Calls are: head arguments tail (next_head arguments tail)* end */
typedef struct {
    const char *head;
    cria_argument_style arguments;
    const char *tail;
    const char *next_head; /* NULL if a turn has one call at most. */
    const char *end;
    /* Content never holds one of these, and every head does, or a control token. Only $ is special in them. */
    const char *triggers[CRIA_MAX_CALL_TRIGGERS];
} cria_call_syntax;

/* Both end with a zeroed row. */
extern const cria_reasoning_syntax cria_reasoning_syntaxes[];
extern const cria_call_syntax cria_call_syntaxes[];

/* What cria teaches, in the prompt, to a model whose template has none of the above. */
#define CRIA_FALLBACK_CALL_SYNTAX (&cria_call_syntaxes[0])
