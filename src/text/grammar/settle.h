/* settle.h: passes over all the rules at once. They use no recursion, since a chain of rules can be very long. */
#pragma once

#include "text/grammar/node.h"

/* Brings the summaries under `root` up to date, once its references are defined. Gives a reference that can come back
 * to itself without taking a symbol, or CRIA_RULE_NOTHING if none is left-recursive. */
cria_rule cria_rules_settle(cria_rules *rules, cria_rule root);
/* For a rule whose references are defined. It settles them only if that is needed to tell. */
bool cria_rule_has_no_match(cria_rules *rules, cria_rule rule);

/* Drops every node that no root leads to, and renumbers the roots. */
void cria_rules_collect(cria_rules *rules, cria_rule *roots, size_t n_roots);
