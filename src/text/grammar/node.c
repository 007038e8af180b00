#include "text/grammar/node.h"

#include "base/span.h"

/* ---- Failure and limits ---- */

cria_rule cria_rules_no_memory(cria_rules *rules) {
    return cria_rules_fail(rules, CRIA_ERR_NO_MEMORY, "out of memory");
}

cria_status cria_rules_status(const cria_rules *rules, cria_error *err) {
    if (err && !cria_rules_ok(rules)) *err = rules->error;
    return rules->error.status;
}

bool cria_rules_spend(cria_rules *rules, size_t n_steps) {
    if (n_steps <= rules->steps_left)
        rules->steps_left -= n_steps;
    else
        (void)cria_rules_fail(rules, CRIA_ERR_LIMIT,
                              "the grammar takes too much work; make it smaller or less ambiguous");
    return cria_rules_ok(rules);
}

/* ---- Summaries ---- */

static void add_bytes(cria_byte_set *set, uint32_t first, uint32_t last) {
    for (uint32_t byte = first; byte <= last; byte++) set->words[byte / 64] |= 1ULL << byte % 64;
}

/* Lets `summary` start as `other` does. */
static void add_starts(cria_summary *summary, const cria_summary *other) {
    for (size_t i = 0; i < CRIA_COUNT(other->first.words); i++) summary->first.words[i] |= other->first.words[i];
    summary->plain_reach = cria_max(summary->plain_reach, other->plain_reach);
}

static uint32_t add_lengths(uint32_t a, uint32_t b) {
    return a == CRIA_NO_MATCH || b == CRIA_NO_MATCH ? CRIA_NO_MATCH : cria_min((size_t)a + b, CRIA_NO_MATCH - 1);
}

static cria_summary summarise_leaf(const cria_node *node) {
    cria_summary summary = {.shortest = 1};
    switch (node->kind) {
    case CRIA_NODE_NOTHING: summary.shortest = CRIA_NO_MATCH; break;
    case CRIA_NODE_EMPTY: summary.shortest = 0; break;
    case CRIA_NODE_BYTES: add_bytes(&summary.first, node->a, node->b); break;
    case CRIA_NODE_MULTIPLE:
        add_bytes(&summary.first, '-', '9');
        summary.shortest = node->b != 0;
        break;
    default: add_bytes(&summary.first, CRIA_NAMED_TOKEN, CRIA_NAMED_TOKEN);
    }
    return summary;
}

static cria_summary summarise_repeat(const cria_node *node, const cria_node *item) {
    cria_summary summary = item->summary;
    if (item->matches_any_plain) summary.plain_reach = cria_max(summary.plain_reach, node->c);
    if (node->b == 0 || summary.shortest != CRIA_NO_MATCH)
        summary.shortest = cria_min((size_t)summary.shortest * node->b, CRIA_NO_MATCH - 1);
    return summary;
}

static cria_summary summarise_members(const cria_node *a, const cria_node *b) {
    cria_summary summary = a->summary;
    add_starts(&summary, &b->summary);
    summary.shortest = a->c || b->c ? add_lengths(a->c ? a->summary.shortest : 0, b->c ? b->summary.shortest : 0)
                                    : cria_min(a->summary.shortest, b->summary.shortest);
    return summary;
}

static cria_summary summarise_pair(cria_node_kind kind, cria_summary a, const cria_summary *b) {
    switch (kind) {
    case CRIA_NODE_THEN:
    case CRIA_NODE_QUEUE:
        if (a.shortest == 0) add_starts(&a, b);
        a.shortest = add_lengths(a.shortest, b->shortest);
        break;
    case CRIA_NODE_BOTH:
        for (size_t i = 0; i < CRIA_COUNT(a.first.words); i++) a.first.words[i] &= b->first.words[i];
        a.shortest = cria_max(a.shortest, b->shortest);
        a.plain_reach = 0;
        break;
    case CRIA_NODE_EXCEPT:
        if (a.shortest == 0 && b->shortest == 0) a.shortest = 1;
        a.plain_reach = 0;
        break;
    default: add_starts(&a, b); a.shortest = cria_min(a.shortest, b->shortest);
    }
    return a;
}

