#include "model/experts.h"

/* ---- Routing ---- */

static cria_gating read_gating(cria_builder *b) {
    const double *usual = cria_architecture_default(b->architecture, "expert_gating_func");
    size_t gating = cria_count_or(b, "expert_gating_func", 0);
    if (gating == 0) gating = usual ? (size_t)*usual : CRIA_SOFTMAX_GATING;
    if (gating > CRIA_SIGMOID_GATING)
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "expert_gating_func is %zu; cria has softmax and sigmoid", gating);
    return gating == CRIA_SIGMOID_GATING ? CRIA_SIGMOID_GATING : CRIA_SOFTMAX_GATING;
}

cria_router cria_read_router(cria_builder *b) {
    cria_router router = {.gating = read_gating(b), .epsilon = 1e-20F};
    router.n_groups = cria_count_or(b, "expert_group_count", 0);
    router.n_groups_used = cria_count_or(b, "expert_group_used_count", 0);
    router.normalises = cria_flag_or(b, "expert_weights_norm", true);
    router.scale = cria_real_or(b, "expert_weights_scale", 0);
    if (router.scale == 0) router.scale = 1;
    return router;
}

static bool drops_groups(cria_router router) {
    return router.n_groups > 1 && router.n_groups_used != router.n_groups;
}

static cria_routing choose(cria_builder *b, cria_router router, cria_value logits) {
    cria_graph *g = b->g;
    size_t k = cria_count(b, "expert_used_count");
    const cria_tensor *bias = cria_optional_weight(b, "exp_probs_b", ".bias");
    bool is_softmax = router.gating == CRIA_SOFTMAX_GATING;
    /* A softmax over all experts, renormalised over the chosen ones, is a softmax over the chosen ones. */
    if (is_softmax && router.normalises && !bias && !drops_groups(router)) {
        cria_value experts = cria_top_k(g, logits, k);
        return (cria_routing){experts, cria_softmax(g, cria_pick(g, logits, experts))};
    }
    cria_value scores = is_softmax ? cria_softmax(g, logits) : cria_activate(g, logits, CRIA_SIGMOID);
    cria_value merits = bias ? cria_add(g, scores, cria_constant(g, bias)) : scores;
    if (drops_groups(router)) merits = cria_keep_best_groups(g, merits, router.n_groups, router.n_groups_used);
    cria_value experts = cria_top_k(g, merits, k), weights = cria_pick(g, scores, experts);
    if (!router.normalises) return (cria_routing){experts, weights};
    cria_value total = cria_affine(g, cria_sum(g, weights, 0), 1, router.epsilon);
    return (cria_routing){experts, cria_mul(g, weights, cria_activate(g, total, CRIA_RECIPROCAL))};
}

cria_routing cria_route_with(cria_builder *b, cria_router router, cria_value logits) {
    cria_routing routing = choose(b, router, logits);
    if (router.scale != 1) routing.weights = cria_scale(b, routing.weights, router.scale);
    return routing;
}

/* ---- The experts ---- */

/* NVFP4 files scale each expert's matrix as a whole, and so does Gemma 4's router. "None" without such a tensor. */
static cria_value scales_of_chosen(cria_builder *b, cria_routing routing, const char *name) {
    cria_optional_weight(b, name, ".input_scale"); /* For 4-bit activations, which we never make. */
    /* The product adds a bias before it could be scaled, so a file with both is refused for its unused tensor. */
    if (!cria_has_weight(b, name, ".scale") || cria_has_weight(b, name, ".bias")) return (cria_value){0};
    return cria_pick(b->g, cria_constant(b->g, cria_weight(b, name, ".scale")), routing.experts);
}

static cria_value unscaled_products(cria_builder *b, cria_value x, cria_routing routing, const char *name) {
    const cria_tensor *weight = cria_weight(b, name, ".weight");
    return cria_expert_linear(b->g, x, routing.experts, weight, cria_optional_weight(b, name, ".bias"));
}

cria_value cria_expert_dense(cria_builder *b, cria_value x, cria_routing routing, const char *name) {
    cria_value scales = scales_of_chosen(b, routing, name), products = unscaled_products(b, x, routing, name);
    return scales.id ? cria_mul_groups(b->g, products, scales) : products;
}

cria_value cria_sum_experts(cria_builder *b, cria_value hidden, cria_routing routing) {
    cria_value scales = scales_of_chosen(b, routing, "ffn_down_exps");
    cria_value weights = scales.id ? cria_mul(b->g, routing.weights, scales) : routing.weights;
    return cria_weighted_sum(b->g, unscaled_products(b, hidden, routing, "ffn_down_exps"), weights);
}

cria_value cria_silu_gate(cria_builder *b, cria_value gate, cria_value up) {
    return cria_gated(b, gate, up, CRIA_SILU);
}

cria_value cria_mix_experts(cria_builder *b, cria_value x, cria_routing routing, cria_gate *gate) {
    cria_value first, second;
    const cria_tensor *fused = cria_optional_weight(b, "ffn_gate_up_exps", ".weight");
    if (fused) {
        cria_value both = cria_expert_dense(b, x, routing, "ffn_gate_up_exps");
        size_t half = fused->shape[1] / 2;
        first = cria_slice(b->g, both, (cria_slice_options){.group_width = 2 * half, .first = 0, .width = half});
        second = cria_slice(b->g, both, (cria_slice_options){.group_width = 2 * half, .first = half, .width = half});
    } else {
        first = cria_expert_dense(b, x, routing, "ffn_gate_exps");
        second = cria_expert_dense(b, x, routing, "ffn_up_exps");
    }
    return cria_sum_experts(b, gate(b, first, second), routing);
}

static cria_value hidden_layer(cria_builder *b, cria_value x, const char *gate_name, const char *up_name,
                               cria_gate *gate) {
    cria_value first = cria_dense(b, x, gate_name);
    return gate(b, first, cria_dense(b, x, up_name));
}

cria_value cria_shared_expert(cria_builder *b, cria_value x, cria_gate *gate) {
    cria_value out = cria_dense(b, hidden_layer(b, x, "ffn_gate_shexp", "ffn_up_shexp", gate), "ffn_down_shexp");
    if (!cria_has_weight(b, "ffn_gate_inp_shexp", ".weight")) return out;
    return cria_mul(b->g, out, cria_activate(b->g, cria_dense(b, x, "ffn_gate_inp_shexp"), CRIA_SIGMOID));
}

cria_value cria_feed_forward(cria_builder *b, cria_value x, cria_router router, cria_gate *gate) {
    if (!cria_has_weight(b, "ffn_gate_inp", ".weight"))
        return cria_dense(b, hidden_layer(b, x, "ffn_gate", "ffn_up", gate), "ffn_down");
    cria_value routed = cria_mix_experts(b, x, cria_route_with(b, router, cria_dense(b, x, "ffn_gate_inp")), gate);
    if (!cria_has_weight(b, "ffn_up_shexp", ".weight")) return routed;
    return cria_add(b->g, routed, cria_shared_expert(b, x, gate));
}
