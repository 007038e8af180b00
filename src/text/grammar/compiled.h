/* compiled.h: what a cria_grammar holds. */
#pragma once

#include "text/grammar/node.h"
#include "text/grammar/trie.h"
#include "text/grammar/trigger.h"

#include <stdatomic.h>

struct cria_grammar {
    atomic_size_t n_owners;
    cria_rules *rules;
    cria_rule root;
    const cria_tries *tries;
    cria_triggers *triggers; /* NULL unless the grammar is lazy. */
};
