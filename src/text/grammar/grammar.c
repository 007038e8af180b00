#include "text/grammar/grammar.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/grammar/chars.h"
#include "text/grammar/compiled.h"
#include "text/grammar/settle.h"

/* ---- Text and tokens ---- */

cria_rule cria_rule_text(cria_rules *rules, cria_str text) {
    if (cria_utf8_valid_len(text) != text.len)
        return cria_rules_fail(rules, CRIA_ERR_INVALID, "a literal of the grammar is not UTF-8");
    cria_rule rule = CRIA_RULE_EMPTY;
    for (size_t i = text.len; i-- > 0;)
        rule = cria_rule_then(rules, cria_rule_bytes(rules, text.data[i], text.data[i]), rule);
    return rule;
}

cria_rule cria_rule_token(cria_rules *rules, cria_token token) {
    size_t n_vocab = cria_tokenizer_n_vocab(cria_vocabulary_tokenizer(rules->vocabulary));
    if (token >= n_vocab)
        return cria_rules_fail(rules, CRIA_ERR_INVALID, "token %u is outside the vocabulary of %zu", token, n_vocab);
    return cria_rules_intern(rules, CRIA_NODE_TOKEN, token, 0, 0);
}

/* The offset of the last match, or SIZE_MAX. */
static size_t find_last(cria_str text, cria_str needle) {
    for (; text.len >= needle.len && needle.len > 0; text.len--)
        if (cria_str_ends_with(text, needle)) return text.len - needle.len;
    return SIZE_MAX;
}

cria_rule cria_rule_markup(cria_rules *rules, cria_str text) {
    if (!cria_rules_spend(rules, text.len)) return CRIA_RULE_NOTHING;
    const cria_tokenizer *tokenizer = cria_vocabulary_tokenizer(rules->vocabulary);
    cria_token_array tokens = {0};
    cria_encode_input input = {.text = text, .flags = CRIA_PARSE_SPECIAL};
    cria_error err;
    if (cria_tokenizer_encode(tokenizer, input, &tokens, &err) != CRIA_OK) rules->error = err;

    cria_rule rest = CRIA_RULE_EMPTY;
    for (size_t i = tokens.len; i-- > 0;) {
        if (cria_token_is_text(tokenizer, tokens.data[i])) continue;
        cria_str spelling = cria_tokenizer_bytes(tokenizer, tokens.data[i]);
        size_t offset = find_last(text, spelling);
        if (offset == SIZE_MAX && !cria_rules_spend(rules, text.len)) break;
        if (offset == SIZE_MAX) continue;
        cria_rule after = cria_rule_text(rules, cria_str_slice(text, offset + spelling.len, text.len));
        rest = CRIA_SEQUENCE(rules, cria_rule_token(rules, tokens.data[i]), after, rest);
        text.len = offset;
    }
    cria_free(tokens.data);
    return cria_rule_then(rules, cria_rule_text(rules, text), rest);
}

/* ---- Combinations. Lists lean to the right, where following them takes no recursion. ---- */

cria_rule cria_rule_sequence(cria_rules *rules, const cria_rule *items, size_t n_items) {
    cria_rule rule = CRIA_RULE_EMPTY;
    while (n_items-- > 0) rule = cria_rule_then(rules, items[n_items], rule);
    return rule;
}

cria_rule cria_rule_choice(cria_rules *rules, const cria_rule *items, size_t n_items) {
    cria_rule rule = CRIA_RULE_NOTHING;
    while (n_items-- > 0) rule = cria_rule_either(rules, items[n_items], rule);
    return rule;
}

static cria_rule members_in_order(cria_rules *rules, const cria_member *members, size_t n_members,
                                  cria_rule separator) {
    cria_rule later = CRIA_RULE_NOTHING; /* One or more of the members after this one. */
    bool later_is_required = false;
    for (size_t i = n_members; i-- > 0;) {
        cria_rule rest = cria_rule_repeat(rules, cria_rule_then(rules, separator, later), later_is_required, 1);
        cria_rule from_here = cria_rule_then(rules, members[i].rule, rest);
        later = members[i].is_required ? from_here : cria_rule_either(rules, from_here, later);
        later_is_required |= members[i].is_required;
    }
    return later;
}

