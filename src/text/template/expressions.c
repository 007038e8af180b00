/* Parses expressions, from the tightest binding to the loosest. */
#include "text/template/parser.h"

static jinja_node *constant(jinja_parser *p, jinja_value value) {
    return cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_CONSTANT, .value = value});
}

static jinja_node *negation(jinja_parser *p, jinja_node *subject) {
    return cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_NOT, .subject = subject});
}

static jinja_node *binary(jinja_parser *p, jinja_node *left, jinja_operator operation, jinja_node *right) {
    return cria_jinja_node(
        p, (jinja_node){.kind = JINJA_NODE_BINARY, .subject = left, .operation = operation, .operands = right});
}

static bool second_token_is(const jinja_parser *p, const char *spelling) {
    jinja_parser ahead = *p;
    cria_jinja_advance(&ahead);
    return cria_jinja_at(&ahead, spelling);
}

/* Whether another item follows in brackets that `close` ends. A trailing comma is allowed. */
static bool has_next_item(jinja_parser *p, const jinja_nodes *items, const char *close) {
    if (items->first && !cria_jinja_at(p, close)) cria_jinja_expect(p, ",");
    return !cria_jinja_accept(p, close) && cria_jinja_ok(p->run);
}

/* ---- Primaries ---- */

static jinja_node *parse_name(jinja_parser *p) {
    if (cria_jinja_accept(p, "true") || cria_jinja_accept(p, "True")) return constant(p, cria_jinja_boolean(true));
    if (cria_jinja_accept(p, "false") || cria_jinja_accept(p, "False")) return constant(p, cria_jinja_boolean(false));
    if (cria_jinja_accept(p, "none") || cria_jinja_accept(p, "None")) return constant(p, JINJA_NONE_VALUE);
    jinja_node *variable = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_VARIABLE});
    variable->name = cria_jinja_expect_name(p);
    return variable;
}

/* Neighbouring strings are one. */
static jinja_node *parse_literal(jinja_parser *p) {
    jinja_node *node = constant(p, p->token.literal);
    cria_jinja_advance(p);
    if (node->value.kind != JINJA_STRING) return node;
    for (; p->token.literal.kind == JINJA_STRING; cria_jinja_advance(p))
        cria_jinja_append(p->run, &node->value.text, p->token.literal.text);
    node->value.text.store = NULL;
    return node;
}

static jinja_node *parse_collection(jinja_parser *p, jinja_node_kind kind, const char *close) {
    jinja_nodes items = {0};
    while (has_next_item(p, &items, close)) {
        cria_jinja_link(&items, cria_jinja_parse_expression(p));
        if (kind != JINJA_NODE_DICT) continue;
        cria_jinja_expect(p, ":");
        cria_jinja_link(&items, cria_jinja_parse_expression(p));
    }
    return cria_jinja_node(p, (jinja_node){.kind = kind, .operands = items.first});
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (p->token.kind == JINJA_TOKEN_NAME) return parse_name(p);
    if (p->token.kind == JINJA_TOKEN_LITERAL) return parse_literal(p);
    if (cria_jinja_accept(p, "[")) return parse_collection(p, JINJA_NODE_LIST, "]");
    if (cria_jinja_accept(p, "{")) return parse_collection(p, JINJA_NODE_DICT, "}");
    if (!cria_jinja_accept(p, "(")) {
        cria_jinja_unexpected(p, "an expression");
        return &p->spare;
    }
    if (cria_jinja_at(p, ")")) return parse_collection(p, JINJA_NODE_TUPLE, ")");
    jinja_node *inner = cria_jinja_parse_tuple(p, cria_jinja_parse_expression);
    cria_jinja_expect(p, ")");
    return inner;
}

/* ---- What follows a primary ---- */

/* After the opening parenthesis. */
static jinja_node *parse_arguments(jinja_parser *p) {
    jinja_nodes arguments = {0};
    while (has_next_item(p, &arguments, ")")) {
        jinja_node named = {.kind = JINJA_NODE_NAMED};
        if (p->token.kind == JINJA_TOKEN_NAME && second_token_is(p, "=")) {
            named.name = cria_jinja_expect_name(p);
            cria_jinja_advance(p);
        }
        named.subject = cria_jinja_parse_expression(p);
        cria_jinja_link(&arguments, named.name.len ? cria_jinja_node(p, named) : named.subject);
    }
    return arguments.first;
}

