/* derive.h: advancing a rule by one symbol. The derivative of a rule by a symbol is the rule that the rest of the
 * output must match (Brzozowski 1964). It is CRIA_RULE_NOTHING exactly when no match starts with that symbol, so a
 * matcher that follows derivatives never walks into a dead end. The rules must be settled. */
#pragma once

#include "text/grammar/node.h"

/* A byte, or a token as a whole, for the rules that name tokens. */
typedef struct {
    uint8_t byte; /* CRIA_NAMED_TOKEN for a token. */
    cria_token token;
} cria_symbol;

cria_rule cria_rule_derive(cria_rules *rules, cria_rule rule, cria_symbol symbol);
cria_rule cria_rule_derive_text(cria_rules *rules, cria_rule rule, cria_str text);

/* Calls `visit` for each TOKEN or OTHER_TOKEN node that `rule` can start with. */
typedef void (*cria_token_visitor)(void *context, const cria_node *node);
void cria_rule_visit_first_tokens(cria_rules *rules, cria_rule rule, cria_token_visitor visit, void *context);

/* Intersection and difference, of rules without references or named tokens. CRIA_RULE_NOTHING if nothing is left. */
cria_rule cria_rule_both(cria_rules *rules, cria_rule a, cria_rule b);
cria_rule cria_rule_except(cria_rules *rules, cria_rule a, cria_rule b);
