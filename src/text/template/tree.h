/* tree.h: a compiled template. Each kind of node is shown with the fields that it uses; `...` marks a list. */
#pragma once

#include "text/template/operators.h"

typedef enum {
    /* Expressions */
    JINJA_NODE_CONSTANT,    /* value */
    JINJA_NODE_VARIABLE,    /* name */
    JINJA_NODE_LIST,        /* [operands...] */
    JINJA_NODE_TUPLE,       /* (operands...) */
    JINJA_NODE_DICT,        /* {operands...}, keys and values in turn */
    JINJA_NODE_ATTRIBUTE,   /* subject.name */
    JINJA_NODE_SUBSCRIPT,   /* subject[operands] */
    JINJA_NODE_SLICE,       /* subject[operands...], always three */
    JINJA_NODE_CALL,        /* subject(operands...) */
    JINJA_NODE_FILTER,      /* subject | name(operands...) */
    JINJA_NODE_TEST,        /* subject is name(operands...) */
    JINJA_NODE_NAMED,       /* name=subject, as an argument, or as a parameter whose default is optional */
    JINJA_NODE_NOT,         /* not subject */
    JINJA_NODE_AND,         /* subject and operands */
    JINJA_NODE_OR,          /* subject or operands */
    JINJA_NODE_BINARY,      /* subject operation operands */
    JINJA_NODE_CONDITIONAL, /* subject if condition else otherwise */
    JINJA_NODE_CAPTURE,     /* What body... writes, as a string. */
    /* Statements. An expression in their place is written out. */
    JINJA_NODE_IF,    /* if condition: body... else: otherwise...; elif is an `if` alone in `otherwise` */
    JINJA_NODE_FOR,   /* for target in subject if condition: body... else: otherwise... */
    JINJA_NODE_SET,   /* set target = subject */
    JINJA_NODE_MACRO, /* macro name(operands...): body... */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_operator operation;
    cria_str name;
    jinja_value value;
    struct jinja_node *subject, *operands, *target, *condition, *body, *otherwise;
    struct jinja_node *next; /* In a list. */
} jinja_node;

struct cria_template {
    cria_arena arena;
    const jinja_node *body;
};