/* A balanced tree, so that the set without one of its members takes few new nodes. */
static cria_rule join_sets(cria_rules *rules, const cria_rule *sets, size_t n_sets) {
    if (n_sets == 1) return sets[0];
    cria_rule first = join_sets(rules, sets, n_sets / 2);
    return cria_rule_join_members(rules, first, join_sets(rules, sets + n_sets / 2, n_sets - n_sets / 2));
}

cria_rule cria_rule_queued_members(cria_rules *rules, const cria_member *members, const uint32_t *queues,
                                   size_t n_members, cria_rule separator) {
    if (n_members == 0) return CRIA_RULE_NOTHING;
    for (size_t i = 0; i < n_members; i++)
        if (members[i].is_required && members[i].rule == CRIA_RULE_NOTHING) return CRIA_RULE_NOTHING;
    cria_rule *sets = cria_malloc(n_members, sizeof *sets);
    if (!sets) return cria_rules_no_memory(rules);
    size_t n_sets = 0, queue_index = 0;
    uint32_t queue = 0;
    for (size_t i = n_members; i-- > 0;) {
        cria_rule one = cria_rules_intern(rules, CRIA_NODE_MEMBER, members[i].rule, 0, members[i].is_required);
        if (members[i].is_required && queue != 0 && queues[i] == queue) {
            sets[queue_index] = cria_rules_intern(rules, CRIA_NODE_QUEUE, one, sets[queue_index], 1);
            continue;
        }
        if (members[i].is_required && queues) {
            queue = queues[i];
            queue_index = n_sets;
        }
        sets[n_sets++] = one;
    }
    /* With a single queue, the plain sequence is the same, and cheaper to follow. */
    cria_rule rule = n_sets == 1
                         ? members_in_order(rules, members, n_members, separator)
                         : cria_rules_intern(rules, CRIA_NODE_UNORDERED, join_sets(rules, sets, n_sets), separator, 0);
    cria_free(sets);
    return rule;
}

cria_rule cria_rule_members(cria_rules *rules, const cria_member *members, size_t n_members, cria_rule separator,
                            bool any_order) {
    return any_order ? cria_rule_queued_members(rules, members, NULL, n_members, separator)
                     : members_in_order(rules, members, n_members, separator);
}

/* ---- Grammars ---- */

cria_status cria_rules_finish(cria_rules *rules, cria_rule root, cria_grammar **out, cria_error *err) {
    *out = NULL;
    if (cria_rules_settle(rules, root) != CRIA_RULE_NOTHING)
        (void)cria_rules_fail(rules, CRIA_ERR_INVALID, "it is left-recursive: a rule starts with itself");
    if (cria_node_at(rules, root)->summary.shortest == CRIA_NO_MATCH)
        (void)cria_rules_fail(rules, CRIA_ERR_INVALID, "it is unsatisfiable: no output can match it");
    cria_rules_collect(rules, &root, 1);
    CRIA_TRY(cria_rules_status(rules, err));

    cria_grammar grammar = {.n_owners = 1, .root = root};
    CRIA_TRY(cria_vocabulary_tries(rules->vocabulary, &grammar.tries, err));
    CRIA_TRY(cria_rules_copy(rules, &grammar.rules, err));
    *out = cria_memdup(&grammar, 1, sizeof grammar);
    if (*out) return CRIA_OK;
    cria_rules_destroy(grammar.rules);
    return cria_no_memory(err);
}

cria_status cria_grammar_make_lazy(cria_grammar *grammar, cria_trigger_span triggers, cria_error *err) {
    size_t n_vocab = cria_tokenizer_n_vocab(cria_vocabulary_tokenizer(grammar->rules->vocabulary));
    return cria_triggers_create(triggers, n_vocab, &grammar->triggers, err);
}

const cria_vocabulary *cria_grammar_vocabulary(const cria_grammar *grammar) {
    return grammar->rules->vocabulary;
}

cria_grammar *cria_grammar_share(const cria_grammar *grammar) {
    cria_grammar *shared = (cria_grammar *)grammar;
    atomic_fetch_add(&shared->n_owners, 1);
    return shared;
}

void cria_grammar_destroy(cria_grammar *grammar) {
    if (!grammar || atomic_fetch_sub(&grammar->n_owners, 1) > 1) return;
    cria_rules_destroy(grammar->rules);
    cria_triggers_destroy(grammar->triggers);
    cria_free(grammar);
}
