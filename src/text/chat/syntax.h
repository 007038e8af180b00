/* syntax.h: how a model writes reasoning, content and tool calls. One description, in the notation of pattern.h,
 * serves to constrain output and to parse it. It is learned from the template (learn.h); the tables here hold only
 * what models write and their templates do not show. */
#pragma once

#include "cria.h"

typedef struct {
    const char *open, *close; /* Plain text in a format, and patterns in a chat. */
    const char *resume;       /* Follows the closing tag. */
    /* For families that put every part of a turn in a frame, which the closing tag and `resume` end: */
    const char *answer; /* Opens the content. */
    const char *aside;  /* Opens content that comes before a call, if `answer` does not. */
} cria_reasoning_syntax;

/* Markup that a model may write or leave out. Each may be NULL. */
typedef struct {
    const char *open, *close; /* Around the content. */
    const char *ending;       /* After content and calls alike. */
} cria_content_syntax;

typedef enum {
    CRIA_ARGUMENTS_JSON,
    CRIA_ARGUMENTS_BARE,   /* JSON with bare keys, and raw strings between two quote marks. */
    CRIA_ARGUMENTS_TAGGED, /* Each between tags. */
    CRIA_ARGUMENTS_NESTED, /* Elements, as in XML, down to every item of a list. */
    CRIA_ARGUMENTS_PYTHON, /* (key='value', other=1) */
} cria_argument_style;

typedef struct {
    cria_argument_style style;
    const char *quote; /* Of the bare style. The rest is of the tagged style, in which an argument is:
                        *     key_open KEY (value_open VALUE value_close | string_open RAW string_close)
                        * and of the nested one, in which it is:
                        *     key_open KEY value_open (RAW | elements) value_close KEY value_open */
    const char *key_open, *separator;
    const char *value_open, *value_close;
    const char *string_open, *string_close; /* NULL unless the tags can say that a value is a string. */
    const char *item_key;                   /* The name of a list's elements. Plain text. */
    const char *stop;                       /* If nothing opens a key, what follows the last argument. */
    bool has_raw_strings;                   /* A VALUE that is a string has no quotes, so the schema decides types. */
    bool has_python_values;                 /* Lists and objects are written as Python prints them. */
} cria_argument_syntax;

/* The pattern that arguments of this style begin with, or NULL if they may be nothing at all. */
static inline const char *cria_argument_bracket(cria_argument_style style) {
    if (style == CRIA_ARGUMENTS_TAGGED || style == CRIA_ARGUMENTS_NESTED) return NULL;
    return style == CRIA_ARGUMENTS_PYTHON ? "\\(" : "{";
}

enum { CRIA_MAX_CALL_TRIGGERS = 2 };

/* Calls are: head arguments tail (next_head arguments tail)* end */
typedef struct {
    const char *head;
    cria_argument_syntax arguments;
    const char *tail;
    const char *next_head; /* NULL if a turn has one call at most. */
    const char *end;
    /* Content never holds one of these, and every head does, or a control token. They have no wildcard but $. */
    const char *triggers[CRIA_MAX_CALL_TRIGGERS];
} cria_call_syntax;

/* Reasoning that templates only mention, or show only in part. */
typedef struct {
    const char *clue; /* In the source of those templates. */
    cria_reasoning_syntax reasoning;
    cria_content_syntax content;
} cria_known_reasoning;

/* Ends with a zeroed row. */
extern const cria_known_reasoning cria_known_reasonings[];
/* Models that vary a call. Where a row's head fits what a template writes, its head, triggers and any tail replace
 * the learned ones. Ends with a zeroed row. */
extern const cria_call_syntax cria_call_variations[];

/* What cria teaches, in the prompt, to a model whose template has no calls. */
extern const cria_call_syntax cria_fallback_call_syntax;

/* What may follow the tag that closes reasoning, unless the turn has frames. */
#define CRIA_AFTER_REASONING "(\n\n;\n;)"
