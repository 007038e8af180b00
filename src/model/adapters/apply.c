/* The pass over a graph. It copies the nodes in order, and where one reads a tensor that adapters change, adds theirs
 * after it and lets its readers read those. */
#include "model/adapters/changes.h"

#include "graph/nodes.h"

/* NULL if the node lacks that tensor, or no adapter changes it. */
static const cria_change *change_of(const cria_adapters *adapters, const cria_node *node, const cria_tensor *tensor) {
    if (!tensor) return NULL;
    bool is_tied_head = node->op == CRIA_OP_LINEAR && strcmp(tensor->name, CRIA_TOKENS_NAME) == 0;
    return cria_find_change(adapters, is_tied_head ? CRIA_HEAD_NAME : tensor->name);
}

static bool takes_low_rank(const cria_node *node, const cria_change *change) {
    if (!change || change->site.total_rank == 0) return false;
    return change->is_table ? node->op == CRIA_OP_EMBED : cria_traits_of(node->op).weight == CRIA_AS_MATRIX;
}

/* A second copy of a node must not share its state. */
static bool takes_replacements(const cria_node *node) {
    return cria_traits_of(node->op).memory == CRIA_KEEPS_NOTHING;
}

/* ---- Checking ---- */

static void note_reached(const cria_adapters *adapters, const cria_graph *g, bool *is_reached) {
    for (size_t id = 1; g && id < g->nodes.len; id++) {
        const cria_node *node = &g->nodes.data[id];
        const cria_change *changes[] = {change_of(adapters, node, node->weight), change_of(adapters, node, node->bias)};
        for (size_t i = 0; i < 2; i++)
            if (changes[i] && takes_replacements(node) &&
                (changes[i]->site.total_rank == 0 || (i == 0 && takes_low_rank(node, changes[i]))))
                is_reached[changes[i] - adapters->changes.data] = true;
    }
}

cria_status cria_adapters_check(const cria_adapters *adapters, const cria_graph *graph, const cria_graph *pooled,
                                cria_error *err) {
    if (!adapters) return CRIA_OK;
    bool *is_reached = cria_calloc(adapters->changes.len, sizeof *is_reached);
    if (!is_reached) return cria_no_memory(err);
    note_reached(adapters, graph, is_reached);
    note_reached(adapters, pooled, is_reached);
    size_t i = 0;
    while (i < adapters->changes.len && is_reached[i]) i++;
    cria_free(is_reached);
    if (i == adapters->changes.len) return CRIA_OK;
    const cria_change *missed = &adapters->changes.data[i];
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "adapter %.200s: cria cannot adapt %.100s; merge it into the model",
                     adapters->list.data[missed->first_adapter].path, missed->name);
}

/* ---- Applying ---- */

typedef struct {
    cria_value result; /* What the node's readers now read. */
    cria_value h;      /* Its adapters' `down`, once that is there. */
} renaming;

typedef struct {
    const cria_adapters *adapters;
    cria_graph *g;
    const cria_node *old;
    size_t n_old;
    renaming *renamed; /* For each old node. */
} pass;

static cria_node with_new_inputs(const pass *p, size_t id) {
    cria_node node = p->old[id];
    for (size_t i = 0; i < CRIA_MAX_INPUTS; i++) node.inputs[i] = p->renamed[node.inputs[i].id].result;
    return node;
}

static void add_down(pass *p, size_t id) {
    cria_node node = with_new_inputs(p, id);
    const cria_change *change = change_of(p->adapters, &node, node.weight);
    if (p->renamed[id].h.id || !takes_low_rank(&node, change)) return;
    cria_node down = {.op = CRIA_OP_ADAPTER_DOWN,
                      .width = node.width / change->site.n_outputs * change->site.total_rank,
                      .inputs = {node.inputs[0], node.inputs[1]},
                      .weight = change->down,
                      .adapters = change->site};
    if (change->is_table) down.adapters.index = node.index;
    /* A product with GPTQ's act-order takes its inputs in an order of its own. */
    if (node.weight == cria_find_base_tensor(p->adapters, change->name)->reordered)
        down.inputs[0] = cria_graph_node(p->g, node.inputs[0])->inputs[0];
    p->renamed[id].h = cria_graph_append(p->g, down);
}

