/* automaton.h: a grammar as a finite automaton that is built as it is used. A state is a rule, a transition is a
 * derivative, and both are remembered, as are the masks of the latest states. Errors collect in `rules`.
 * Threads: one at a time. */
#pragma once

#include "text/grammar/node.h"
#include "text/grammar/trie.h"

enum { CRIA_N_CACHED_MASKS = 32 };

typedef struct {
    cria_rule rule; /* CRIA_RULE_NOTHING: unused. */
    uint64_t last_use;
    uint64_t *words;
} cria_cached_mask;

typedef struct {
    cria_rules *rules;
    const cria_tries *tries;
    uint8_t class_of[256]; /* Bytes that no rule tells apart share a class. */
    size_t n_classes;
    CRIA_ARRAY(uint32_t) table; /* A row for each state; a state's number is where its row starts. */
    uint32_t *path;             /* While walking a trie, the state at each depth. */
    cria_cached_mask masks[CRIA_N_CACHED_MASKS];
    uint64_t n_uses;
    size_t n_lasting_nodes; /* Those that the last collection kept. */
} cria_automaton;

/* Copies the rules. After a failure, too, the automaton needs deinit. */
cria_status cria_automaton_init(cria_automaton *automaton, const cria_rules *rules, const cria_tries *tries,
                                cria_error *err);
void cria_automaton_deinit(cria_automaton *automaton);

/* Call before each mask or step. It renews the allowance of work, and after a failure, or when much has been
 * remembered, it forgets all but the rules in `keep`, which it renumbers. */
void cria_automaton_refresh(cria_automaton *automaton, cria_rule *keep, size_t n_keep);

/* The tokens that can follow, valid until the next call. NULL after a failure. */
const uint64_t *cria_automaton_mask(cria_automaton *automaton, cria_rule rule);
/* The rule after a token of the vocabulary, or CRIA_RULE_NOTHING if it cannot follow. */
cria_rule cria_automaton_step(cria_automaton *automaton, cria_rule rule, cria_token token);
