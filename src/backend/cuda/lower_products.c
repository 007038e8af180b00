/* Matrix products. Those of one input and one type share one launch. */
#include "backend/cuda/lowering.h"

#include "backend/cuda/layout.h"
#include "base/span.h"

static cria_cuda_method method_of(const lowering *l, const cria_node *product) {
    return cria_cuda_choose_method(&l->executor->link.properties, product->weight->type,
                                   product->op == CRIA_OP_EXPERT_LINEAR, l->forces_cublas);
}

static cria_cuda_form input_form_of(const lowering *l, const cria_node *product) {
    return method_of(l, product) == CRIA_CUDA_CUBLAS ? CRIA_CUDA_PLAIN_HALVES
                                                     : cria_cuda_input_form(product->weight->type);
}

static bool takes_blocks(cria_cuda_form form) {
    return form != CRIA_CUDA_AS_IT_IS && form != CRIA_CUDA_PLAIN_HALVES;
}

/* Rounding ignores a row's scale, so the norm's division can wait for the product's results, and no block of the row
 * need wait for another. Whether others read the norm must not count: a drafter would then change the bits. */
const cria_node *cria_cuda_norm_within(const lowering *l, const cria_node *product) {
    if (product->op != CRIA_OP_LINEAR && product->op != CRIA_OP_EXPERT_LINEAR) return NULL;
    const cria_node *x = cria_graph_node(l->graph, product->inputs[0]);
    bool is_plain = x->op == CRIA_OP_RMS_NORM && !x->bias && x->norm.group_width == x->width;
    return is_plain && x->width == product->weight->shape[0] && takes_blocks(input_form_of(l, product)) ? x : NULL;
}

static uint32_t prepare_input(const lowering *l, const cria_node *product) {
    cria_cuda_form form = input_form_of(l, product);
    if (takes_blocks(form)) return cria_cuda_round(l, product, cria_cuda_norm_within(l, product), form);
    if (form == CRIA_CUDA_AS_IT_IS) return l->program->buffers[product->inputs[0].id];
    return cria_cuda_convert_to_halves(l, product->inputs[0], product->rows, product->weight->shape[0],
                                       CRIA_CUDA_BLOCK_LEN);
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
    const cria_node *norm = cria_cuda_norm_within(l, node);
    *p = (cria_cuda_product){.format = cria_cuda_format_of(node->weight->type),
                             .method = method_of(l, node),
                             .n_inputs = (int)node->weight->shape[0],
                             .ends_norm = norm != NULL,
                             .norm_epsilon = norm ? norm->norm.epsilon : 0,
                             .routing = routing_shape_of(l, node)};
    p->pairs_per_input = cria_width(l->graph, node->inputs[0]) == node->weight->shape[0] ? p->routing.k : 1;
    cria_cuda_program_read(l->program, &p->input, input);
    if (node->op == CRIA_OP_EXPERT_LINEAR) {
        cria_cuda_program_read(l->program, &p->routing.groups, routing_buffers_of(l, node)->groups);
        cria_cuda_program_read(l->program, &p->routing.pairs, routing_buffers_of(l, node)->pairs);
    } else if (takes_blocks(input_form_of(l, node))) {
        p->tail.width = (int)node->width;
        cria_cuda_program_read(l->program, &p->arrivals, l->program->arrivals);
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
    size_t n_outputs = node->weight->shape[1];
    for (int m = 0; m < p->n_matrices; m++) n_outputs += p->matrices[m].n_outputs;
    return call->rows == node->rows && p->format.type == node->weight->type && p->method != CRIA_CUDA_CUBLAS &&
           p->n_matrices < CRIA_CUDA_MAX_FUSED_MATRICES && n_outputs <= CRIA_CUDA_MAX_OUTPUTS;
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

void cria_cuda_lower_products(const lowering *l, const cria_node *first) {
    const cria_node *with_most_rows[CRIA_CUDA_FORM_COUNT] = {0};
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1)) {
        const cria_node **most = &with_most_rows[input_form_of(l, node)];
        if (!*most || (*most)->rows < node->rows) *most = node;
    }
    uint32_t inputs[CRIA_CUDA_FORM_COUNT] = {0};
    for (cria_cuda_form form = 0; form < CRIA_CUDA_FORM_COUNT; form++)
        if (with_most_rows[form]) inputs[form] = prepare_input(l, with_most_rows[form]);
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1)) route(l, node);

    cria_cuda_call *call = NULL;
    for (const cria_node *node = first; node; node = next_sibling(l, first, node + 1)) {
        if (!call || !can_join(call, node)) call = add_product_call(l, node, inputs[input_form_of(l, node)]);
        cria_cuda_matrix *matrix = &call->product.matrices[call->product.n_matrices++];
        cria_cuda_node_weights weights = weights_of(l, node);
        *matrix = (cria_cuda_matrix){weights.weight, weights.bias, .n_outputs = (int)node->weight->shape[1]};
        if (call->product.tail.width != matrix->n_outputs) call->product.tail.width = 0;
        write_result(l, &matrix->out, node);
        l->states[id_of(l, node)].is_lowered = true;
    }
}
