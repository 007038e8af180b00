/* Most of a pattern becomes a rule as it is read. An assertion depends on what follows it, so the parts that hold one
 * are kept as a tree, and turned into rules afterwards from right to left. */
#include "text/grammar/regex.h"

#include "base/arena.h"
#include "base/span.h"
#include "text/grammar/derive.h"
#include "text/grammar/take.h"

#include <utf8proc.h>

enum { MAX_NESTING = 100, MAX_TREE_NODES = 1000 };

typedef enum { RULE, AT_START, AT_END, AHEAD, NOT_AHEAD, THEN, EITHER } term_kind;

typedef struct term {
    term_kind kind;
    cria_rule rule;
    const struct term *a, *b;
    bool mentions_start;
} term;

typedef struct {
    cria_rules *rules;
    cria_spelling spelling;
    cria_str rest;
    const char *problem;
    size_t depth, n_tree_nodes;
    cria_arena arena;
    CRIA_ARRAY(term) stack;
    cria_rule any_text;
} parser;

static const term NO_TERM = {.kind = RULE, .rule = CRIA_RULE_NOTHING};

static term refuse(parser *p, const char *problem) {
    if (!p->problem) p->problem = problem;
    return NO_TERM;
}

static bool has_more(const parser *p) {
    return p->rest.len > 0 && !p->problem && cria_rules_ok(p->rules);
}

/* ---- Terms ---- */

static term of_rule(cria_rule rule) {
    return (term){.kind = RULE, .rule = rule};
}

static term tree(parser *p, term_kind kind, term a, term b) {
    if (++p->n_tree_nodes > MAX_TREE_NODES) return refuse(p, "it has too many assertions");
    const term *pair = cria_arena_copy(&p->arena, (term[]){a, b}, 2, sizeof a);
    if (!pair) return of_rule(cria_rules_no_memory(p->rules));
    return (term){.kind = kind, .a = pair, .b = pair + 1, .mentions_start = a.mentions_start || b.mentions_start};
}

/* THEN or EITHER. Neighbouring rules are joined at once, which keeps the tree small. */
static term join(parser *p, term_kind kind, term a, term b) {
    if (a.kind != RULE) return tree(p, kind, a, b);
    if (b.kind == RULE) return of_rule((kind == THEN ? cria_rule_then : cria_rule_either)(p->rules, a.rule, b.rule));
    if (b.kind != kind || b.a->kind != RULE) return tree(p, kind, a, b);
    p->n_tree_nodes--;
    return tree(p, kind, join(p, kind, a, *b.a), *b.b);
}

static void push(parser *p, term item) {
    if (!cria_array_push(&p->stack, item)) cria_rules_no_memory(p->rules);
}

static term pop_joined(parser *p, term_kind kind, size_t base) {
    term joined = p->stack.len > base ? p->stack.data[--p->stack.len] : of_rule(CRIA_RULE_EMPTY);
    while (p->stack.len > base) joined = join(p, kind, p->stack.data[--p->stack.len], joined);
    return joined;
}

/* ---- Characters ---- */

/* \p{L} or \p{Lu}: the general categories. */
static void add_category(parser *p, cria_charset *set) {
    size_t len = cria_take(&p->rest, "{") ? cria_str_find(p->rest, cria_str_of("}")) : 0;
    if ((len == 1 || len == 2) && cria_rules_spend(p->rules, CRIA_LAST_CODE_POINT)) {
        for (uint32_t c = 0, begin = 0; c <= CRIA_LAST_CODE_POINT + 1; c++) {
            if (c <= CRIA_LAST_CODE_POINT && memcmp(utf8proc_category_string(c), p->rest.data, len) == 0) continue;
            if (begin < c) cria_charset_add(p->rules, set, begin, c - 1);
            begin = c + 1;
        }
        p->rest = cria_str_slice(p->rest, len + 1, p->rest.len);
    }
    if (set->len == 0) refuse(p, "the only Unicode properties supported are general categories, such as \\p{Lu}");
}

/* \d, \w, \s, \p, and their opposites in capitals. */
static void add_named_class(parser *p, char letter, cria_charset *set) {
    static const struct {
        char letter;
        cria_char_range range;
    } CLASSES[] = {{'d', {'0', '9'}},       {'w', {'0', '9'}},       {'w', {'A', 'Z'}},       {'w', {'_', '_'}},
                   {'w', {'a', 'z'}},       {'s', {'\t', '\r'}},     {'s', {' ', ' '}},       {'s', {0xA0, 0xA0}},
                   {'s', {0x1680, 0x1680}}, {'s', {0x2000, 0x200A}}, {'s', {0x2028, 0x2029}}, {'s', {0x202F, 0x202F}},
                   {'s', {0x205F, 0x205F}}, {'s', {0x3000, 0x3000}}, {'s', {0xFEFF, 0xFEFF}}};
    char lower = letter | 0x20;
    cria_charset named = {0};
    if (lower == 'p') add_category(p, &named);
    for (size_t i = 0; i < CRIA_COUNT(CLASSES); i++)
        if (CLASSES[i].letter == lower)
            cria_charset_add(p->rules, &named, CLASSES[i].range.first, CLASSES[i].range.last);
    if (letter != lower) cria_charset_invert(p->rules, &named);
    for (size_t i = 0; i < named.len; i++) cria_charset_add(p->rules, set, named.data[i].first, named.data[i].last);
    cria_free(named.data);
}

