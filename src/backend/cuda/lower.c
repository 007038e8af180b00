/* From nodes to calls. Products of one input share one launch. */
#include "backend/cuda/lowering.h"

#include "backend/cuda/layout.h"
#include "base/span.h"

#include <stdlib.h>

/* ---- Products ---- */

static cria_cuda_method method_of(const lowering *l, const cria_node *product) {
    return cria_cuda_choose_method(&l->executor->link.properties, product->weight->type,
                                   product->op == CRIA_OP_EXPERT_LINEAR, l->forces_cublas);
}

static cria_cuda_form input_form_of(const lowering *l, const cria_node *product) {
    return method_of(l, product) == CRIA_CUDA_CUBLAS ? CRIA_CUDA_PLAIN_HALVES
                                                     : cria_cuda_input_form(product->weight->type);
}

/* Those of a product's choice of experts. Every product that shares the choice shares them. */
static routing_buffers *routing_buffers_of(const lowering *l, const cria_node *product) {
    return &l->states[product->inputs[1].id].routings[product->rows];
}

static cria_cuda_routing routing_shape_of(const lowering *l, const cria_node *product) {
    if (product->op != CRIA_OP_EXPERT_LINEAR) return (cria_cuda_routing){.k = 1};
    return (cria_cuda_routing){.k = (int)cria_width(l->graph, product->inputs[1]),
                               .n_experts = (int)product->weight->shape[2]};
}

static void route(const lowering *l, const cria_node *product) {
    routing_buffers *buffers = routing_buffers_of(l, product);
    if (product->op != CRIA_OP_EXPERT_LINEAR || buffers->exists) return;
    cria_cuda_routing *r = &cria_cuda_program_add_call(l->program, CRIA_CUDA_ROUTING, product->rows)->routing;
    *r = routing_shape_of(l, product);
    size_t n_pairs = cria_most_rows(&l->executor->options, product->rows) * r->k;
    size_t n_groups = cria_cuda_most_groups((int)n_pairs, r->n_experts);
    cria_cuda_program_read(l->program, &r->choices, l->program->buffers[product->inputs[1].id]);
    buffers->groups = cria_cuda_program_write(l->program, &r->groups, n_groups * sizeof *r->groups);
    buffers->pairs = cria_cuda_program_write(l->program, &r->pairs, n_pairs * sizeof *r->pairs);
    buffers->exists = true;
}

static cria_cuda_call *add_product_call(const lowering *l, const cria_node *node, uint32_t input) {
    cria_cuda_call *call = cria_cuda_program_add_call(l->program, CRIA_CUDA_PRODUCT, node->rows);
    cria_cuda_product *p = &call->product;
    *p = (cria_cuda_product){.type = node->weight->type,
                             .method = method_of(l, node),
                             .n_inputs = (int)node->weight->shape[0],
                             .routing = routing_shape_of(l, node)};
    p->pairs_per_input = cria_width(l->graph, node->inputs[0]) == node->weight->shape[0] ? p->routing.k : 1;
    cria_cuda_program_read(l->program, &p->input, input);
    if (node->op == CRIA_OP_EXPERT_LINEAR) {
        cria_cuda_program_read(l->program, &p->routing.groups, routing_buffers_of(l, node)->groups);
        cria_cuda_program_read(l->program, &p->routing.pairs, routing_buffers_of(l, node)->pairs);
    }
    if (p->method != CRIA_CUDA_CUBLAS) return call;
    size_t len = cria_round_up(p->n_inputs, CRIA_CUDA_BLOCK_LEN), n_outputs = node->weight->shape[1];
    p->slab_outputs =
        (int)cria_round_up(cria_min(n_outputs, cria_ceil_div(CRIA_CUDA_SLAB_LEN, len)), CRIA_CUDA_PANEL_LEN);
    cria_cuda_program_write(l->program, &p->slab, p->slab_outputs * len * sizeof *p->slab);
    l->program->uses_cublas = true;
    return call;
}

static bool can_join(const cria_cuda_call *call, const cria_node *node) {
    const cria_cuda_product *p = &call->product;
    return call->rows == node->rows && p->type == node->weight->type && p->method != CRIA_CUDA_CUBLAS &&
           p->n_matrices < CRIA_CUDA_MAX_FUSED_MATRICES;
}

