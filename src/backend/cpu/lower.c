/* The first pass: from nodes to instructions. */
#include "backend/cpu/operators.h"

static const cria_operator *operator_of(cria_op op) {
    switch (op) {
    case CRIA_OP_NONE:
    case CRIA_OP_CACHE_BORROW:
    case CRIA_OP_CONSTANT: return NULL;
    case CRIA_OP_ADD:
    case CRIA_OP_MUL:
    case CRIA_OP_AFFINE:
    case CRIA_OP_CLAMP:
    case CRIA_OP_ACTIVATE: return &cria_cpu_elementwise;
    case CRIA_OP_RMS_NORM:
    case CRIA_OP_LAYER_NORM:
    case CRIA_OP_ROPE:
    case CRIA_OP_SLICE:
    case CRIA_OP_CONCAT:
    case CRIA_OP_REPEAT:
    case CRIA_OP_SUM:
    case CRIA_OP_SPREAD:
    case CRIA_OP_SOFTMAX:
    case CRIA_OP_SINKHORN:
    case CRIA_OP_POSITION_SCALE:
    case CRIA_OP_BEST_GROUPS:
    case CRIA_OP_TOP_K:
    case CRIA_OP_PICK:
    case CRIA_OP_WEIGHTED_SUM: return &cria_cpu_rowwise;
    case CRIA_OP_EMBED:
    case CRIA_OP_EMBED_NGRAM: return &cria_cpu_embed;
    case CRIA_OP_IMPORT: return &cria_cpu_import;
    case CRIA_OP_OVERLAY:
    case CRIA_OP_MERGE_ROWS: return &cria_cpu_merge_rows;
    case CRIA_OP_PREVIOUS_ROW: return &cria_cpu_previous_row;
    case CRIA_OP_LINEAR: return &cria_cpu_linear;
    case CRIA_OP_EXPERT_LINEAR: return &cria_cpu_expert_linear;
    case CRIA_OP_ADAPTER_DOWN: return &cria_cpu_adapter_down;
    case CRIA_OP_ADAPTER_UP: return &cria_cpu_adapter_up;
    case CRIA_OP_ADAPTER_BLEND: return &cria_cpu_adapter_blend;
    case CRIA_OP_CACHE_STORE: return &cria_cpu_cache_store;
    case CRIA_OP_ATTENTION: return &cria_cpu_attention;
    case CRIA_OP_SELECT_BLOCKS: return &cria_cpu_selection;
    case CRIA_OP_HEAD_NUMBERS: return &cria_cpu_head_numbers;
    case CRIA_ANY_RECURRENCE: return &cria_cpu_recurrence;
    case CRIA_OP_SAMPLE: return &cria_cpu_sampling;
    }
    return NULL;
}

/* NULL when memory runs out, as with each function below that returns an instruction. */
static cria_instruction *append(cria_program *program, cria_instruction instruction) {
    cria_instruction *copy = cria_arena_copy(&program->arena, &instruction, 1, sizeof instruction);
    return copy && cria_array_push(&program->instructions, copy) ? copy : NULL;
}

/* ---- Added instructions. Readers that need the same one share it. ---- */

static cria_instruction *share(cria_program *program, cria_instruction wanted,
                               bool (*agree)(const cria_instruction *, const cria_instruction *)) {
    for (size_t i = program->instructions.len; i-- > 0;) {
        cria_instruction *known = program->instructions.data[i];
        if (known == wanted.inputs[0]) break;
        if (known->op != wanted.op || known->inputs[0] != wanted.inputs[0] || !agree(known, &wanted)) continue;
        if (known->rows < wanted.rows) known->rows = wanted.rows;
        return known;
    }
    return append(program, wanted);
}

static bool same_input_format(const cria_instruction *a, const cria_instruction *b) {
    return cria_input_formats_equal(a->weights.matrix->input, b->weights.matrix->input) &&
           a->weights.matrix->n_inputs == b->weights.matrix->n_inputs;
}

static cria_instruction *prepared_input(cria_program *program, const cria_instruction *product) {
    const cria_matrix *matrix = product->weights.matrix;
    cria_instruction *x = product->inputs[0];
    if (cria_input_is_float(matrix->input)) return x;
    size_t n_parts = x->width / matrix->n_inputs;
    return share(program,
                 (cria_instruction){.op = &cria_cpu_prepare_input,
                                    .node = product->node,
                                    .weights.matrix = matrix,
                                    .inputs = {x},
                                    .rows = product->rows,
                                    .width = x->width,
                                    .row_bytes = n_parts * cria_input_bytes(matrix->input, matrix->n_inputs)},
                 same_input_format);
}

