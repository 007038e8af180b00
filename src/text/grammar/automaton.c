#include "text/grammar/automaton.h"

#include "base/span.h"
#include "text/grammar/derive.h"
#include "text/grammar/settle.h"

/* A row holds the state's rule, that rule's plain reach, and the next state for each class of byte. */
enum { ROW_RULE, ROW_REACH, ROW_NEXT };
/* Neither has a row. */
enum { UNKNOWN, DEAD, FIRST_STATE };
/* Past either, the automaton starts afresh. */
enum { MAX_NEW_NODES = 1 << 17, MAX_TABLE_LEN = 1 << 21 };

cria_status cria_automaton_init(cria_automaton *automaton, const cria_rules *rules, const cria_tries *tries,
                                cria_error *err) {
    *automaton = (cria_automaton){.tries = tries, .n_lasting_nodes = rules->nodes.len};
    for (size_t byte = 0; byte < sizeof automaton->class_of; byte++) {
        automaton->n_classes += cria_byte_set_has(&rules->class_starts, byte);
        automaton->class_of[byte] = automaton->n_classes - 1;
    }
    automaton->path = cria_malloc(tries->longest_token + 1, sizeof *automaton->path);
    if (!automaton->path || !cria_array_reserve(&automaton->table, FIRST_STATE)) return cria_no_memory(err);
    automaton->table.len = FIRST_STATE;
    return cria_rules_copy(rules, &automaton->rules, err);
}

void cria_automaton_deinit(cria_automaton *automaton) {
    cria_rules_destroy(automaton->rules);
    cria_free(automaton->table.data);
    cria_free(automaton->path);
    for (size_t i = 0; i < CRIA_N_CACHED_MASKS; i++) cria_free(automaton->masks[i].words);
}

void cria_automaton_refresh(cria_automaton *automaton, cria_rule *keep, size_t n_keep) {
    cria_rules *rules = automaton->rules;
    rules->steps_left = CRIA_MAX_MATCH_STEPS;
    bool has_room =
        rules->nodes.len < automaton->n_lasting_nodes + MAX_NEW_NODES && automaton->table.len < MAX_TABLE_LEN;
    if (has_room && cria_rules_ok(rules)) return;
    rules->error.status = CRIA_OK;
    cria_rules_collect(rules, keep, n_keep);
    automaton->n_lasting_nodes = rules->nodes.len;
    automaton->table.len = FIRST_STATE;
    for (size_t i = 0; i < CRIA_N_CACHED_MASKS; i++) automaton->masks[i].rule = CRIA_RULE_NOTHING;
}

/* ---- States ---- */

static uint32_t state_of(cria_automaton *automaton, cria_rule rule) {
    cria_node *node = &automaton->rules->nodes.data[rule];
    size_t row_len = ROW_NEXT + automaton->n_classes;
    if (rule == CRIA_RULE_NOTHING || !cria_rules_ok(automaton->rules)) return DEAD;
    if (node->state) return node->state;
    if (!cria_rules_spend(automaton->rules, row_len / 4)) return DEAD;
    if (!cria_array_reserve(&automaton->table, row_len)) {
        cria_rules_no_memory(automaton->rules);
        return DEAD;
    }
    node->state = automaton->table.len;
    automaton->table.len += row_len;
    uint32_t *row = automaton->table.data + node->state;
    memset(row, UNKNOWN, row_len * sizeof *row);
    row[ROW_RULE] = rule;
    row[ROW_REACH] = node->summary.plain_reach;
    return node->state;
}

static uint32_t learn_transition(cria_automaton *automaton, uint32_t state, uint8_t byte) {
    cria_rule rule = automaton->table.data[state + ROW_RULE];
    uint32_t next = DEAD;
    if (byte != CRIA_NAMED_TOKEN && cria_byte_set_has(&cria_node_at(automaton->rules, rule)->summary.first, byte))
        next = state_of(automaton, cria_rule_derive(automaton->rules, rule, (cria_symbol){.byte = byte}));
    automaton->table.data[state + ROW_NEXT + automaton->class_of[byte]] = next;
    return next;
}

static inline uint32_t next_state(cria_automaton *automaton, uint32_t state, uint8_t byte) {
    uint32_t next = automaton->table.data[state + ROW_NEXT + automaton->class_of[byte]];
    return next != UNKNOWN ? next : learn_transition(automaton, state, byte);
}

/* ---- Masks ---- */

/* In blocks of a fixed size, which compilers turn into vector instructions even at -O2. */
static void allow_all(uint64_t *restrict mask, const uint64_t *restrict more, size_t n_words) {
    enum { BLOCK = 8 };
    size_t i = 0;
    for (; i + BLOCK <= n_words; i += BLOCK)
        for (size_t k = 0; k < BLOCK; k++) mask[i + k] |= more[i + k];
    for (; i < n_words; i++) mask[i] |= more[i];
}

static void walk_subtree(cria_automaton *automaton, const cria_trie *trie, size_t first_byte, uint64_t *mask) {
    const cria_trie_node *nodes = trie->nodes.data;
    uint32_t *path = automaton->path;
    for (size_t i = trie->subtrees[first_byte].begin, stop = trie->subtrees[first_byte].end; i < stop;) {
        const cria_trie_node *node = &nodes[i];
        uint32_t state = next_state(automaton, path[node->depth], node->byte);
        if (state == DEAD) {
            i = node->skip;
            continue;
        }
        path[node->depth + 1] = state;
        bool subtree_fits = node->height < UINT8_MAX && node->height <= automaton->table.data[state + ROW_REACH];
        i = subtree_fits ? node->skip : i + 1;
        for (size_t k = node->first_token, end = nodes[i].first_token; k < end; k++)
            cria_mask_allow(mask, trie->tokens.data[k]);
    }
}