/* Products of one input run as one task, with their `up`s and all that follows them, if no `down` is still to come. */
static void add_downs_of_siblings(pass *p, size_t first) {
    enum { LOOK_AHEAD = 256 }; /* Longer than any layer. It keeps the pass linear. */
    const cria_node *old = p->old;
    add_down(p, first);
    if (cria_traits_of(old[first].op).weight != CRIA_AS_MATRIX) return;
    for (size_t id = first + 1; id < p->n_old && id < first + LOOK_AHEAD; id++)
        if (old[id].op == old[first].op && memcmp(old[id].inputs, old[first].inputs, sizeof old->inputs) == 0)
            add_down(p, id);
}

static const cria_tensor *replaced(const cria_change *change, uint32_t adapter, const cria_tensor *otherwise) {
    for (size_t i = 0; change && i < change->replacements.len; i++)
        if (change->replacements.data[i].adapter == adapter) return change->replacements.data[i].tensor;
    return otherwise;
}

/* Computes the node again for each adapter that replaces one of its tensors. */
static cria_value blend_replacements(const pass *p, cria_node node, cria_value y) {
    const cria_change *of_weight = change_of(p->adapters, &node, node.weight);
    const cria_change *of_bias = change_of(p->adapters, &node, node.bias);
    for (uint32_t adapter = 0; (of_weight || of_bias) && adapter < p->adapters->list.len; adapter++) {
        cria_node other = node;
        other.weight = replaced(of_weight, adapter, node.weight);
        other.bias = replaced(of_bias, adapter, node.bias);
        if (other.weight == node.weight && other.bias == node.bias) continue;
        cria_node blend = {.op = CRIA_OP_ADAPTER_BLEND, .width = node.width, .adapter = adapter};
        blend.inputs[0] = y;
        blend.inputs[1] = cria_graph_append(p->g, other);
        y = cria_graph_append(p->g, blend);
    }
    return y;
}

static cria_value adapt_node(pass *p, size_t id) {
    add_downs_of_siblings(p, id);
    cria_node node = with_new_inputs(p, id);
    cria_value y = cria_graph_append(p->g, node), h = p->renamed[id].h;
    if (takes_replacements(&node)) y = blend_replacements(p, node, y);
    if (!h.id) return y;
    const cria_change *change = change_of(p->adapters, &node, node.weight);
    return cria_graph_append(p->g, (cria_node){.op = CRIA_OP_ADAPTER_UP,
                                               .width = node.width,
                                               .inputs = {y, h, node.inputs[1]},
                                               .weight = change->up,
                                               .bias = change->vectors,
                                               .adapters = change->site});
}

static void rename_value(const pass *p, cria_value *x) {
    *x = p->renamed[x->id].result;
}

cria_status cria_adapters_apply(const cria_adapters *adapters, cria_graph *g, cria_error *err) {
    if (!adapters || !g) return CRIA_OK;
    cria_node *old = cria_memdup(g->nodes.data, g->nodes.len, sizeof *old);
    pass p = {adapters, g, old, g->nodes.len, cria_calloc(g->nodes.len, sizeof *p.renamed)};
    if (old && p.renamed) {
        g->nodes.len = 1;
        for (size_t id = 1; id < p.n_old; id++) p.renamed[id].result = adapt_node(&p, id);
        for (size_t i = 0; i < CRIA_OUTPUT_COUNT; i++) rename_value(&p, &g->outputs[i]);
        for (size_t i = 0; i < g->exports.len; i++) rename_value(&p, &g->exports.data[i].value);
        for (size_t i = 0; i < g->boundaries.len; i++) rename_value(&p, &g->boundaries.data[i]);
        for (size_t i = 0; i < g->imports.len; i++) rename_value(&p, &g->imports.data[i]);
    } else {
        cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    }
    cria_free(old);
    cria_free(p.renamed);
    return cria_graph_finish(g, err);
}
