/* builtins.h: the filters, tests, methods and global functions that templates can call. */
#pragma once

#include "text/template/value.h"

#include <time.h>

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_value self; /* What is filtered or tested, or whose method this is. */
    jinja_list positional;
    jinja_dict named;
    jinja_value arguments[JINJA_MAX_PARAMETERS]; /* Both of the above, by parameter. Undefined if left out. */
    int variant;
    time_t now;
} jinja_call;

typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(jinja_run *run, const jinja_call *call);
    const char *parameters[JINJA_MAX_PARAMETERS]; /* "*" takes anything, and leaves `arguments` unfilled. */
    int variant;                                  /* Tells apart the names that share a function. */
} jinja_builtin;

/* Each table ends with a row that has no name. */
extern const jinja_builtin cria_jinja_filters[], cria_jinja_tests[], cria_jinja_globals[], cria_jinja_string_methods[];

/* NULL if there is none. */
const jinja_builtin *cria_jinja_find_builtin(const jinja_builtin *table, cria_str name);
const jinja_builtin *cria_jinja_find_method(jinja_kind kind, cria_str name);

jinja_value cria_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_call *call);
/* Finds a filter or a test and calls it. */
jinja_value cria_jinja_apply(jinja_run *run, const jinja_builtin *table, cria_str name, jinja_call *call);

/* String methods that are filters too. They take any value as its text. */
enum { JINJA_AT_START = 1, JINJA_AT_END = 2 };
enum { JINJA_LOWER, JINJA_UPPER, JINJA_CAPITALIZE, JINJA_TITLE_METHOD, JINJA_TITLE_FILTER };
jinja_value cria_jinja_strip(jinja_run *run, const jinja_call *call);
jinja_value cria_jinja_change_case(jinja_run *run, const jinja_call *call);
jinja_value cria_jinja_replace(jinja_run *run, const jinja_call *call);
jinja_value cria_jinja_indent(jinja_run *run, const jinja_call *call);
jinja_text cria_jinja_join(jinja_run *run, jinja_list items, jinja_text separator);
