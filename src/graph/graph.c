/* A graph's life: creating it, appending nodes, and working out which rows each node needs. */
#include "graph/nodes.h"

#include "graph/sampling.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static _Atomic uint64_t n_graphs;

uint64_t cria_graph_count(void) {
    return n_graphs;
}

cria_status cria_graph_create(cria_graph **out, cria_error *err) {
    *out = NULL;
    cria_graph *g = cria_calloc(1, sizeof *g);
    if (!g || !cria_array_push(&g->nodes, (cria_node){.op = CRIA_OP_NONE})) {
        cria_graph_destroy(g);
        return cria_no_memory(err);
    }
    g->n_tokens = g->max_positions = g->n_segments = SIZE_MAX;
    n_graphs++;
    *out = g;
    return CRIA_OK;
}

void cria_graph_destroy(cria_graph *graph) {
    if (!graph) return;
    cria_free(graph->nodes.data);
    cria_free(graph->cache_layers.data);
    cria_free(graph->exports.data);
    cria_free(graph->imports.data);
    cria_free(graph->boundaries.data);
    cria_arena_deinit(&graph->arena);
    cria_free(graph);
}

bool cria_graph_failed(const cria_graph *g) {
    return g->error.status != CRIA_OK;
}

cria_value cria_graph_fail(cria_graph *g, cria_status status, const char *format, ...) {
    if (cria_graph_failed(g)) return (cria_value){0};
    char message[sizeof g->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    cria_error_set(&g->error, status, "%s", message);
    return (cria_value){0};
}

size_t cria_width(const cria_graph *g, cria_value x) {
    return cria_graph_node(g, x)->width;
}

size_t cria_node_row_bytes(const cria_node *node) {
    bool gives_samples = cria_traits_of(node->op).result == CRIA_GIVES_SAMPLES;
    return gives_samples ? sizeof(cria_sample_result) : node->width * sizeof(float);
}

cria_value cria_node_cache_input(const cria_graph *g, const cria_node *node) {
    for (size_t i = 0; i < CRIA_MAX_INPUTS; i++)
        if (cria_traits_of(cria_graph_node(g, node->inputs[i])->op).result == CRIA_GIVES_CACHE) return node->inputs[i];
    return (cria_value){0};
}

cria_value cria_graph_append(cria_graph *g, cria_node node) {
    if (cria_graph_failed(g)) return (cria_value){0};
    if (node.width > CRIA_MAX_WIDTH)
        return cria_graph_fail(g, CRIA_ERR_LIMIT, "the model has a value %zu wide; the limit is %d", node.width,
                               CRIA_MAX_WIDTH);
    if (!cria_array_push(&g->nodes, node)) return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    return (cria_value){(uint32_t)g->nodes.len - 1};
}

void cria_graph_declare(cria_graph *g, cria_output_kind kind, cria_value x) {
    if (cria_width(g, x) == 0) cria_graph_fail(g, CRIA_ERR_INTERNAL, "an output of the model has no value");
    g->outputs[kind] = x;
    if (kind != CRIA_OUTPUT_LOGITS) return;
    for (size_t id = 1; id < g->nodes.len; id++)
        if (g->nodes.data[id].op == CRIA_OP_SAMPLE) g->nodes.data[id] = (cria_node){.op = CRIA_OP_NONE};
    cria_graph_append(g, (cria_node){.op = CRIA_OP_SAMPLE, .inputs = {x}});
}

void cria_graph_export(cria_graph *g, cria_value x, cria_rows rows) {
    if (cria_width(g, x) == 0) cria_graph_fail(g, CRIA_ERR_INTERNAL, "an export of the model has no value");
    if (!cria_array_push(&g->exports, (cria_export){x, rows})) cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
}

void cria_graph_mark_boundary(cria_graph *g, cria_value x) {
    if (!cria_array_push(&g->boundaries, x)) cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
}

static void add_reader(cria_graph *g, cria_value x, cria_rows rows) {
    cria_node *node = &g->nodes.data[x.id];
    node->n_readers++;
    if (cria_traits_of(node->op).result != CRIA_GIVES_CONSTANT && node->rows < rows) node->rows = rows;
}

cria_status cria_graph_finish(cria_graph *g, cria_error *err) {
    if (cria_graph_failed(g)) {
        if (err) *err = g->error;
        return g->error.status;
    }
    for (size_t id = 1; id < g->nodes.len; id++) {
        g->nodes.data[id].rows = CRIA_ROWS_NONE;
        g->nodes.data[id].n_readers = 0;
    }
    for (size_t i = 0; i < g->exports.len; i++) add_reader(g, g->exports.data[i].value, g->exports.data[i].rows);
    for (size_t kind = 0; kind < CRIA_OUTPUT_COUNT; kind++)
        if (g->outputs[kind].id) add_reader(g, g->outputs[kind], CRIA_ROWS_OUTPUT);
    for (size_t id = g->nodes.len - 1; id > 0; id--) {
        cria_node *node = &g->nodes.data[id];
        cria_op_traits traits = cria_traits_of(node->op);
        if (traits.result == CRIA_GIVES_SAMPLES) node->rows = CRIA_ROWS_OUTPUT;
        if (traits.memory != CRIA_KEEPS_NOTHING) node->rows = CRIA_ROWS_ALL;
        if (node->rows == CRIA_ROWS_NONE) continue;
        for (size_t i = 0; i < CRIA_MAX_INPUTS && node->inputs[i].id; i++)
            add_reader(g, node->inputs[i], node->op == CRIA_OP_MERGE_ROWS && i == 0 ? CRIA_ROWS_OUTPUT : node->rows);
    }
    return CRIA_OK;
}