static bool same_rows(const cria_instruction *a, const cria_instruction *b) {
    return a->rows == b->rows;
}

static cria_instruction *routing(cria_program *program, const cria_instruction *product) {
    cria_instruction *experts = product->inputs[1];
    return share(program,
                 (cria_instruction){.op = &cria_cpu_route,
                                    .node = product->node,
                                    .inputs = {experts},
                                    .rows = product->rows,
                                    .width = experts->width,
                                    .row_bytes = cria_routing_row_bytes(experts->width)},
                 same_rows);
}

static bool same_angles(const cria_instruction *a, const cria_instruction *b) {
    const cria_rope_options *first = &a->node->rope, *second = &b->node->rope;
    return first->frequencies == second->frequencies && first->n_pairs == second->n_pairs &&
           first->pairing == second->pairing && first->magnitude == second->magnitude && first->lag == second->lag &&
           memcmp(&first->axes, &second->axes, sizeof first->axes) == 0;
}

static cria_instruction *angles(cria_program *program, const cria_instruction *rope) {
    size_t width = 4 * rope->node->rope.n_pairs;
    return share(program,
                 (cria_instruction){.op = &cria_cpu_rope_angles,
                                    .node = rope->node,
                                    .rows = rope->rows,
                                    .width = width,
                                    .row_bytes = width * sizeof(float)},
                 same_angles);
}

/* False when memory runs out. */
static bool add_inputs(cria_program *program, cria_instruction *reader) {
    cria_op op = reader->node->op;
    if (op == CRIA_OP_LINEAR || op == CRIA_OP_EXPERT_LINEAR) {
        reader->inputs[0] = prepared_input(program, reader);
        if (!reader->inputs[0]) return false;
    }
    if (op != CRIA_OP_EXPERT_LINEAR && op != CRIA_OP_ROPE) return true;
    reader->inputs[1] = op == CRIA_OP_ROPE ? angles(program, reader) : routing(program, reader);
    return reader->inputs[1] != NULL;
}

/* ---- Nodes ---- */

/* `lowered` has the instruction of each node before this one. */
static cria_status lower_node(cria_program *program, const cria_node *node, const cria_device_weights *weights,
                              cria_instruction *const *lowered, cria_instruction **out, cria_error *err) {
    cria_instruction instruction = {
        .op = operator_of(node->op),
        .node = node,
        .rows = node->rows,
        .width = node->width,
        .row_bytes = cria_node_row_bytes(node),
        .place = node->op == CRIA_OP_CONSTANT ? CRIA_PLACE_CONSTANT : CRIA_PLACE_NONE,
    };
    CRIA_TRY(cria_cpu_weights_find(weights, node, &instruction.weights, err));
    for (size_t i = 0; i < CRIA_MAX_INPUTS; i++) instruction.inputs[i] = lowered[node->inputs[i].id];
    *out = add_inputs(program, &instruction) ? append(program, instruction) : NULL;
    return *out ? CRIA_OK : cria_no_memory(err);
}

static const cria_instruction *keep_for_host(cria_instruction *result) {
    if (result) result->is_output = true;
    return result;
}

cria_status cria_program_lower(cria_program *program, const cria_graph *graph, const cria_device_weights *weights,
                               cria_error *err) {
    cria_instruction **lowered = cria_arena_alloc(&program->arena, graph->nodes.len, sizeof *lowered);
    program->exports = cria_arena_alloc(&program->arena, graph->exports.len, sizeof *program->exports);
    if (!lowered || !program->exports) return cria_no_memory(err);
    for (size_t id = 1; id < graph->nodes.len; id++) {
        const cria_node *node = &graph->nodes.data[id];
        if (!cria_node_is_needed(node)) continue;
        CRIA_TRY(lower_node(program, node, weights, lowered, &lowered[id], err));
        if (node->op == CRIA_OP_SAMPLE) program->samples = keep_for_host(lowered[id]);
    }
    for (size_t kind = 0; kind < CRIA_OUTPUT_COUNT; kind++)
        program->outputs[kind] = keep_for_host(lowered[graph->outputs[kind].id]);
    for (size_t i = 0; i < graph->exports.len; i++)
        program->exports[i] = keep_for_host(lowered[graph->exports.data[i].value.id]);
    return CRIA_OK;
}

void cria_program_deinit(cria_program *program) {
    cria_free(program->instructions.data);
    cria_free(program->tasks.data);
    cria_arena_deinit(&program->arena);
    *program = (cria_program){0};
}
