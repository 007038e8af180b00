#include "text/template/parser.h"

#include "text/template/template.h"

jinja_node *cria_jinja_node(jinja_parser *p, jinja_node node) {
    jinja_node *copy = cria_jinja_alloc(p->run, 1, sizeof *copy);
    if (!copy) copy = &p->spare;
    *copy = node;
    copy->line = node.subject && node.kind < JINJA_NODE_IF ? node.subject->line : p->run->line;
    return copy;
}

bool cria_jinja_nest(jinja_parser *p) {
    if (++p->nesting > CRIA_TEMPLATE_MAX_NESTING)
        cria_jinja_fail_as(p->run, CRIA_ERR_LIMIT, "blocks and brackets nest deeper than the limit of %d",
                           CRIA_TEMPLATE_MAX_NESTING);
    return cria_jinja_ok(p->run);
}

void cria_jinja_advance(jinja_parser *p) {
    p->token = cria_jinja_next_token(&p->lexer);
}

bool cria_jinja_at(const jinja_parser *p, const char *spelling) {
    bool is_word = p->token.kind == JINJA_TOKEN_NAME || p->token.kind == JINJA_TOKEN_SYMBOL;
    return is_word && cria_jinja_ok(p->run) && cria_str_is(p->token.spelling, spelling);
}

bool cria_jinja_accept(jinja_parser *p, const char *spelling) {
    if (!cria_jinja_at(p, spelling)) return false;
    cria_jinja_advance(p);
    return true;
}

void cria_jinja_unexpected(jinja_parser *p, const char *wanted) {
    if (p->token.kind == JINJA_TOKEN_END)
        cria_jinja_fail(p->run, "expected %s, but the template ends", wanted);
    else
        cria_jinja_fail(p->run, "expected %s, but found '%.*s'", wanted, CRIA_STR_ARG(p->token.spelling));
}

void cria_jinja_expect(jinja_parser *p, const char *spelling) {
    if (!cria_jinja_accept(p, spelling)) cria_jinja_unexpected(p, spelling);
}

cria_str cria_jinja_expect_name(jinja_parser *p) {
    cria_str name = p->token.spelling;
    if (p->token.kind != JINJA_TOKEN_NAME) cria_jinja_unexpected(p, "a name");
    cria_jinja_advance(p);
    return name;
}
