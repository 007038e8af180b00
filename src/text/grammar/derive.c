/* A derivative is a choice of threads. Each thread is one way to go on: the rest of the innermost rule, then the rest
 * of the rule around it, and so on, like a parser's stack. */
#include "text/grammar/derive.h"

#include <stdlib.h>

enum { MAX_DEPTH = 1000 }; /* Of rules that start with one another. It bounds the C stack. */
/* Comparing threads saves work but is never needed, so it stops where it would cost more. */
enum { MAX_COMPARED_THREADS = 16, MAX_COMPARED_DEPTH = 8 };

/* ---- Threads. On the scratch stack, a thread is two rules in one word: its head and what follows that. ---- */

static void push(cria_rules *rules, uint64_t word) {
    if (cria_rules_spend(rules, 1) && !cria_array_push(&rules->scratch, word)) cria_rules_no_memory(rules);
}

/* Takes one alternative off `*choice`, which ends as CRIA_RULE_NOTHING. */
static cria_rule pop_alternative(const cria_rules *rules, cria_rule *choice) {
    const cria_node *node = cria_node_at(rules, *choice);
    bool is_last = node->kind != CRIA_NODE_EITHER;
    cria_rule alternative = is_last ? *choice : node->a;
    *choice = is_last ? CRIA_RULE_NOTHING : node->b;
    return alternative;
}

static void push_threads(cria_rules *rules, cria_rule choice) {
    while (choice != CRIA_RULE_NOTHING && cria_rules_ok(rules)) {
        cria_rule thread = pop_alternative(rules, &choice);
        const cria_node *node = cria_node_at(rules, thread);
        if (node->summary.shortest == CRIA_NO_MATCH) continue;
        bool has_tail = node->kind == CRIA_NODE_THEN;
        push(rules, has_tail ? (uint64_t)node->a << 32 | node->b : (uint64_t)thread << 32 | CRIA_RULE_EMPTY);
    }
}

