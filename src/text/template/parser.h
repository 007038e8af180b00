/* parser.h: what the parsers of statements and of expressions share. They descend recursively, one token ahead.
 * No function returns NULL for a failure: the run records it, the tokens end, and the tree is thrown away. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/tree.h"

typedef struct {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token;
    size_t nesting;
    bool in_loop;
    jinja_node spare; /* Stands in for the nodes that cannot be allocated. */
} jinja_parser;

/* A list under construction. Zeroed means empty. */
typedef struct {
    jinja_node *first, *last;
} jinja_nodes;

static inline void cria_jinja_link(jinja_nodes *list, jinja_node *node) {
    *(list->last ? &list->last->next : &list->first) = node;
    list->last = node;
}

jinja_node *cria_jinja_node(jinja_parser *p, jinja_node node);
/* Counts a level of nesting, which the caller takes off again. Past the limit, the run fails. */
bool cria_jinja_nest(jinja_parser *p);

void cria_jinja_advance(jinja_parser *p);
/* These take a symbol or a keyword. */
bool cria_jinja_at(const jinja_parser *p, const char *spelling);
bool cria_jinja_accept(jinja_parser *p, const char *spelling);
void cria_jinja_expect(jinja_parser *p, const char *spelling);
cria_str cria_jinja_expect_name(jinja_parser *p);
void cria_jinja_unexpected(jinja_parser *p, const char *wanted);

jinja_node *cria_jinja_parse_expression(jinja_parser *p);
/* An expression that stops at `if`, and one that stops at any operator. */
jinja_node *cria_jinja_parse_or(jinja_parser *p);
jinja_node *cria_jinja_parse_postfix(jinja_parser *p);
/* One item, or several with commas, which make a tuple. */
jinja_node *cria_jinja_parse_tuple(jinja_parser *p, jinja_node *(*parse_item)(jinja_parser *p));
/* `name(arguments)`, applied to `subject`. */
jinja_node *cria_jinja_parse_filter(jinja_parser *p, jinja_node *subject);