size_t cria_node_n_children(const cria_node *node) {
    return node->kind >= CRIA_NODE_THEN ? 2 : node->kind >= CRIA_NODE_REFERENCE;
}

cria_summary cria_node_summarise(const cria_rules *rules, const cria_node *node) {
    if (cria_node_n_children(node) == 0) return summarise_leaf(node);
    const cria_node *a = cria_node_at(rules, node->a);
    cria_summary summary;
    switch (node->kind) {
    case CRIA_NODE_REFERENCE:
    case CRIA_NODE_MEMBER:
    case CRIA_NODE_UNORDERED: summary = a->summary; break;
    case CRIA_NODE_REPEAT: summary = summarise_repeat(node, a); break;
    case CRIA_NODE_MEMBERS: summary = summarise_members(a, cria_node_at(rules, node->b)); break;
    default: summary = summarise_pair(node->kind, a->summary, &cria_node_at(rules, node->b)->summary);
    }
    /* With no first symbols, a rule that cannot be finished is never entered. */
    return summary.shortest == CRIA_NO_MATCH ? (cria_summary){.shortest = CRIA_NO_MATCH} : summary;
}

/* ---- The store ---- */

/* The node's slot, or the free one where it belongs. */
static cria_rule *find_slot(const cria_rules *rules, cria_node_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    uint64_t hash = ((uint64_t)a << 32 | b) * 0x9E3779B97F4A7C15 ^ ((uint64_t)c << 4 | kind);
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
    for (size_t i = hash >> 32;; i++) {
        cria_rule *slot = &rules->table[i & (rules->table_size - 1)];
        const cria_node *node = cria_node_at(rules, *slot);
        if (!*slot || (node->a == a && node->b == b && node->c == c && node->kind == kind)) return slot;
    }
}

void cria_rules_reindex(cria_rules *rules) {
    memset(rules->table, 0, rules->table_size * sizeof *rules->table);
    for (cria_rule rule = CRIA_RULE_EMPTY + 1; rule < rules->nodes.len; rule++) {
        const cria_node *node = cria_node_at(rules, rule);
        if (node->kind != CRIA_NODE_REFERENCE) *find_slot(rules, node->kind, node->a, node->b, node->c) = rule;
    }
}

/* Keeps the table at most half full. */
static bool grow_table(cria_rules *rules) {
    if (2 * rules->nodes.len < rules->table_size) return true;
    size_t size = 1024;
    while (size <= 2 * rules->nodes.len) size *= 2;
    cria_rule *table = cria_realloc(rules->table, size, sizeof *table);
    if (!table) return false;
    rules->table = table;
    rules->table_size = size;
    cria_rules_reindex(rules);
    return true;
}

static cria_rule append(cria_rules *rules, cria_node node) {
    if (rules->nodes.len == CRIA_MAX_NODES)
        return cria_rules_fail(rules, CRIA_ERR_LIMIT, "the grammar needs more than %d parts; make it smaller",
                               CRIA_MAX_NODES);
    node.summary = cria_node_summarise(rules, &node);
    return cria_array_push(&rules->nodes, node) ? rules->nodes.len - 1 : cria_rules_no_memory(rules);
}

cria_rule cria_rules_intern(cria_rules *rules, cria_node_kind kind, uint32_t a, uint32_t b, uint32_t c) {
    if (!cria_rules_spend(rules, 1)) return CRIA_RULE_NOTHING;
    if (!grow_table(rules)) return cria_rules_no_memory(rules);
    cria_rule *slot = find_slot(rules, kind, a, b, c);
    if (!*slot) *slot = append(rules, (cria_node){.kind = kind, .a = a, .b = b, .c = c});
    return *slot;
}

cria_status cria_rules_create(cria_vocabulary *vocabulary, cria_rules **out, cria_error *err) {
    cria_node fixed[] = {[CRIA_RULE_NOTHING] = {.kind = CRIA_NODE_NOTHING, .summary.shortest = CRIA_NO_MATCH},
                         [CRIA_RULE_EMPTY] = {.kind = CRIA_NODE_EMPTY}};
    cria_rules blank = {.vocabulary = vocabulary, .nodes = {.data = fixed, .len = CRIA_COUNT(fixed)}};
    add_bytes(&blank.class_starts, 0, 0);
    add_bytes(&blank.class_starts, CRIA_NAMED_TOKEN, CRIA_NAMED_TOKEN);
    return cria_rules_copy(&blank, out, err);
}

