/* Reads GBNF, llama.cpp's notation for grammars. */
#include "base/map.h"
#include "base/span.h"
#include "base/utf8.h"
#include "text/grammar/chars.h"
#include "text/grammar/settle.h"
#include "text/grammar/take.h"
#include "text/grammar/trie.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_NESTING = 200, MAX_SOURCE_BYTES = 16 << 20 };

typedef struct {
    cria_str name; /* Where it is first mentioned. */
    cria_rule reference;
    bool is_defined;
} named_rule;

typedef struct {
    cria_rules *rules;
    cria_str source, rest;
    size_t depth; /* Of parentheses. */
    cria_map index_of;
    CRIA_ARRAY(named_rule) named;
    CRIA_ARRAY(cria_rule) items; /* A stack of the lists being read. */
} parser;

CRIA_PRINTF(3) static cria_rule fail_at(parser *p, const char *position, const char *format, ...) {
    if (!cria_rules_ok(p->rules)) return CRIA_RULE_NOTHING;
    size_t line = 1, column = 1;
    for (const char *c = p->source.data; c < position; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + !cria_is_continuation_byte(*c);
    }
    char reason[sizeof p->rules->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return cria_rules_fail(p->rules, CRIA_ERR_INVALID, "line %zu, column %zu: %s", line, column, reason);
}

static cria_rule expected(parser *p, const char *what) {
    return fail_at(p, p->rest.data, "expected %s", what);
}

/* ---- Characters ---- */

static bool has_more(const parser *p) {
    return p->rest.len > 0 && cria_rules_ok(p->rules);
}

static bool next_is_in(const parser *p, const char *set) {
    return has_more(p) && p->rest.data[0] && strchr(set, p->rest.data[0]);
}

static void skip_blanks(parser *p, bool across_lines) {
    while (next_is_in(p, across_lines ? " \t#\r\n" : " \t#"))
        if (cria_take_char(&p->rest) == '#')
            while (has_more(p) && !next_is_in(p, "\r\n")) cria_take_char(&p->rest);
}

static cria_str take_name(parser *p) {
    const char *begin = p->rest.data;
    while (next_is_in(p, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")) cria_take_char(&p->rest);
    return (cria_str){begin, p->rest.data - begin};
}

/* One character of a literal or a class. */
static uint32_t take_escaped_char(parser *p) {
    const char *begin = p->rest.data;
    uint32_t c = cria_take_char(&p->rest);
    if (c != '\\' || !has_more(p)) return c;
    c = cria_take_char(&p->rest);
    size_t n_digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (n_digits > 0 && cria_take_number(&p->rest, 16, n_digits, n_digits, &c)) return c;
    if (n_digits == 0 && (c == '\\' || c == '"' || c == '[' || c == ']' || c == '-')) return c;
    if (n_digits == 0 && (c == 't' || c == 'r' || c == 'n')) return c == 't' ? '\t' : c == 'r' ? '\r' : '\n';
    return fail_at(p, begin, "unknown escape %.*s", (int)(p->rest.data - begin), begin);
}

/* ---- Items. Each parser starts after the character that announced it. ---- */

/* A control token that the literal spells out may also be given as that token. */
static cria_rule parse_literal(parser *p) {
    const char *begin = p->rest.data - 1;
    cria_buffer text = {0};
    while (has_more(p) && !next_is_in(p, "\"")) {
        uint32_t c = take_escaped_char(p);
        if (c > CRIA_LAST_CODE_POINT || (c >= 0xD800 && c < 0xE000))
            fail_at(p, begin, "U+%04X is not a character", c);
        else
            cria_buffer_append_code_point(&text, c);
    }
    if (!cria_take(&p->rest, "\"")) fail_at(p, begin, "the literal has no closing quote");
    if (text.failed) cria_rules_no_memory(p->rules);
    cria_rule spelled = cria_rule_text(p->rules, cria_buffer_view(&text));
    cria_rule rule = cria_rule_either(p->rules, spelled, cria_rule_markup(p->rules, cria_buffer_view(&text)));
    cria_buffer_deinit(&text);
    return rule;
}

static cria_rule parse_class(parser *p) {
    const char *begin = p->rest.data - 1;
    cria_charset set = {0};
    bool is_negated = cria_take(&p->rest, "^");
    while (has_more(p) && !next_is_in(p, "]")) {
        uint32_t first = take_escaped_char(p), last = first;
        if (p->rest.len > 1 && p->rest.data[1] != ']' && cria_take(&p->rest, "-")) last = take_escaped_char(p);
        if (last < first) fail_at(p, begin, "the range from U+%04X to U+%04X runs backwards", first, last);
        cria_charset_add(p->rules, &set, first, last);
    }
    if (!cria_take(&p->rest, "]")) fail_at(p, begin, "the class has no closing bracket");
    if (is_negated) cria_charset_invert(p->rules, &set);
    return cria_rule_charset(p->rules, &set, CRIA_SPELL_RAW);
}

/* <[id]>, or a token's spelling with its angle brackets. */
static cria_token parse_token(parser *p) {
    const cria_tokenizer *tokenizer = cria_vocabulary_tokenizer(p->rules->vocabulary);
    const char *begin = p->rest.data - 1;
    cria_token token = CRIA_NO_TOKEN;
    if (cria_take(&p->rest, "[")) {
        if (!cria_take_number(&p->rest, 10, 1, SIZE_MAX, &token) || !cria_take(&p->rest, "]>"))
            expected(p, "a token such as <[42]>");
    } else {
        while (has_more(p) && cria_take_char(&p->rest) != '>') continue;
        cria_encode_input input = {.text = {begin, p->rest.data - begin}, .flags = CRIA_PARSE_SPECIAL};
        cria_token_array tokens = {0};
        cria_error err;
        if (cria_tokenizer_encode(tokenizer, input, &tokens, &err) != CRIA_OK) p->rules->error = err;
        if (tokens.len == 1) token = tokens.data[0];
        cria_free(tokens.data);
    }
    if (token >= cria_tokenizer_n_vocab(tokenizer))
        fail_at(p, begin, "%.*s is not a token of this model", CRIA_STR_ARG(((cria_str){begin, p->rest.data - begin})));
    return token;
}

/* NULL when memory runs out. */
static named_rule *find_named(parser *p, cria_str name) {
    uint32_t index = cria_map_get(&p->index_of, name);
    if (index != CRIA_MAP_ABSENT) return &p->named.data[index];
    named_rule added = {.name = name, .reference = cria_rule_declare(p->rules)};
    if (cria_array_push(&p->named, added) && cria_map_put(&p->index_of, name, p->named.len - 1))
        return &p->named.data[p->named.len - 1];
    cria_rules_no_memory(p->rules);
    return NULL;
}

static cria_rule parse_choice(parser *p);

static cria_rule parse_group(parser *p) {
    if (p->depth == MAX_NESTING)
        return cria_rules_fail(p->rules, CRIA_ERR_LIMIT, "parentheses nest more than %d deep", MAX_NESTING);
    p->depth++;
    cria_rule rule = parse_choice(p);
    p->depth--;
    return cria_take(&p->rest, ")") ? rule : expected(p, "a closing parenthesis");
}

static cria_rule parse_item(parser *p) {
    if (cria_take(&p->rest, "\"")) return parse_literal(p);
    if (cria_take(&p->rest, "[")) return parse_class(p);
    if (cria_take(&p->rest, "(")) return parse_group(p);
    if (cria_take(&p->rest, ".")) return cria_rule_any_char(p->rules, CRIA_SPELL_RAW);
    if (cria_take(&p->rest, "<")) return cria_rule_token(p->rules, parse_token(p));
    if (cria_take(&p->rest, "!<")) return cria_rules_intern(p->rules, CRIA_NODE_OTHER_TOKEN, parse_token(p), 0, 0);
    cria_str name = take_name(p);
    if (name.len == 0) return expected(p, "a rule's name, a literal, a class, a token or a group");
    named_rule *named = find_named(p, name);
    return named ? named->reference : CRIA_RULE_NOTHING;
}

/* ---- Lists ---- */

static bool take_count(parser *p, uint32_t *count) {
    skip_blanks(p, p->depth > 0);
    bool found = cria_take_number(&p->rest, 10, 1, SIZE_MAX, count);
    skip_blanks(p, p->depth > 0);
    return found;
}

static cria_rule parse_repeat(parser *p, cria_rule item) {
    uint32_t sign = cria_take_char(&p->rest), min = sign == '+', max = sign == '?' ? 1 : CRIA_UNLIMITED;
    if (sign == '{') {
        if (!take_count(p, &min)) return expected(p, "a count");
        max = min;
        if (cria_take(&p->rest, ",") && !take_count(p, &max)) max = CRIA_UNLIMITED;
        if (max < min) return fail_at(p, p->rest.data, "the counts %u and %u are in the wrong order", min, max);
        if (!cria_take(&p->rest, "}")) return expected(p, "a closing brace");
    }
    return cria_rule_repeat(p->rules, item, min, max);
}

static void push_item(parser *p, cria_rule item) {
    if (!cria_array_push(&p->items, item)) cria_rules_no_memory(p->rules);
}

static cria_rule parse_sequence(parser *p) {
    size_t base = p->items.len;
    skip_blanks(p, true);
    while (has_more(p) && !next_is_in(p, "|)\r\n")) {
        cria_rule item = parse_item(p);
        for (skip_blanks(p, p->depth > 0); next_is_in(p, "*+?{"); skip_blanks(p, p->depth > 0))
            item = parse_repeat(p, item);
        push_item(p, item);
    }
    cria_rule rule = CRIA_RULE_EMPTY;
    while (p->items.len > base) rule = cria_rule_then(p->rules, p->items.data[--p->items.len], rule);
    return rule;
}

static cria_rule parse_choice(parser *p) {
    size_t base = p->items.len;
    do push_item(p, parse_sequence(p));
    while (has_more(p) && cria_take(&p->rest, "|"));
    cria_rule rule = CRIA_RULE_NOTHING;
    while (p->items.len > base) rule = cria_rule_either(p->rules, p->items.data[--p->items.len], rule);
    return rule;
}

/* ---- Rules ---- */

static void parse_definition(parser *p) {
    cria_str name = take_name(p);
    skip_blanks(p, false);
    if (name.len == 0 || !cria_take(&p->rest, "::=")) expected(p, "a rule, such as root ::= \"yes\"");
    cria_rule body = parse_choice(p);
    named_rule *named = find_named(p, name);
    if (!named) return;
    named->is_defined = true;
    cria_rule_define(p->rules, named->reference, body);
}

static cria_rule checked_root(parser *p) {
    uint32_t index = cria_map_get(&p->index_of, cria_str_of("root"));
    if (index == CRIA_MAP_ABSENT) return cria_rules_fail(p->rules, CRIA_ERR_INVALID, "there is no rule named root");
    cria_rule root = p->named.data[index].reference, left_recursive = cria_rules_settle(p->rules, root);
    for (size_t i = 0; i < p->named.len; i++) {
        named_rule rule = p->named.data[i];
        if (!rule.is_defined) fail_at(p, rule.name.data, "the rule %.*s is not defined", CRIA_STR_ARG(rule.name));
        if (rule.reference == left_recursive)
            fail_at(p, rule.name.data, "the rule %.*s is left-recursive; write it with a repeat",
                    CRIA_STR_ARG(rule.name));
    }
    return root;
}

cria_rule cria_rule_gbnf(cria_rules *rules, cria_str gbnf) {
    if (gbnf.len > MAX_SOURCE_BYTES)
        return cria_rules_fail(rules, CRIA_ERR_LIMIT, "it has %zu bytes; the limit is %d", gbnf.len, MAX_SOURCE_BYTES);
    cria_take(&gbnf, "\xEF\xBB\xBF");
    parser p = {.rules = rules, .source = gbnf, .rest = gbnf};
    size_t valid_len = cria_utf8_valid_len(gbnf);
    if (valid_len < gbnf.len) return fail_at(&p, gbnf.data + valid_len, "the text is not UTF-8");
    if (cria_take(&p.rest, "%llguidance"))
        return cria_rules_fail(rules, CRIA_ERR_UNSUPPORTED, "llguidance's notation is not supported; use GBNF");

    for (skip_blanks(&p, true); has_more(&p); skip_blanks(&p, true)) parse_definition(&p);
    cria_rule root = cria_rules_ok(rules) ? checked_root(&p) : CRIA_RULE_NOTHING;
    cria_map_deinit(&p.index_of);
    cria_free(p.named.data);
    cria_free(p.items.data);
    return root;
}
