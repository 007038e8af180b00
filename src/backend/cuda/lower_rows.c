/* The calls that stay within a row. Neighbours fuse into a chain. */
#include "backend/cuda/lowering.h"

#include "base/span.h"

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

static size_t form_bytes(cria_cuda_form form, size_t len) {
    if (form == CRIA_CUDA_PLAIN_HALVES) return len * sizeof(uint16_t);
    return len / CRIA_CUDA_BLOCK_LEN *
           (form == CRIA_CUDA_HALF_BLOCKS ? sizeof(cria_cuda_half_input) : sizeof(cria_cuda_integer_input));
}

uint32_t cria_cuda_convert(const lowering *l, cria_value x, cria_rows rows, cria_cuda_form form, size_t part_len,
                           size_t unit) {
    if (form == CRIA_CUDA_AS_IT_IS) return l->program->buffers[x.id];
    cria_cuda_row_op *op = add_row_op(l, rows);
    op->form = form;
    op->part_len = (int)part_len;
    op->padded_len = (int)cria_round_up(part_len, unit);
    read_value(l, &op->x, x);
    return write_rows(l, &op->out, rows, form_bytes(form, op->x.width / part_len * op->padded_len));
}
