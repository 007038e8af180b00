#include "text/grammar/settle.h"

#include "base/span.h"

/* ---- Depth-first search ---- */

typedef enum { UNSEEN, OPEN, CLOSED } colour;

typedef struct {
    cria_rules *rules;
    bool only_leftmost; /* Follow only the children that can take a rule's first symbol. */
    uint8_t *colours;
    cria_rule *path, *closed; /* Children close before their parents, except in a cycle. */
    size_t n_closed;
    cria_rule cycle; /* A reference on the first cycle found. */
} traversal;

static bool traversal_init(traversal *t, cria_rules *rules, bool only_leftmost) {
    size_t n_nodes = rules->nodes.len;
    *t = (traversal){.rules = rules, .only_leftmost = only_leftmost};
    t->colours = cria_calloc(n_nodes, sizeof *t->colours);
    t->path = cria_malloc(n_nodes, sizeof *t->path);
    t->closed = cria_malloc(n_nodes, sizeof *t->closed);
    if (t->colours && t->path && t->closed) return cria_rules_ok(rules);
    cria_rules_no_memory(rules);
    return false;
}

static void traversal_deinit(traversal *t) {
    cria_free(t->colours);
    cria_free(t->path);
    cria_free(t->closed);
}

static size_t n_followed(const traversal *t, const cria_node *node) {
    bool b_comes_later = node->kind == CRIA_NODE_UNORDERED || node->kind == CRIA_NODE_QUEUE ||
                         (node->kind == CRIA_NODE_THEN && !cria_rule_can_end(t->rules, node->a));
    return t->only_leftmost && b_comes_later ? 1 : cria_node_n_children(node);
}

/* Only a reference can point at a younger node, so every cycle has one. */
static cria_rule last_reference(const traversal *t, size_t depth) {
    while (depth > 1 && cria_node_at(t->rules, t->path[depth - 1])->kind != CRIA_NODE_REFERENCE) depth--;
    return t->path[depth - 1];
}

static void traverse(traversal *t, cria_rule root) {
    if (t->colours[root] != UNSEEN) return;
    size_t depth = 0;
    t->path[depth++] = root;
    while (depth > 0) {
        cria_rule rule = t->path[depth - 1];
        const cria_node *node = cria_node_at(t->rules, rule);
        t->colours[rule] = OPEN;
        bool descends = false;
        for (size_t i = 0; i < n_followed(t, node) && !descends; i++) {
            cria_rule child = i == 0 ? node->a : node->b;
            if (t->colours[child] == OPEN && !t->cycle) t->cycle = last_reference(t, depth);
            descends = t->colours[child] == UNSEEN;
            if (descends) t->path[depth++] = child;
        }
        if (descends) continue;
        t->colours[rule] = CLOSED;
        t->closed[t->n_closed++] = rule;
        depth--;
    }
}

/* ---- Settling ---- */

static bool inherits_any_plain(const cria_rules *rules, const cria_node *node) {
    if (node->kind != CRIA_NODE_REFERENCE && node->kind != CRIA_NODE_EITHER) return false;
    return cria_node_at(rules, node->a)->matches_any_plain || cria_node_at(rules, node->b)->matches_any_plain;
}

/* True if anything changed. */
static bool update_summaries(cria_rules *rules, const traversal *all) {
    bool changed = false;
    for (size_t i = 0; i < all->n_closed; i++) {
        cria_node *node = &rules->nodes.data[all->closed[i]];
        cria_summary summary = cria_node_summarise(rules, node);
        changed |= memcmp(&summary, &node->summary, sizeof summary) != 0;
        node->summary = summary;
        node->matches_any_plain |= inherits_any_plain(rules, node);
    }
    return changed;
}

cria_rule cria_rules_settle(cria_rules *rules, cria_rule root) {
    traversal all, leftmost = {0};
    if (traversal_init(&all, rules, false) && traversal_init(&leftmost, rules, true)) {
        traverse(&all, root);
        bool changed = true;
        while (changed && cria_rules_spend(rules, all.n_closed)) changed = update_summaries(rules, &all) && all.cycle;
        for (size_t i = 0; i < all.n_closed; i++) traverse(&leftmost, all.closed[i]);
    }
    traversal_deinit(&all);
    traversal_deinit(&leftmost);
    return leftmost.cycle;
}

bool cria_rule_has_no_match(cria_rules *rules, cria_rule rule) {
    if (cria_node_at(rules, rule)->summary.shortest != CRIA_NO_MATCH) return false;
    if (!cria_rules_spend(rules, rules->nodes.len / 256)) return false;
    cria_rules_settle(rules, rule);
    return cria_rules_ok(rules) && cria_node_at(rules, rule)->summary.shortest == CRIA_NO_MATCH;
}

/* ---- Collecting ---- */

/* Keeps the order of the nodes, and so the standard order of alternatives. */
static void compact(cria_rules *rules, const uint8_t *colours, cria_rule *new_number) {
    size_t n_kept = 0;
    for (cria_rule rule = 0; rule < rules->nodes.len; rule++) {
        if (rule > CRIA_RULE_EMPTY && colours[rule] == UNSEEN) continue;
        new_number[rule] = n_kept;
        rules->nodes.data[n_kept++] = rules->nodes.data[rule];
    }
    rules->nodes.len = n_kept;
    for (cria_node *node = rules->nodes.data; node < rules->nodes.data + n_kept; node++) {
        if (cria_node_n_children(node) >= 1) node->a = new_number[node->a];
        if (cria_node_n_children(node) == 2) node->b = new_number[node->b];
        node->state = 0;
    }
    cria_rules_reindex(rules);
}

void cria_rules_collect(cria_rules *rules, cria_rule *roots, size_t n_roots) {
    traversal live;
    if (traversal_init(&live, rules, false)) {
        for (size_t i = 0; i < n_roots; i++) traverse(&live, roots[i]);
        cria_rule *new_number = live.path;
        compact(rules, live.colours, new_number);
        for (size_t i = 0; i < n_roots; i++) roots[i] = new_number[roots[i]];
    }
    traversal_deinit(&live);
}
