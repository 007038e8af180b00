/* experts.h: mixtures of experts. Families differ in how a router's logits choose and weigh them, which these keys say.
 * The first three count only in a family whose defaults list them.
 *
 *     expert_gating_func       a cria_gating
 *     expert_weights_norm      whether the chosen experts' weights are made to sum to 1; true if not listed
 *     expert_weights_scale     multiplies the weights
 *     expert_group_count       with expert_group_used_count: only the best groups' experts can be chosen
 *
 * The tensor exp_probs_b.bias, where a layer has it, is added to the scores for the choice, but not for the weights. */
#pragma once

#include "model/blocks.h"

typedef enum { CRIA_SOFTMAX_GATING = 1, CRIA_SIGMOID_GATING = 2 } cria_gating;

typedef struct {
    cria_gating gating;
    size_t n_groups, n_groups_used;
    bool normalises;
    float epsilon; /* Added to the sum that normalises. */
    float scale;
} cria_router;

typedef struct {
    cria_value experts, weights; /* For each row, the k that it uses and their shares. */
} cria_routing;

cria_router cria_read_router(cria_builder *b);
cria_routing cria_route_with(cria_builder *b, cria_router router, cria_value logits);

static inline cria_routing cria_route(cria_builder *b, cria_value logits) {
    return cria_route_with(b, cria_read_router(b), logits);
}

/* A dense layer for each chosen expert, side by side. */
cria_value cria_expert_dense(cria_builder *b, cria_value x, cria_routing routing, const char *name);
/* The weighted sum of the chosen experts' down projections. */
cria_value cria_sum_experts(cria_builder *b, cria_value hidden, cria_routing routing);

/* How a gated MLP makes its hidden layer of two projections. */
typedef cria_value cria_gate(cria_builder *b, cria_value gate, cria_value up);
cria_gate cria_silu_gate;

/* The weighted sum of the chosen experts, each of them a gated MLP. */
cria_value cria_mix_experts(cria_builder *b, cria_value x, cria_routing routing, cria_gate *gate);
/* The one that every token uses beside them. It counts as far as ffn_gate_inp_shexp lets it, if the layer has that. */
cria_value cria_shared_expert(cria_builder *b, cria_value x, cria_gate *gate);
/* One gated MLP, or if the layer has a router, a mixture of experts plus any shared one. */
cria_value cria_feed_forward(cria_builder *b, cria_value x, cria_router router, cria_gate *gate);

static inline cria_value cria_swiglu(cria_builder *b, cria_value x) {
    return cria_feed_forward(b, x, cria_read_router(b), cria_silu_gate);
}