/* Most states can start with few bytes, and stepping over the others' subtrees would miss the cache at each. */
static void walk_trie(cria_automaton *automaton, const cria_trie *trie, uint32_t start, uint64_t *mask) {
    cria_byte_set first = cria_node_at(automaton->rules, automaton->table.data[start + ROW_RULE])->summary.first;
    automaton->path[0] = start;
    for (size_t word = 0; word < CRIA_COUNT(first.words); word++)
        for (uint64_t bits = first.words[word]; bits; bits &= bits - 1)
            walk_subtree(automaton, trie, word * 64 + __builtin_ctzll(bits), mask);
}

typedef struct {
    const cria_automaton *automaton;
    uint64_t *mask;
} mask_target;

static void allow_named(void *context, const cria_node *node) {
    const mask_target *target = context;
    const cria_tries *tries = target->automaton->tries;
    if (node->kind == CRIA_NODE_TOKEN) {
        cria_mask_allow(target->mask, node->a);
    } else if (cria_rules_spend(target->automaton->rules, tries->n_mask_words / 16)) {
        uint64_t *word = &target->mask[node->a / 64], stays_clear = ~*word & 1ULL << node->a % 64;
        allow_all(target->mask, tries->any_token, tries->n_mask_words);
        *word &= ~stays_clear;
    }
}

static void compute_mask(cria_automaton *automaton, cria_rule rule, uint64_t *mask) {
    cria_rules *rules = automaton->rules;
    const cria_tries *tries = automaton->tries;
    memset(mask, 0, tries->n_mask_words * sizeof *mask);
    uint32_t state = state_of(automaton, rule), reach = cria_node_at(rules, rule)->summary.plain_reach;
    for (size_t i = 0; i < CRIA_N_SLICES && state != DEAD; i++) {
        const cria_trie *trie = &tries->slices[i];
        if (trie->plain_len != CRIA_UNLIMITED && trie->plain_len <= reach)
            allow_all(mask, trie->mask, tries->n_mask_words);
        else
            walk_trie(automaton, trie, state, mask);
    }
    cria_rule_visit_first_tokens(rules, rule, allow_named, &(mask_target){automaton, mask});
    if (!cria_rule_can_end(rules, rule)) return;
    cria_token_span ends = cria_tokenizer_end_tokens(cria_vocabulary_tokenizer(rules->vocabulary));
    for (size_t i = 0; i < ends.len; i++) cria_mask_allow(mask, ends.data[i]);
}

/* The rule's entry, or else the one that has gone unused the longest. */
static cria_cached_mask *find_mask(cria_automaton *automaton, cria_rule rule) {
    cria_cached_mask *oldest = automaton->masks;
    for (cria_cached_mask *entry = oldest; entry < automaton->masks + CRIA_N_CACHED_MASKS; entry++) {
        if (entry->rule == rule) return entry;
        if (entry->last_use < oldest->last_use) oldest = entry;
    }
    return oldest;
}

const uint64_t *cria_automaton_mask(cria_automaton *automaton, cria_rule rule) {
    cria_cached_mask *entry = find_mask(automaton, rule);
    if (!entry->words) entry->words = cria_malloc(automaton->tries->n_mask_words, sizeof *entry->words);
    if (!entry->words)
        cria_rules_no_memory(automaton->rules);
    else if (entry->rule != rule)
        compute_mask(automaton, rule, entry->words);
    entry->rule = rule;
    entry->last_use = ++automaton->n_uses;
    return cria_rules_ok(automaton->rules) ? entry->words : NULL;
}

/* ---- Steps ---- */

static cria_rule step_by_text(cria_automaton *automaton, cria_rule rule, cria_str text) {
    uint32_t state = state_of(automaton, rule);
    for (size_t i = 0; i < text.len && state != DEAD; i++) state = next_state(automaton, state, text.data[i]);
    return state == DEAD ? CRIA_RULE_NOTHING : automaton->table.data[state + ROW_RULE];
}

static void find_named(void *context, const cria_node *node) {
    cria_token *token = context;
    if (node->kind == CRIA_NODE_TOKEN && node->a == *token) *token = CRIA_NO_TOKEN;
}

/* "Any other token" leaves out those that end generation or have no text: a grammar must name them. */
static cria_rule step_by_name(cria_automaton *automaton, cria_rule rule, cria_token token) {
    if (!cria_mask_allows(automaton->tries->any_token, token)) {
        cria_token sought = token;
        cria_rule_visit_first_tokens(automaton->rules, rule, find_named, &sought);
        if (sought != CRIA_NO_TOKEN) return CRIA_RULE_NOTHING;
    }
    return cria_rule_derive(automaton->rules, rule, (cria_symbol){CRIA_NAMED_TOKEN, token});
}

cria_rule cria_automaton_step(cria_automaton *automaton, cria_rule rule, cria_token token) {
    cria_rules *rules = automaton->rules;
    const cria_tokenizer *tokenizer = cria_vocabulary_tokenizer(rules->vocabulary);
    cria_rule next = step_by_name(automaton, rule, token);
    if (cria_token_is_text(tokenizer, token))
        return cria_rule_either(rules, next, step_by_text(automaton, rule, cria_tokenizer_bytes(tokenizer, token)));
    if (cria_tokenizer_ends_generation(tokenizer, token) && cria_rule_can_end(rules, rule))
        return cria_rule_either(rules, CRIA_RULE_EMPTY, next);
    return next;
}
