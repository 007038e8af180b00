/* The work that stays within a row. It joins the tail of the call before if it can, and else neighbours form a chain.
 */
#include "backend/cuda/lowering.h"

#include "base/span.h"

/* ---- Tails ---- */

/* NULL unless the last call's tail can take one more step of that shape. */
static cria_cuda_tail *find_open_tail(const lowering *l, cria_rows rows, size_t width) {
    cria_cuda_call *call = cria_cuda_program_last_call(l->program, CRIA_CUDA_PRODUCT);
    if (!call) call = cria_cuda_program_last_call(l->program, CRIA_CUDA_ATTENTION);
    if (!call || call->rows != rows || width % 4) return NULL;
    cria_cuda_tail *tail = call->kind == CRIA_CUDA_PRODUCT ? &call->product.tail : &call->attention.tail;
    bool is_open = tail->n_ops < CRIA_CUDA_MAX_TAIL_OPS && tail->form == CRIA_CUDA_AS_IT_IS;
    return is_open && (size_t)tail->width == width ? tail : NULL;
}

/* For the node's first input, which the tail's next step reads on its behalf. */
static void pass_on(const lowering *l, cria_cuda_tail *tail, const cria_node *reader) {
    cria_cuda_tail_op *last = tail->n_ops ? &tail->ops[tail->n_ops - 1] : NULL;
    if (last && last->result.id == reader->inputs[0].id)
        last->is_passed_on = cria_graph_node(l->graph, last->result)->n_readers == 1;
}

static void add_tail_op(const lowering *l, cria_cuda_tail *tail, const cria_node *node) {
    pass_on(l, tail, node);
    cria_cuda_tail_op *op = &tail->ops[tail->n_ops++];
    *op = (cria_cuda_tail_op){.formula = cria_cuda_formula_of(node), .result = {(uint32_t)id_of(l, node)}};
    read_value(l, &op->x, node->inputs[0]);
    read_value(l, &op->y, node->inputs[1]);
    write_result(l, &op->out, node);
}

/* ---- Chains ---- */

static cria_cuda_row_op *add_row_op(const lowering *l, cria_rows rows) {
    cria_cuda_call *call = cria_cuda_program_last_call(l->program, CRIA_CUDA_ROW_CHAIN);
    if (!call || call->chain.n_ops == CRIA_CUDA_MAX_FUSED_OPS)
        call = cria_cuda_program_add_call(l->program, CRIA_CUDA_ROW_CHAIN, rows);
    if (call->rows < rows) call->rows = rows;
    cria_cuda_row_op *op = &call->chain.ops[call->chain.n_ops++];
    op->node.rows = rows;
    return op;
}

void cria_cuda_lower_row_op(const lowering *l, const cria_node *node) {
    cria_cuda_tail *tail = cria_cuda_has_formula(node->op) ? find_open_tail(l, node->rows, node->width) : NULL;
    if (tail) {
        add_tail_op(l, tail, node);
        return;
    }
    cria_cuda_row_op *op = add_row_op(l, node->rows);
    op->node = *node;
    op->weight = weights_of(l, node).weight;
    op->bias = weights_of(l, node).bias;
    read_value(l, &op->x, node->inputs[0]);
    read_value(l, &op->y, node->inputs[1]);
    read_value(l, &op->z, node->inputs[2]);
    write_result(l, &op->out, node);
    if (node->op == CRIA_OP_CACHE_STORE) op->layer = cria_cuda_layer_at(l->executor, node);
    if (node->op == CRIA_OP_ROPE)
        cria_cuda_program_read_table(l->program, &op->weight, node->rope.frequencies,
                                     cria_rope_n_frequencies(&node->rope) * sizeof(float));
    if (node->op == CRIA_OP_SPREAD)
        cria_cuda_program_read_table(l->program, &op->weight, node->targets, op->x.width * sizeof(uint32_t));
    if (cria_node_has_adapter_site(node))
        cria_cuda_program_read_table(l->program, &op->slots, node->adapters.slots,
                                     node->adapters.n_slots * sizeof *op->slots);
}

/* ---- Conversions ---- */

uint32_t cria_cuda_convert_to_halves(const lowering *l, cria_value x, cria_rows rows, size_t part_len, size_t unit) {
    cria_cuda_row_op *op = add_row_op(l, rows);
    op->form = CRIA_CUDA_PLAIN_HALVES;
    op->part_len = (int)part_len;
    op->padded_len = (int)cria_round_up(part_len, unit);
    read_value(l, &op->x, x);
    return write_rows(l, &op->out, rows, op->x.width / part_len * op->padded_len * sizeof(uint16_t));
}

uint32_t cria_cuda_round(const lowering *l, const cria_node *product, const cria_node *norm, cria_cuda_form form) {
    cria_rows rows = product->rows;
    cria_value x = (norm ? norm : product)->inputs[0];
    const float *norm_weight = norm ? weights_of(l, norm).weight : NULL;
    size_t width = cria_width(l->graph, x), part_len = product->weight->shape[0];
    size_t n_blocks = cria_ceil_div(part_len, CRIA_CUDA_BLOCK_LEN);
    size_t row_bytes = width / part_len * n_blocks * sizeof(cria_cuda_input);
    cria_cuda_tail *tail = part_len == width ? find_open_tail(l, rows, width) : NULL;
    if (tail) {
        if (!norm) pass_on(l, tail, product);
        tail->form = form;
        tail->norm_weight = norm_weight;
        read_value(l, &tail->x, x);
        return write_rows(l, &tail->out, rows, row_bytes);
    }
    cria_cuda_row_op *op = add_row_op(l, rows);
    op->form = form;
    op->weight = norm_weight;
    op->part_len = (int)part_len;
    op->padded_len = (int)(n_blocks * CRIA_CUDA_BLOCK_LEN);
    read_value(l, &op->x, x);
    return write_rows(l, &op->out, rows, row_bytes);
}