static int compare_words(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static void sort_from(cria_rules *rules, size_t base) {
    if (rules->scratch.len > base + 1)
        qsort(rules->scratch.data + base, rules->scratch.len - base, sizeof(uint64_t), compare_words);
}

/* The choice of the tails of threads `begin` to `end`, in a standard order and without repeats. */
static cria_rule merge_tails(cria_rules *rules, size_t begin, size_t end) {
    if (end - begin == 1) return (cria_rule)rules->scratch.data[begin];
    size_t base = rules->scratch.len;
    for (size_t i = begin; i < end; i++)
        for (cria_rule tails = (cria_rule)rules->scratch.data[i]; tails != CRIA_RULE_NOTHING && cria_rules_ok(rules);)
            push(rules, pop_alternative(rules, &tails));
    sort_from(rules, base);
    cria_rule choice = CRIA_RULE_NOTHING;
    for (size_t i = base; i < rules->scratch.len; i++)
        if (i == base || rules->scratch.data[i] != rules->scratch.data[i - 1])
            choice = cria_rule_either(rules, rules->scratch.data[i], choice);
    rules->scratch.len = base;
    return choice;
}

/* True if the rules are alike but for counts, and those of `wide` allow all that those of `narrow` do. */
static bool covers(cria_rules *rules, cria_rule wide, cria_rule narrow, size_t depth) {
    if (wide == narrow) return true;
    const cria_node *w = cria_node_at(rules, wide), *n = cria_node_at(rules, narrow);
    if (w->kind != n->kind || depth == MAX_COMPARED_DEPTH || !cria_rules_spend(rules, 1)) return false;
    if (w->kind == CRIA_NODE_REPEAT) return w->a == n->a && w->b <= n->b && w->c >= n->c;
    return w->kind == CRIA_NODE_THEN && covers(rules, w->a, n->a, depth + 1) && covers(rules, w->b, n->b, depth + 1);
}

static bool thread_covers(cria_rules *rules, uint64_t wide, uint64_t narrow) {
    return covers(rules, wide >> 32, narrow >> 32, 0) && covers(rules, (cria_rule)wide, (cria_rule)narrow, 0);
}

/* A repeat within a repeat, as in ([a-z]{1,20} " "?){1,100}, has a thread for each way to count the text so far. Only
 * those with the most left matter. */
static void drop_covered(cria_rules *rules, size_t base) {
    if (rules->scratch.len > base + MAX_COMPARED_THREADS) return;
    uint64_t *threads = rules->scratch.data;
    for (size_t i = rules->scratch.len; i-- > base;) {
        bool is_covered = false;
        for (size_t k = base; k < rules->scratch.len && !is_covered; k++)
            is_covered = k != i && thread_covers(rules, threads[k], threads[i]);
        if (is_covered) threads[i] = threads[--rules->scratch.len];
    }
}

/* Pops the threads above `base`, as one rule. Those with the same head share it; otherwise an ambiguous grammar would
 * double its threads at each level of nesting. */
static cria_rule merge_threads(cria_rules *rules, size_t base) {
    drop_covered(rules, base);
    sort_from(rules, base);
    cria_rule choice = CRIA_RULE_NOTHING;
    for (size_t begin = base, end = base; begin < rules->scratch.len; begin = end) {
        cria_rule head = rules->scratch.data[begin] >> 32;
        while (end < rules->scratch.len && rules->scratch.data[end] >> 32 == head) end++;
        choice = cria_rule_either(rules, cria_rule_then(rules, head, merge_tails(rules, begin, end)), choice);
    }
    rules->scratch.len = base;
    return choice;
}

/* ---- Walking the start of a rule ---- */

typedef struct {
    cria_rules *rules;
    cria_symbol symbol;
    cria_token_visitor visit; /* If set, the walk reports token nodes and pushes no threads. */
    void *context;
} walk;

static void advance(const walk *w, cria_rule rule, cria_rule tail);
static cria_rule combine(cria_rules *rules, cria_node_kind kind, cria_rule a, cria_rule b);

static bool starts(const walk *w, cria_rule rule) {
    return cria_byte_set_has(&cria_node_at(w->rules, rule)->summary.first, w->symbol.byte);
}

static cria_rule repeat_once_less(cria_rules *rules, const cria_node *repeat) {
    return cria_rule_repeat(rules, repeat->a, repeat->b - (repeat->b > 0), repeat->c - (repeat->c != CRIA_UNLIMITED));
}

/* The way from a set of members back up to the whole set that it is a part of. */
typedef struct set_path {
    cria_rule before, after; /* What stands beside it. One of them is empty. */
    const struct set_path *up;
} set_path;

/* What may follow once the member at the end of the path has been written. */
static cria_rule after_member(cria_rules *rules, const set_path *path, cria_rule separator) {
    cria_rule left = CRIA_RULE_NOTHING;
    for (; path; path = path->up)
        left = cria_rule_join_members(rules, path->before, cria_rule_join_members(rules, left, path->after));
    if (left == CRIA_RULE_NOTHING) return CRIA_RULE_EMPTY;
    cria_rule more =
        cria_rule_then(rules, separator, cria_rules_intern(rules, CRIA_NODE_UNORDERED, left, separator, 0));
    return cria_node_at(rules, left)->c ? more : cria_rule_optional(rules, more);
}

static void advance_members(const walk *w, cria_rule set, const set_path *path, cria_rule separator, cria_rule tail) {
    if (!starts(w, set) || !cria_rules_ok(w->rules)) return;
    cria_node node = *cria_node_at(w->rules, set);
    if (node.kind == CRIA_NODE_MEMBER) {
        advance(w, node.a, cria_rule_then(w->rules, after_member(w->rules, path, separator), tail));
    } else {
        advance_members(w, node.a, &(set_path){.after = node.b, .up = path}, separator, tail);
        if (node.kind == CRIA_NODE_MEMBERS)
            advance_members(w, node.b, &(set_path){.before = node.a, .up = path}, separator, tail);
    }
}

/* The derivative of a node that yields one thread at most. */
static cria_rule derive_single(const walk *w, const cria_node *node) {
    cria_rules *rules = w->rules;
    switch (node->kind) {
    case CRIA_NODE_BYTES: return CRIA_RULE_EMPTY;
    case CRIA_NODE_TOKEN:
    case CRIA_NODE_OTHER_TOKEN:
        if (w->visit) w->visit(w->context, node);
        bool matches = (node->a == w->symbol.token) == (node->kind == CRIA_NODE_TOKEN);
        return matches && !w->visit ? CRIA_RULE_EMPTY : CRIA_RULE_NOTHING;
    case CRIA_NODE_MULTIPLE: {
        uint32_t remainder = w->symbol.byte < '0' ? node->b : (node->b * 10 + w->symbol.byte - '0') % node->a;
        return cria_rules_intern(rules, CRIA_NODE_MULTIPLE, node->a, remainder, 0);
    }
    default: {
        cria_rule a = cria_rule_derive(rules, node->a, w->symbol);
        return combine(rules, node->kind, a, cria_rule_derive(rules, node->b, w->symbol));
    }
    }
}

/* Pushes a thread for each way in which `rule` can take the symbol, with `tail` after it. */
static void advance(const walk *w, cria_rule rule, cria_rule tail) {
    cria_rules *rules = w->rules;
    if (++rules->depth > MAX_DEPTH)
        (void)cria_rules_fail(rules, CRIA_ERR_LIMIT, "the grammar nests more than %d rules at one place", MAX_DEPTH);
    while (starts(w, rule) && cria_rules_spend(rules, 1)) {
        cria_node node = *cria_node_at(rules, rule);
        rule = CRIA_RULE_NOTHING;
        switch (node.kind) {
        case CRIA_NODE_REFERENCE: rule = node.a; break;
        case CRIA_NODE_EITHER:
            if (starts(w, node.a)) advance(w, node.a, tail);
            rule = node.b;
            break;
        case CRIA_NODE_THEN:
            if (starts(w, node.a)) advance(w, node.a, cria_rule_then(rules, node.b, tail));
            if (cria_rule_can_end(rules, node.a)) rule = node.b;
            break;
        case CRIA_NODE_REPEAT:
            tail = cria_rule_then(rules, repeat_once_less(rules, &node), tail);
            rule = node.a;
            break;
        case CRIA_NODE_UNORDERED: advance_members(w, node.a, NULL, node.b, tail); break;
        default: push_threads(rules, cria_rule_then(rules, derive_single(w, &node), tail));
        }
    }
    rules->depth--;
}

cria_rule cria_rule_derive(cria_rules *rules, cria_rule rule, cria_symbol symbol) {
    size_t base = rules->scratch.len;
    advance(&(walk){.rules = rules, .symbol = symbol}, rule, CRIA_RULE_EMPTY);
    return merge_threads(rules, base);
}

cria_rule cria_rule_derive_text(cria_rules *rules, cria_rule rule, cria_str text) {
    for (size_t i = 0; i < text.len && rule != CRIA_RULE_NOTHING; i++) {
        uint8_t byte = text.data[i];
        rule =
            byte == CRIA_NAMED_TOKEN ? CRIA_RULE_NOTHING : cria_rule_derive(rules, rule, (cria_symbol){.byte = byte});
    }
    return rule;
}

void cria_rule_visit_first_tokens(cria_rules *rules, cria_rule rule, cria_token_visitor visit, void *context) {
    advance(&(walk){rules, {.byte = CRIA_NAMED_TOKEN}, visit, context}, rule, CRIA_RULE_EMPTY);
}

/* ---- Intersection and difference. Whether anything matches one is found by searching its derivatives. ---- */

typedef struct {
    cria_rule rule;
    uint32_t parent; /* An index into `visits`; the first visit is its own. */
} visit;

typedef struct {
    cria_rules *rules;
    uint32_t id;
    CRIA_ARRAY(visit) visits;
    CRIA_ARRAY(uint32_t) pending; /* A stack of indices into `visits`. */
} search;

/* May be a rule that nothing matches. */
static cria_rule pair(cria_rules *rules, cria_node_kind kind, cria_rule a, cria_rule b) {
    if (kind == CRIA_NODE_EXCEPT && b == CRIA_RULE_NOTHING) return a;
    if (a == b) return kind == CRIA_NODE_BOTH ? a : CRIA_RULE_NOTHING;
    if (a == CRIA_RULE_NOTHING || b == CRIA_RULE_NOTHING) return CRIA_RULE_NOTHING;
    return cria_rules_intern(rules, kind, a, b, 0);
}

static bool is_undecided(const cria_node *node) {
    return (node->kind == CRIA_NODE_BOTH || node->kind == CRIA_NODE_EXCEPT) && !node->is_decided &&
           node->summary.shortest != 0 && node->summary.shortest != CRIA_NO_MATCH;
}

/* A guess at how far a match is. */
static uint64_t distance(const search *s, uint32_t index) {
    const cria_node *node = cria_node_at(s->rules, s->visits.data[index].rule);
    if (node->kind == CRIA_NODE_EXCEPT) return node->summary.shortest;
    return (uint64_t)cria_node_at(s->rules, node->a)->summary.shortest +
           cria_node_at(s->rules, node->b)->summary.shortest;
}

/* Of the visits added since there were `n_older`, the nearest to a match stays on top. */
static void add_visit(search *s, cria_rule rule, uint32_t parent, size_t n_older) {
    uint32_t index = s->visits.len;
    s->rules->nodes.data[rule].search = s->id;
    if (!cria_array_push(&s->visits, (visit){.rule = rule, .parent = parent}) || !cria_array_push(&s->pending, index)) {
        cria_rules_no_memory(s->rules);
        return;
    }
    uint32_t *top = &s->pending.data[s->pending.len - 1];
    if (index > n_older && distance(s, top[-1]) <= distance(s, index)) {
        top[0] = top[-1];
        top[-1] = index;
    }
}

/* True if some derivative of this visit's rule is known to have a match. */
static bool expand(search *s, uint32_t index) {
    cria_rules *rules = s->rules;
    cria_node node = *cria_node_at(rules, s->visits.data[index].rule);
    size_t n_older = s->visits.len;
    for (size_t word = 0; word < 4; word++) {
        for (uint64_t bits = node.summary.first.words[word] & rules->class_starts.words[word]; bits; bits &= bits - 1) {
            cria_symbol symbol = {.byte = word * 64 + __builtin_ctzll(bits)};
            cria_rule a = cria_rule_derive(rules, node.a, symbol);
            cria_rule next = pair(rules, node.kind, a, cria_rule_derive(rules, node.b, symbol));
            const cria_node *found = cria_node_at(rules, next);
            if (found->summary.shortest == CRIA_NO_MATCH) continue;
            if (!is_undecided(found)) return true;
            if (found->search != s->id) add_visit(s, next, index, n_older);
        }
    }
    return false;
}

/* A match decides the rules on the way to it. Finding none decides all that were seen. */
static void decide(cria_rules *rules, cria_rule rule) {
    search s = {.rules = rules, .id = ++rules->n_searches};
    add_visit(&s, rule, 0, 0);
    bool found = false;
    uint32_t index = 0;
    while (!found && s.pending.len > 0 && cria_rules_ok(rules)) {
        index = s.pending.data[--s.pending.len];
        found = expand(&s, index);
    }
    if (found && cria_rules_ok(rules)) {
        for (; index > 0; index = s.visits.data[index].parent)
            rules->nodes.data[s.visits.data[index].rule].is_decided = true;
        rules->nodes.data[rule].is_decided = true;
    } else if (cria_rules_ok(rules)) {
        for (size_t i = 0; i < s.visits.len; i++)
            rules->nodes.data[s.visits.data[i].rule].summary = (cria_summary){.shortest = CRIA_NO_MATCH};
    }
    cria_free(s.visits.data);
    cria_free(s.pending.data);
}

static cria_rule combine(cria_rules *rules, cria_node_kind kind, cria_rule a, cria_rule b) {
    cria_rule rule = pair(rules, kind, a, b);
    if (is_undecided(cria_node_at(rules, rule))) decide(rules, rule);
    return cria_node_at(rules, rule)->summary.shortest == CRIA_NO_MATCH ? CRIA_RULE_NOTHING : rule;
}

cria_rule cria_rule_both(cria_rules *rules, cria_rule a, cria_rule b) {
    return combine(rules, CRIA_NODE_BOTH, a, b);
}

cria_rule cria_rule_except(cria_rules *rules, cria_rule a, cria_rule b) {
    return combine(rules, CRIA_NODE_EXCEPT, a, b);
}