/* After \x or \u. A pair of surrogates is one character. */
static uint32_t take_code(parser *p, size_t n_digits) {
    uint32_t code, low;
    bool ok = cria_take(&p->rest, "{") ? cria_take_number(&p->rest, 16, 1, 6, &code) && cria_take(&p->rest, "}")
                                       : cria_take_number(&p->rest, 16, n_digits, n_digits, &code);
    if (!ok) refuse(p, "a hexadecimal escape is incomplete");
    cria_str after = p->rest;
    if (code >> 10 != 0xD800 >> 10 || !cria_take(&after, "\\u") || !cria_take_number(&after, 16, 4, 4, &low) ||
        low >> 10 != 0xDC00 >> 10)
        return code;
    p->rest = after;
    return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
}

enum { NOT_ONE_CHAR = -1 };

/* Gives the next character, or adds a class such as \d to `set` and gives NOT_ONE_CHAR. */
static int32_t take_member(parser *p, cria_charset *set) {
    static const char LETTERS[] = "0btnvfr", MEANINGS[] = "\0\b\t\n\v\f\r";
    uint32_t c = cria_take_char(&p->rest);
    if (c != '\\') return c;
    if (p->rest.len == 0) refuse(p, "it ends in a backslash");
    c = p->rest.len > 0 ? cria_take_char(&p->rest) : 0;
    bool is_alphanumeric = (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
    if (!is_alphanumeric) return c;
    if (c == 'x' || c == 'u') return take_code(p, c == 'x' ? 2 : 4);
    if (strchr(LETTERS, c)) return MEANINGS[strchr(LETTERS, c) - LETTERS];
    if (strchr("dDwWsSpP", c))
        add_named_class(p, c, set);
    else
        refuse(p, c <= '9' || c == 'k' ? "back references are not supported" : "it has an unknown escape");
    return NOT_ONE_CHAR;
}

static void parse_class(parser *p, cria_charset *set) {
    bool is_negated = cria_take(&p->rest, "^");
    while (has_more(p) && p->rest.data[0] != ']') {
        int32_t first = take_member(p, set), last = first;
        if (first == NOT_ONE_CHAR) continue;
        if (p->rest.len > 1 && p->rest.data[1] != ']' && cria_take(&p->rest, "-")) last = take_member(p, set);
        if (last == NOT_ONE_CHAR) { /* As in [a-\d], which is no range. */
            cria_charset_add(p->rules, set, '-', '-');
            last = first;
        }
        if (last < first) refuse(p, "a range runs backwards");
        cria_charset_add(p->rules, set, first, last);
    }
    if (!cria_take(&p->rest, "]")) refuse(p, "a class has no closing bracket");
    if (is_negated) cria_charset_invert(p->rules, set);
}

static term parse_chars(parser *p) {
    cria_charset set = {0};
    if (cria_take(&p->rest, "[")) {
        parse_class(p, &set);
    } else if (cria_take(&p->rest, ".")) {
        cria_charset_add(p->rules, &set, '\n', '\n');
        cria_charset_add(p->rules, &set, '\r', '\r');
        cria_charset_add(p->rules, &set, 0x2028, 0x2029);
        cria_charset_invert(p->rules, &set);
    } else {
        int32_t c = take_member(p, &set);
        if (c != NOT_ONE_CHAR) cria_charset_add(p->rules, &set, c, c);
    }
    return of_rule(cria_rule_charset(p->rules, &set, p->spelling));
}

/* ---- Structure ---- */

static term parse_choice(parser *p);

static term parse_group(parser *p) {
    term_kind kind = cria_take(&p->rest, "?=") ? AHEAD : cria_take(&p->rest, "?!") ? NOT_AHEAD : RULE;
    if (cria_take(&p->rest, "?<=") || cria_take(&p->rest, "?<!")) return refuse(p, "look-behind is not supported");
    if (cria_take(&p->rest, "?<") || cria_take(&p->rest, "?P<")) {
        while (has_more(p) && cria_take_char(&p->rest) != '>') continue;
    } else if (!cria_take(&p->rest, "?:") && cria_take(&p->rest, "?")) {
        return refuse(p, "flags and special groups are not supported");
    }
    if (++p->depth > MAX_NESTING) return refuse(p, "its groups nest too deep");
    term inner = parse_choice(p);
    p->depth--;
    if (!cria_take(&p->rest, ")")) return refuse(p, "a group has no closing parenthesis");
    return kind == RULE ? inner : tree(p, kind, inner, NO_TERM);
}

static term parse_atom(parser *p) {
    if (cria_take(&p->rest, "^") || cria_take(&p->rest, "\\A")) return (term){.kind = AT_START, .mentions_start = true};
    if (cria_take(&p->rest, "$") || cria_take(&p->rest, "\\z") || cria_take(&p->rest, "\\Z"))
        return (term){.kind = AT_END};
    if (cria_take(&p->rest, "\\b") || cria_take(&p->rest, "\\B")) return refuse(p, "word boundaries are not supported");
    if (cria_take(&p->rest, "*") || cria_take(&p->rest, "+") || cria_take(&p->rest, "?"))
        return refuse(p, "a quantifier has nothing to repeat");
    return cria_take(&p->rest, "(") ? parse_group(p) : parse_chars(p);
}

/* A brace that opens no count is an ordinary character. */
static bool take_quantifier(parser *p, uint32_t *min, uint32_t *max) {
    cria_str rest = p->rest;
    *min = cria_take(&rest, "+");
    *max = CRIA_UNLIMITED;
    if (!*min && cria_take(&rest, "?")) {
        *max = 1;
    } else if (!*min && !cria_take(&rest, "*")) {
        if (!cria_take(&rest, "{") || !cria_take_number(&rest, 10, 1, SIZE_MAX, min)) return false;
        *max = *min;
        if (cria_take(&rest, ",") && !cria_take_number(&rest, 10, 1, SIZE_MAX, max)) *max = CRIA_UNLIMITED;
        if (!cria_take(&rest, "}")) return false;
    }
    cria_take(&rest, "?"); /* A lazy repeat matches the same texts. */
    p->rest = rest;
    return true;
}

static term parse_repeated(parser *p) {
    term atom = parse_atom(p);
    uint32_t min, max;
    if (!take_quantifier(p, &min, &max)) return atom;
    if (max < min) return refuse(p, "a quantifier's counts are in the wrong order");
    if (atom.kind == RULE) return of_rule(cria_rule_repeat(p->rules, atom.rule, min, max));
    if (min == 0 && max == 1) return tree(p, EITHER, atom, of_rule(CRIA_RULE_EMPTY));
    return refuse(p, "assertions inside a repeat are not supported");
}

static term parse_choice(parser *p) {
    size_t first_alternative = p->stack.len;
    do {
        size_t first_item = p->stack.len;
        while (has_more(p) && p->rest.data[0] != '|' && p->rest.data[0] != ')') push(p, parse_repeated(p));
        push(p, pop_joined(p, THEN, first_item));
    } while (has_more(p) && cria_take(&p->rest, "|"));
    return pop_joined(p, EITHER, first_alternative);
}

/* ---- Assertions ---- */

/* The rest of the text, from where `t` begins, given that `after` must follow it up to the end. */
static cria_rule lower(parser *p, const term *t, cria_rule after, bool at_start) {
    cria_rules *rules = p->rules;
    switch (t->kind) {
    case RULE: return cria_rule_then(rules, t->rule, after);
    case AT_START: return at_start ? after : CRIA_RULE_NOTHING;
    case AT_END: return cria_rule_can_end(rules, after) ? CRIA_RULE_EMPTY : CRIA_RULE_NOTHING;
    case AHEAD: return cria_rule_both(rules, after, lower(p, t->a, p->any_text, at_start));
    case NOT_AHEAD: return cria_rule_except(rules, after, lower(p, t->a, p->any_text, at_start));
    case EITHER: return cria_rule_either(rules, lower(p, t->a, after, at_start), lower(p, t->b, after, at_start));
    case THEN: break;
    }
    bool stays = t->a->kind >= AT_START && t->a->kind <= NOT_AHEAD;
    bool moves = t->a->kind == RULE && !cria_rule_can_end(rules, t->a->rule);
    if (at_start && t->b->mentions_start && !stays && !moves) refuse(p, "^ after an optional part is not supported");
    return lower(p, t->a, lower(p, t->b, after, at_start && stays), at_start);
}

cria_rule cria_rule_regex(cria_rules *rules, cria_str pattern, cria_spelling spelling, const char **problem) {
    cria_rule any_char = cria_rule_any_char(rules, spelling);
    parser p = {.rules = rules, .spelling = spelling, .rest = pattern};
    p.any_text = cria_rule_repeat(rules, any_char, 0, CRIA_UNLIMITED);
    term whole = parse_choice(&p);
    if (has_more(&p)) refuse(&p, "a closing parenthesis has no group");

    cria_rule skipped = cria_rule_repeat(rules, any_char, whole.mentions_start, CRIA_UNLIMITED);
    cria_rule rule = cria_rule_then(rules, skipped, lower(&p, &whole, p.any_text, false));
    if (whole.mentions_start) rule = cria_rule_either(rules, lower(&p, &whole, p.any_text, true), rule);
    cria_arena_deinit(&p.arena);
    cria_free(p.stack.data);
    *problem = p.problem;
    return p.problem ? CRIA_RULE_NOTHING : rule;
}