static jinja_node *parse_slice_bound(jinja_parser *p) {
    bool is_left_out = cria_jinja_at(p, ":") || cria_jinja_at(p, "]");
    return is_left_out ? constant(p, JINJA_NONE_VALUE) : cria_jinja_parse_expression(p);
}

/* After the opening bracket. */
static jinja_node *parse_subscript(jinja_parser *p, jinja_node *subject) {
    jinja_nodes bounds = {0};
    cria_jinja_link(&bounds, parse_slice_bound(p));
    bool is_slice = cria_jinja_accept(p, ":");
    if (is_slice) {
        cria_jinja_link(&bounds, parse_slice_bound(p));
        cria_jinja_link(&bounds, cria_jinja_accept(p, ":") ? parse_slice_bound(p) : constant(p, JINJA_NONE_VALUE));
    }
    cria_jinja_expect(p, "]");
    jinja_node_kind kind = is_slice ? JINJA_NODE_SLICE : JINJA_NODE_SUBSCRIPT;
    return cria_jinja_node(p, (jinja_node){.kind = kind, .subject = subject, .operands = bounds.first});
}

/* After the dot. */
static jinja_node *parse_attribute(jinja_parser *p, jinja_node *subject) {
    if (p->token.literal.kind == JINJA_INTEGER)
        return cria_jinja_node(
            p, (jinja_node){.kind = JINJA_NODE_SUBSCRIPT, .subject = subject, .operands = parse_literal(p)});
    return cria_jinja_node(
        p, (jinja_node){.kind = JINJA_NODE_ATTRIBUTE, .subject = subject, .name = cria_jinja_expect_name(p)});
}

jinja_node *cria_jinja_parse_postfix(jinja_parser *p) {
    for (jinja_node *node = parse_primary(p);;) {
        if (cria_jinja_accept(p, "."))
            node = parse_attribute(p, node);
        else if (cria_jinja_accept(p, "["))
            node = parse_subscript(p, node);
        else if (cria_jinja_accept(p, "("))
            node = cria_jinja_node(
                p, (jinja_node){.kind = JINJA_NODE_CALL, .subject = node, .operands = parse_arguments(p)});
        else
            return node;
    }
}

/* A sign is a product with 1 or -1. It binds tighter than filters do. */
static jinja_node *parse_signed(jinja_parser *p) {
    int sign = 1;
    bool is_signed = false;
    for (; cria_jinja_at(p, "-") || cria_jinja_at(p, "+"); cria_jinja_advance(p), is_signed = true)
        if (cria_jinja_at(p, "-")) sign = -sign;
    jinja_node *node = cria_jinja_parse_postfix(p);
    return is_signed ? binary(p, node, JINJA_MULTIPLY, constant(p, cria_jinja_integer(sign))) : node;
}

jinja_node *cria_jinja_parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node filter = {.kind = JINJA_NODE_FILTER, .subject = subject, .name = cria_jinja_expect_name(p)};
    if (cria_jinja_accept(p, "(")) filter.operands = parse_arguments(p);
    return cria_jinja_node(p, filter);
}

/* A test's one argument needs no parentheses, as in `n is divisibleby 3`. */
static bool at_bare_argument(const jinja_parser *p) {
    if (cria_jinja_at(p, "else") || cria_jinja_at(p, "or") || cria_jinja_at(p, "and")) return false;
    return p->token.kind == JINJA_TOKEN_NAME || p->token.kind == JINJA_TOKEN_LITERAL || cria_jinja_at(p, "[") ||
           cria_jinja_at(p, "{");
}

/* After `is`. */
static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    bool is_negated = cria_jinja_accept(p, "not");
    jinja_node test = {.kind = JINJA_NODE_TEST, .subject = subject, .name = cria_jinja_expect_name(p)};
    if (cria_jinja_accept(p, "("))
        test.operands = parse_arguments(p);
    else if (at_bare_argument(p))
        test.operands = cria_jinja_parse_postfix(p);
    return is_negated ? negation(p, cria_jinja_node(p, test)) : cria_jinja_node(p, test);
}

