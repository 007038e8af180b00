/* From nodes to calls. */
#include "backend/cuda/lowering.h"

#include "backend/cuda/layout.h"
#include "base/span.h"

#include <stdlib.h>

/* ---- Operators ---- */

static void lower_gather(const lowering *l, const cria_node *node) {
    cria_cuda_gather *gather = &cria_cuda_program_add_call(l->program, CRIA_CUDA_GATHER, node->rows)->gather;
    *gather = (cria_cuda_gather){
        .node = *node, .format = cria_cuda_format_of(node->weight->type), .table = weights_of(l, node).weight};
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
    size_t n_slices = cria_ceil_div(s->logits.width, CRIA_CUDA_SLICE_LEN);
    if (n_slices > 1) cria_cuda_program_write(l->program, &s->marks, n_rows * n_slices * CRIA_CUDA_SAMPLING_THREADS);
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
    case CRIA_OP_EXPERT_LINEAR: cria_cuda_lower_products(l, node); break;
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

static cria_status check_product(const lowering *l, const cria_node *node, cria_error *err) {
    if (node->weight->shape[1] > CRIA_CUDA_MAX_OUTPUTS)
        return cria_fail(err, CRIA_ERR_LIMIT, "a matrix has %zu outputs; the limit on a GPU is %d",
                         node->weight->shape[1], CRIA_CUDA_MAX_OUTPUTS);
    if (node->op == CRIA_OP_LINEAR) return CRIA_OK;
    if (node->weight->shape[2] > CRIA_CUDA_MAX_EXPERTS)
        return cria_fail(err, CRIA_ERR_LIMIT, "a layer has %zu experts; the limit on a GPU is %d",
                         node->weight->shape[2], CRIA_CUDA_MAX_EXPERTS);
    size_t n_pairs = cria_most_rows(&l->executor->options, node->rows) * cria_width(l->graph, node->inputs[1]);
    if (n_pairs <= CRIA_CUDA_MAX_PAIRS) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_LIMIT,
                     "a step makes %zu choices of an expert or a head; the limit on a GPU is %d, so lower `n_ubatch`",
                     n_pairs, CRIA_CUDA_MAX_PAIRS);
}

static cria_status check_limits(const lowering *l, const cria_node *node, cria_error *err) {
    if (node->op == CRIA_OP_LINEAR || node->op == CRIA_OP_EXPERT_LINEAR) return check_product(l, node, err);
    bool keeps_matrices = node->op == CRIA_OP_DELTA_RULE || node->op == CRIA_OP_STATE_SPACE;
    size_t d_key = keeps_matrices ? cria_width(l->graph, node->inputs[1]) / node->state.n_key_heads : 0;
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
        CRIA_TRY(check_limits(&l, node, err));
        CRIA_TRY(cria_cuda_weights_find(weights, node, &l.states[id].weights, err));
        if (node->op == CRIA_OP_IMPORT) write_result(&l, NULL, node);
        const cria_node *norm = cria_cuda_norm_within(&l, node);
        node_state *state = norm ? &l.states[id_of(&l, norm)] : NULL;
        if (state) state->is_lowered = ++state->n_absorbers == norm->n_readers;
    }
    static const uint32_t none_arrived[CRIA_CUDA_MAX_ARRIVALS];
    program->arrivals = cria_cuda_program_add_table(program, none_arrived, sizeof none_arrived);
    for (size_t id = 1; id < graph->nodes.len; id++)
        if (cria_node_is_needed(&graph->nodes.data[id]) && !l.states[id].is_lowered)
            lower_node(&l, &graph->nodes.data[id]);
    for (size_t kind = 0; kind < CRIA_OUTPUT_COUNT; kind++)
        if (graph->outputs[kind].id) cria_cuda_program_keep_longer(program, program->buffers[graph->outputs[kind].id]);
    for (size_t i = 0; i < graph->exports.len; i++)
        cria_cuda_program_keep(program, program->buffers[graph->exports.data[i].value.id]);
    return CRIA_OK;
}
