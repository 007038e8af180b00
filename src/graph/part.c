#include "graph/part.h"

#include "graph/nodes.h"

#include <string.h>

typedef struct {
    cria_value local; /* Its name in the part, once it has one. */
    bool is_read_elsewhere;
} node_notes;

typedef struct {
    cria_graph_part *part;
    const cria_graph *whole;
    cria_part_options options;
    node_notes *notes; /* For each node of the whole. */
} extraction;

/* Only floats cross between parts, so a choice of experts is made again wherever it is used. */
static bool is_copied(cria_op op) {
    cria_op_traits traits = cria_traits_of(op);
    bool is_borrowed = traits.result == CRIA_GIVES_CACHE && traits.memory == CRIA_KEEPS_NOTHING;
    return traits.result == CRIA_GIVES_CONSTANT || traits.result == CRIA_GIVES_INDICES || is_borrowed;
}

bool cria_node_needs_owner(const cria_node *node) {
    return node->rows != CRIA_ROWS_NONE && !is_copied(node->op);
}

static bool owns(const extraction *e, cria_value x) {
    return cria_node_needs_owner(cria_graph_node(e->whole, x)) && e->options.owners[x.id] == e->options.owner;
}

static void expect_memory(cria_graph *g, bool was_there) {
    if (!was_there) cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
}

/* ---- Copying nodes ---- */

static cria_value import(extraction *e, cria_value x) {
    expect_memory(e->part->graph, cria_array_push(&e->part->imports, x));
    return cria_import(e->part->graph, cria_width(e->whole, x));
}

/* A part's cache and recurrent state hold its own layers only. */
static void renumber(extraction *e, cria_node *node) {
    cria_graph *g = e->part->graph;
    const cria_graph_part *lender = e->options.lender;
    cria_op_traits traits = cria_traits_of(node->op);
    if (traits.memory == CRIA_KEEPS_CACHE) {
        if (g->cache_layers.len == 0) e->part->first_cache_layer = node->cache_layer;
        expect_memory(g, cria_array_push(&g->cache_layers, e->whole->cache_layers.data[node->cache_layer]));
        node->cache_layer = g->cache_layers.len - 1;
    } else if (traits.result == CRIA_GIVES_CACHE) {
        g->lender = lender ? lender->graph : e->whole->lender;
        node->cache_layer -= lender ? lender->first_cache_layer : 0;
    } else if (traits.memory == CRIA_KEEPS_STATE) {
        node->state.offset = cria_graph_add_state(g, node->state.len);
    }
}

/* Gives x a name in the part, after its inputs. */
static cria_value bring(extraction *e, cria_value x) {
    cria_value *local = &e->notes[x.id].local;
    if (local->id || cria_graph_failed(e->part->graph)) return *local;
    cria_node node = *cria_graph_node(e->whole, x);
    bool is_ours = owns(e, x) || is_copied(node.op);
    if (!is_ours && cria_traits_of(node.op).result == CRIA_GIVES_CACHE)
        return cria_graph_fail(e->part->graph, CRIA_ERR_UNSUPPORTED,
                               "layers that share a cache cannot be parted; leave `n_cpu_moe` out");
    if (!is_ours || node.op == CRIA_OP_IMPORT) return *local = import(e, x);
    for (size_t i = 0; i < CRIA_MAX_INPUTS && node.inputs[i].id; i++) node.inputs[i] = bring(e, node.inputs[i]);
    renumber(e, &node);
    return *local = cria_graph_append(e->part->graph, node);
}

/* ---- What leaves the part ---- */

static void note_outside_reader(extraction *e, cria_value x) {
    const cria_node *node = cria_graph_node(e->whole, x);
    bool is_choice = cria_traits_of(node->op).result == CRIA_GIVES_INDICES;
    e->notes[is_choice ? node->inputs[0].id : x.id].is_read_elsewhere = true;
}

static void note_outside_readers(extraction *e) {
    const cria_graph *whole = e->whole;
    for (cria_value x = {1}; x.id < whole->nodes.len; x.id++) {
        const cria_node *node = cria_graph_node(whole, x);
        if (!cria_node_needs_owner(node) || owns(e, x)) continue;
        for (size_t i = 0; i < CRIA_MAX_INPUTS; i++) /* Each part takes the whole's imports straight from the host. */
            if (cria_graph_node(whole, node->inputs[i])->op != CRIA_OP_IMPORT) note_outside_reader(e, node->inputs[i]);
    }
    for (size_t i = 0; i < whole->exports.len; i++) note_outside_reader(e, whole->exports.data[i].value);
    for (size_t kind = 0; e->options.owner != e->options.output_owner && kind < CRIA_OUTPUT_COUNT; kind++)
        note_outside_reader(e, whole->outputs[kind]);
}

static void extract(extraction *e) {
    cria_graph *g = e->part->graph;
    const cria_graph *whole = e->whole;
    g->window = whole->window;
    g->n_tokens = whole->n_tokens;
    g->max_positions = whole->max_positions;
    g->n_segments = whole->n_segments;
    memcpy(g->masks, whole->masks, sizeof g->masks); /* All of them, since it runs on the whole's batches. */
    g->n_masks = whole->n_masks;
    note_outside_readers(e);
    for (cria_value x = {1}; x.id < whole->nodes.len; x.id++) {
        if (!owns(e, x)) continue;
        cria_value local = bring(e, x);
        if (!e->notes[x.id].is_read_elsewhere || cria_width(whole, x) == 0) continue;
        cria_graph_export(g, local, cria_graph_node(whole, x)->rows);
        expect_memory(g, cria_array_push(&e->part->exports, x));
    }
    for (size_t kind = 0; e->options.owner == e->options.output_owner && kind < CRIA_OUTPUT_COUNT; kind++)
        if (whole->outputs[kind].id) g->outputs[kind] = bring(e, whole->outputs[kind]);
}

cria_status cria_graph_part_init(cria_graph_part *part, const cria_graph *whole, cria_part_options options,
                                 cria_error *err) {
    *part = (cria_graph_part){0};
    CRIA_TRY(cria_graph_create(&part->graph, err));
    extraction e = {part, whole, options, cria_calloc(whole->nodes.len, sizeof *e.notes)};
    if (!e.notes) return cria_no_memory(err);
    extract(&e);
    cria_free(e.notes);
    return cria_graph_finish(part->graph, err);
}

void cria_graph_part_deinit(cria_graph_part *part) {
    cria_graph_destroy(part->graph);
    cria_free(part->imports.data);
    cria_free(part->exports.data);
    *part = (cria_graph_part){0};
}