static jinja_node *parse_filtered(jinja_parser *p) {
    for (jinja_node *node = parse_signed(p);;) {
        if (cria_jinja_accept(p, "|"))
            node = cria_jinja_parse_filter(p, node);
        else if (cria_jinja_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

/* ---- Operators ---- */

enum { COMPARISON, SUM, CONCATENATION, PRODUCT, POWER, N_LEVELS };

static const struct {
    const char *spelling;
    int level;
    jinja_operator operation;
} operators[] = {
    {"==", COMPARISON, JINJA_EQUAL},
    {"!=", COMPARISON, JINJA_NOT_EQUAL},
    {"<", COMPARISON, JINJA_LESS},
    {"<=", COMPARISON, JINJA_LESS_EQUAL},
    {">", COMPARISON, JINJA_GREATER},
    {">=", COMPARISON, JINJA_GREATER_EQUAL},
    {"in", COMPARISON, JINJA_IN},
    {"not", COMPARISON, JINJA_NOT_IN},
    {"+", SUM, JINJA_ADD},
    {"-", SUM, JINJA_SUBTRACT},
    {"~", CONCATENATION, JINJA_CONCATENATE},
    {"*", PRODUCT, JINJA_MULTIPLY},
    {"/", PRODUCT, JINJA_DIVIDE},
    {"//", PRODUCT, JINJA_FLOOR_DIVIDE},
    {"%", PRODUCT, JINJA_MODULO},
    {"**", POWER, JINJA_POWER},
};

static bool accept_operator(jinja_parser *p, int level, jinja_operator *operation) {
    for (size_t i = 0; i < CRIA_COUNT(operators); i++) {
        if (operators[i].level != level || !cria_jinja_accept(p, operators[i].spelling)) continue;
        *operation = operators[i].operation;
        if (*operation == JINJA_NOT_IN) cria_jinja_expect(p, "in");
        return true;
    }
    return false;
}

static jinja_node *parse_arithmetic(jinja_parser *p, int level) {
    if (level == N_LEVELS) return parse_filtered(p);
    jinja_node *node = parse_arithmetic(p, level + 1);
    for (jinja_operator operation; accept_operator(p, level, &operation);)
        node = binary(p, node, operation, parse_arithmetic(p, level + 1));
    return node;
}

static jinja_node *logical(jinja_parser *p, jinja_node *left, jinja_node_kind kind, jinja_node *right) {
    return cria_jinja_node(p, (jinja_node){.kind = kind, .subject = left, .operands = right});
}

/* a < b < c is a < b and b < c. */
static jinja_node *parse_comparison(jinja_parser *p) {
    jinja_node *left = parse_arithmetic(p, SUM), *chain = NULL;
    for (jinja_operator operation; accept_operator(p, COMPARISON, &operation);) {
        jinja_node *right = parse_arithmetic(p, SUM), *link = binary(p, left, operation, right);
        chain = chain ? logical(p, chain, JINJA_NODE_AND, link) : link;
        left = right;
    }
    return chain ? chain : left;
}

static jinja_node *parse_not(jinja_parser *p) {
    size_t n_negations = 0;
    while (cria_jinja_accept(p, "not")) n_negations++;
    jinja_node *node = parse_comparison(p);
    for (size_t i = 0; i < n_negations; i++) node = negation(p, node);
    return node;
}

static jinja_node *parse_and(jinja_parser *p) {
    jinja_node *node = parse_not(p);
    while (cria_jinja_accept(p, "and")) node = logical(p, node, JINJA_NODE_AND, parse_not(p));
    return node;
}

jinja_node *cria_jinja_parse_or(jinja_parser *p) {
    jinja_node *node = parse_and(p);
    while (cria_jinja_accept(p, "or")) node = logical(p, node, JINJA_NODE_OR, parse_and(p));
    return node;
}

jinja_node *cria_jinja_parse_expression(jinja_parser *p) {
    jinja_node *node = cria_jinja_nest(p) ? cria_jinja_parse_or(p) : &p->spare;
    while (cria_jinja_accept(p, "if")) {
        jinja_node choice = {.kind = JINJA_NODE_CONDITIONAL, .subject = node, .condition = cria_jinja_parse_or(p)};
        choice.otherwise =
            cria_jinja_accept(p, "else") ? cria_jinja_parse_expression(p) : constant(p, JINJA_UNDEFINED_VALUE);
        node = cria_jinja_node(p, choice);
    }
    p->nesting--;
    return node;
}

jinja_node *cria_jinja_parse_tuple(jinja_parser *p, jinja_node *(*parse_item)(jinja_parser *p)) {
    jinja_nodes items = {0};
    cria_jinja_link(&items, parse_item(p));
    if (!cria_jinja_at(p, ",")) return items.first;
    while (cria_jinja_accept(p, ",") && !cria_jinja_at(p, ")") && !cria_jinja_at(p, "%}") && !cria_jinja_at(p, "}}"))
        cria_jinja_link(&items, parse_item(p));
    return cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_TUPLE, .operands = items.first});
}