/* The next product from `node` on that has the same inputs as `first`, or NULL. */
static const cria_node *next_sibling(const lowering *l, const cria_node *first, const cria_node *node) {
    for (; node < l->graph->nodes.data + l->graph->nodes.len; node++)
        if (node->op == first->op && cria_node_is_needed(node) &&
            memcmp(node->inputs, first->inputs, sizeof node->inputs) == 0 &&
            node->weight->shape[0] == first->weight->shape[0])
            return node;
    return NULL;
}

/* Takes all the products of one input now, so that none of them breaks a later chain in two. */
static void lower_products(const lowering *l, const cria_node *first) {
    cria_rows rows_by_form[CRIA_CUDA_FORM_COUNT] = {0};
    uint32_t inputs[CRIA_CUDA_FORM_COUNT] = {0};
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1))
        if (rows_by_form[input_form_of(l, node)] < node->rows) rows_by_form[input_form_of(l, node)] = node->rows;
    for (cria_cuda_form form = 0; form < CRIA_CUDA_FORM_COUNT; form++)
        if (rows_by_form[form])
            inputs[form] = cria_cuda_convert(l, first->inputs[0], rows_by_form[form], form, first->weight->shape[0],
                                             CRIA_CUDA_BLOCK_LEN);
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1)) route(l, node);

    cria_cuda_call *call = NULL;
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1)) {
        if (!call || !can_join(call, node)) call = add_product_call(l, node, inputs[input_form_of(l, node)]);
        cria_cuda_matrix *matrix = &call->product.matrices[call->product.n_matrices++];
        cria_cuda_node_weights weights = weights_of(l, node);
        *matrix = (cria_cuda_matrix){weights.weight, weights.bias, .n_outputs = (int)node->weight->shape[1]};
        write_result(l, &matrix->out, node);
        l->states[id_of(l, node)].is_lowered = true;
    }
}

/* ---- The other operators ---- */

static void lower_gather(const lowering *l, const cria_node *node) {
    cria_cuda_gather *gather = &cria_cuda_program_add_call(l->program, CRIA_CUDA_GATHER, node->rows)->gather;
    *gather = (cria_cuda_gather){.node = *node, .type = node->weight->type, .table = weights_of(l, node).weight};
    read_value(l, &gather->recent_tokens, node->inputs[0]);
    write_result(l, &gather->out, node);
}

static void lower_recurrence(const lowering *l, const cria_node *node) {
    cria_cuda_recurrence *r = &cria_cuda_program_add_call(l->program, CRIA_CUDA_RECURRENCE, node->rows)->recurrence;
    *r = (cria_cuda_recurrence){.node = *node,
                                .weight = weights_of(l, node).weight,
                                .in_first_slot = node->state.len && l->executor->states
                                                     ? (float *)l->executor->states + node->state.offset
                                                     : NULL,
                                .slot_len = node->state.len ? l->graph->state_len : 0};
    for (size_t i = 0; i < CRIA_MAX_INPUTS; i++) read_value(l, &r->inputs[i], node->inputs[i]);
    write_result(l, &r->out, node);
}

static void lower_sampling(const lowering *l, const cria_node *node) {
    cria_cuda_sampling *s = &cria_cuda_program_add_call(l->program, CRIA_CUDA_SAMPLING, node->rows)->sampling;
    size_t n_rows = cria_min(l->executor->options.max_outputs, CRIA_CUDA_MAX_SAMPLING_ROWS);
    read_value(l, &s->logits, node->inputs[0]);
    cria_cuda_program_write(l->program, &s->candidates, n_rows * s->logits.width * sizeof *s->candidates);
    write_result(l, &s->out, node);
    cria_cuda_program_keep(l->program, l->program->buffers[id_of(l, node)]);
}

