/* grammar.h: composing a grammar from rules. A rule is a set of outputs; rules are values, and can be used many times.
 *
 * Failure:   the builder keeps its first error and later calls do nothing, so only cria_rules_finish needs checking.
 * Ownership: nothing passed in is retained, but for the vocabulary. cria_grammar_destroy releases a grammar.
 * Threads:   one at a time per builder. A finished grammar never changes. */
#pragma once

#include "text/grammar/vocabulary.h"

#include <jansson.h>

typedef struct cria_rules cria_rules;
typedef uint32_t cria_rule;

enum {
    CRIA_RULE_NOTHING, /* No output matches. */
    CRIA_RULE_EMPTY,   /* The empty text. */
};

/* Without a vocabulary, rules can only match text, and cannot be finished. */
cria_status cria_rules_create(cria_vocabulary *vocabulary, cria_rules **out, cria_error *err);
/* Accepts NULL. */
void cria_rules_destroy(cria_rules *rules);
/* Makes a grammar whose output is `root` and then a token that ends generation. Refuses one that is left-recursive or
 * that no output satisfies. Afterwards the builder can only be destroyed. */
cria_status cria_rules_finish(cria_rules *rules, cria_rule root, cria_grammar **out, cria_error *err);
/* Leaves output free until a trigger fires. Call it once at most, before anything else uses the grammar. */
cria_status cria_grammar_make_lazy(cria_grammar *grammar, cria_trigger_span triggers, cria_error *err);
/* Adds an owner, who calls cria_grammar_destroy. */
cria_grammar *cria_grammar_share(const cria_grammar *grammar);
/* The one that it was compiled for. */
const cria_vocabulary *cria_grammar_vocabulary(const cria_grammar *grammar);

/* ---- Text and tokens. Text is matched by any tokens that spell it, except control tokens. ---- */

cria_rule cria_rule_text(cria_rules *rules, cria_str text);
/* Text of a template, such as "[TOOL_CALLS]" or "<|channel|>final": each control token spelled in it is that token. */
cria_rule cria_rule_markup(cria_rules *rules, cria_str text);
/* May be a token that ends generation. */
cria_rule cria_rule_token(cria_rules *rules, cria_token token);
/* Any text, even none, in which no marker occurs. The marker itself is not part of the rule. */
cria_rule cria_rule_text_without(cria_rules *rules, cria_str_span markers);

/* ---- Combinations ---- */

cria_rule cria_rule_sequence(cria_rules *rules, const cria_rule *items, size_t n_items);
cria_rule cria_rule_choice(cria_rules *rules, const cria_rule *items, size_t n_items);
/* `max` may be CRIA_UNLIMITED. Counts cost nothing: they are not unrolled. */
cria_rule cria_rule_repeat(cria_rules *rules, cria_rule item, uint32_t min, uint32_t max);

typedef struct {
    cria_rule rule; /* Must not match the empty text. */
    bool is_required;
} cria_member;

/* One or more of the members, each once at most and all the required ones, with `separator` between them. They keep
 * their order unless `any_order` is set. */
cria_rule cria_rule_members(cria_rules *rules, const cria_member *members, size_t n_members, cria_rule separator,
                            bool any_order);
/* In any order, except that required members which follow one another with the same number in `queues` keep theirs.
 * The number 0 is no queue. */
cria_rule cria_rule_queued_members(cria_rules *rules, const cria_member *members, const uint32_t *queues,
                                   size_t n_members, cria_rule separator);

#define CRIA_RULE_LIST(...) (const cria_rule[]){__VA_ARGS__}, sizeof((cria_rule[]){__VA_ARGS__}) / sizeof(cria_rule)
#define CRIA_SEQUENCE(rules, ...) cria_rule_sequence((rules), CRIA_RULE_LIST(__VA_ARGS__))
#define CRIA_CHOICE(rules, ...) cria_rule_choice((rules), CRIA_RULE_LIST(__VA_ARGS__))

static inline cria_rule cria_rule_optional(cria_rules *rules, cria_rule item) {
    return cria_rule_repeat(rules, item, 0, 1);
}

/* ---- Whole languages ---- */

/* The root rule of a GBNF grammar. */
cria_rule cria_rule_gbnf(cria_rules *rules, cria_str gbnf);

/* Zeroed options give plain JSON and refuse what cannot be enforced. */
typedef struct {
    const char *name;       /* Begins each message, such as "tools[2].parameters". */
    const json_t *document; /* What "#" means in a $ref, if the schema is only a part, such as one property. */
    bool relaxed;           /* What cannot be enforced, or leaves no value, is logged and left out. */
    bool is_quiet;          /* But not logged, because it has been before. */

    /* If not empty, and the value itself is a string, it has neither quotes nor escapes and never contains this marker.
     * Strings within arrays and objects are not affected. For syntaxes that put each argument between tags. */
    cria_str raw_string_until;
    /* If not empty, strings stand between two of this markup, unescaped. */
    cria_str string_delimiter;
    bool any_order; /* Required properties, too, may come in any order. */
    bool bare_keys; /* Keys have no quotes, unless they would be misread without. */
    bool compact;   /* No whitespace. */
} cria_schema_options;

/* A value that satisfies a JSON Schema, with no whitespace around it. */
cria_rule cria_rule_schema(cria_rules *rules, const json_t *schema, cria_schema_options options);
/* What may stand between two parts of a JSON text: nothing, a space, or a line break and a bounded indent. */
cria_rule cria_rule_json_space(cria_rules *rules);