cria_status cria_rules_copy(const cria_rules *rules, cria_rules **out, cria_error *err) {
    *out = NULL;
    cria_rules *copy = cria_calloc(1, sizeof *copy);
    if (!copy || !cria_array_reserve(&copy->nodes, rules->nodes.len)) {
        cria_free(copy);
        return cria_no_memory(err);
    }
    memcpy(copy->nodes.data, rules->nodes.data, rules->nodes.len * sizeof(cria_node));
    copy->nodes.len = rules->nodes.len;
    copy->vocabulary = rules->vocabulary;
    copy->class_starts = rules->class_starts;
    copy->n_searches = rules->n_searches;
    copy->steps_left = CRIA_MAX_COMPILE_STEPS;
    if (!grow_table(copy)) {
        cria_rules_destroy(copy);
        return cria_no_memory(err);
    }
    *out = copy;
    return CRIA_OK;
}

void cria_rules_destroy(cria_rules *rules) {
    if (!rules) return;
    cria_free(rules->nodes.data);
    cria_free(rules->table);
    cria_free(rules->scratch.data);
    cria_free(rules);
}

/* ---- Making nodes ---- */

cria_rule cria_rule_bytes(cria_rules *rules, uint8_t first, uint8_t last) {
    add_bytes(&rules->class_starts, first, first);
    add_bytes(&rules->class_starts, last + 1, last + 1);
    return cria_rules_intern(rules, CRIA_NODE_BYTES, first, last, 0);
}

cria_rule cria_rule_multiple(cria_rules *rules, uint32_t divisor) {
    add_bytes(&rules->class_starts, '-', '9' + 1);
    return cria_rules_intern(rules, CRIA_NODE_MULTIPLE, divisor, 0, 0);
}

cria_rule cria_rule_then(cria_rules *rules, cria_rule a, cria_rule b) {
    if (a == CRIA_RULE_NOTHING || b == CRIA_RULE_EMPTY) return a;
    if (b == CRIA_RULE_NOTHING || a == CRIA_RULE_EMPTY) return b;
    return cria_rules_intern(rules, CRIA_NODE_THEN, a, b, 0);
}

cria_rule cria_rule_either(cria_rules *rules, cria_rule a, cria_rule b) {
    if (a == CRIA_RULE_NOTHING || a == b) return b;
    if (b == CRIA_RULE_NOTHING) return a;
    return cria_rules_intern(rules, CRIA_NODE_EITHER, a, b, 0);
}

cria_rule cria_rule_join_members(cria_rules *rules, cria_rule a, cria_rule b) {
    if (a == CRIA_RULE_NOTHING) return b;
    if (b == CRIA_RULE_NOTHING) return a;
    return cria_rules_intern(rules, CRIA_NODE_MEMBERS, a, b, cria_node_at(rules, a)->c || cria_node_at(rules, b)->c);
}

cria_rule cria_rule_repeat(cria_rules *rules, cria_rule item, uint32_t min, uint32_t max) {
    if (min > max || (item == CRIA_RULE_NOTHING && min > 0)) return CRIA_RULE_NOTHING;
    if (max == 0 || item == CRIA_RULE_NOTHING || item == CRIA_RULE_EMPTY) return CRIA_RULE_EMPTY;
    return min == 1 && max == 1 ? item : cria_rules_intern(rules, CRIA_NODE_REPEAT, item, min, max);
}

cria_rule cria_rule_declare(cria_rules *rules) {
    return cria_rules_ok(rules) ? append(rules, (cria_node){.kind = CRIA_NODE_REFERENCE}) : CRIA_RULE_NOTHING;
}

void cria_rule_define(cria_rules *rules, cria_rule reference, cria_rule body) {
    if (cria_rules_ok(rules)) rules->nodes.data[reference].a = body;
}