static void lower_node(const lowering *l, const cria_node *node) {
    switch (node->op) {
    case CRIA_OP_NONE:
    case CRIA_OP_CONSTANT:
    case CRIA_OP_IMPORT:
    case CRIA_OP_CACHE_BORROW: break;
    case CRIA_OP_EMBED:
    case CRIA_OP_EMBED_NGRAM: lower_gather(l, node); break;
    case CRIA_OP_LINEAR:
    case CRIA_OP_EXPERT_LINEAR: lower_products(l, node); break;
    case CRIA_OP_ATTENTION: cria_cuda_lower_attention(l, node); break;
    case CRIA_OP_SELECT_BLOCKS: cria_cuda_lower_selection(l, node); break;
    case CRIA_OP_PREVIOUS_ROW:
    case CRIA_ANY_RECURRENCE: lower_recurrence(l, node); break;
    case CRIA_OP_SAMPLE: lower_sampling(l, node); break;
    case CRIA_OP_RMS_NORM:
    case CRIA_OP_LAYER_NORM:
    case CRIA_OP_ROPE:
    case CRIA_OP_SLICE:
    case CRIA_OP_CONCAT:
    case CRIA_OP_REPEAT:
    case CRIA_OP_SUM:
    case CRIA_OP_SPREAD:
    case CRIA_OP_OVERLAY:
    case CRIA_OP_MERGE_ROWS:
    case CRIA_OP_ADD:
    case CRIA_OP_MUL:
    case CRIA_OP_AFFINE:
    case CRIA_OP_CLAMP:
    case CRIA_OP_ACTIVATE:
    case CRIA_OP_SOFTMAX:
    case CRIA_OP_SINKHORN:
    case CRIA_OP_POSITION_SCALE:
    case CRIA_OP_CACHE_STORE:
    case CRIA_OP_BEST_GROUPS:
    case CRIA_OP_HEAD_NUMBERS:
    case CRIA_OP_TOP_K:
    case CRIA_OP_PICK:
    case CRIA_OP_ADAPTER_DOWN:
    case CRIA_OP_ADAPTER_UP:
    case CRIA_OP_ADAPTER_BLEND:
    case CRIA_OP_WEIGHTED_SUM: cria_cuda_lower_row_op(l, node); break;
    }
}

/* ---- The graph ---- */

static cria_status check_limits(const cria_graph *graph, const cria_node *node, cria_error *err) {
    if (node->op == CRIA_OP_EXPERT_LINEAR && node->weight->shape[2] > CRIA_CUDA_MAX_EXPERTS)
        return cria_fail(err, CRIA_ERR_LIMIT, "a layer has %zu experts; the limit on a GPU is %d",
                         node->weight->shape[2], CRIA_CUDA_MAX_EXPERTS);
    bool keeps_matrices = node->op == CRIA_OP_DELTA_RULE || node->op == CRIA_OP_STATE_SPACE;
    size_t d_key = keeps_matrices ? cria_width(graph, node->inputs[1]) / node->state.n_key_heads : 0;
    if (d_key > CRIA_CUDA_MAX_DELTA_KEY)
        return cria_fail(err, CRIA_ERR_LIMIT, "a recurrent layer has keys of %zu numbers; the limit on a GPU is %d",
                         d_key, CRIA_CUDA_MAX_DELTA_KEY);
    return CRIA_OK;
}

cria_status cria_cuda_lower(cria_executor *executor, const cria_device_weights *weights, cria_error *err) {
    const cria_graph *graph = executor->graph;
    cria_cuda_program *program = &executor->program;
    const char *forced = getenv("CRIA_CUDA_FORCE_CUBLAS");
    lowering l = {executor, graph, program, cria_arena_alloc(&program->arena, graph->nodes.len, sizeof *l.states),
                  forced && forced[0] && strcmp(forced, "0") != 0};
    program->buffers = cria_arena_alloc(&program->arena, graph->nodes.len, sizeof *program->buffers);
    if (!l.states || !program->buffers) return cria_no_memory(err);

    for (uint32_t id = 1; id < graph->nodes.len; id++) {
        const cria_node *node = &graph->nodes.data[id];
        if (!cria_node_is_needed(node)) continue;
        CRIA_TRY(check_limits(graph, node, err));
        CRIA_TRY(cria_cuda_weights_find(weights, node, &l.states[id].weights, err));
        if (node->op == CRIA_OP_IMPORT) write_result(&l, NULL, node);
    }
    for (size_t id = 1; id < graph->nodes.len; id++)
        if (cria_node_is_needed(&graph->nodes.data[id]) && !l.states[id].is_lowered)
            lower_node(&l, &graph->nodes.data[id]);
    for (size_t kind = 0; kind < CRIA_OUTPUT_COUNT; kind++)
        if (graph->outputs[kind].id) cria_cuda_program_keep_longer(program, program->buffers[graph->outputs[kind].id]);
    for (size_t i = 0; i < graph->exports.len; i++)
        cria_cuda_program_keep(program, program->buffers[graph->exports.data[i].value.id]);
    return CRIA_OK;
}
