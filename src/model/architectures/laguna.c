/* Laguna (Poolside 2026). A softplus gate scales the output of attention, sliding layers may have more heads than the
 * others, and the experts are routed as DeepSeek V3's are. */
#include "model/experts.h"
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    cria_value gate = cria_dense(b, x, "attn_gate"); /* One for each head, or for each number. */
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    cria_value out = cria_attend(b, p, heads);
    return cria_dense(b, cria_mul_groups(b->g, out, cria_activate(b->g, gate, CRIA_SOFTPLUS)), "attn_output");
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    if (!cria_has_weight(b, "ffn_gate_inp", ".weight")) return cria_gated_mlp(b, x, CRIA_SILU);
    cria_value logits = cria_soft_cap(b, cria_dense(b, x, "ffn_gate_inp"), cria_real(b, "router_logit_softcapping"));
    cria_value routed = cria_mix_experts(b, x, cria_route(b, logits), cria_silu_gate);
    return cria_add(b->g, routed, cria_shared_expert(b, x, cria_silu_gate));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, feed_forward(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_gate", "layers.#.self_attn.g_proj", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.mlp.experts.e_score_correction_bias", NULL},
    {0},
};

static void import_attention(cria_importer *im) {
    size_t d_head = cria_config_head_width(im), n_usual = cria_config_count(im, "num_attention_heads");
    uint32_t n_heads[CRIA_MAX_LAYERS];
    bool any_slides = false;
    for (size_t i = 0; i < im->n_blocks; i++) {
        n_heads[i] = (uint32_t)cria_config_layer_count_or(im, "num_attention_heads_per_layer", i, n_usual);
        any_slides |= cria_config_lists_layer(im, "layer_types", i, "sliding_attention");
    }
    cria_import_heads(im, d_head);
    cria_set_array(im, "attention.head_count", CRIA_META_U32, n_heads, im->n_blocks);
    cria_import_sliding_layers(im);
    if (any_slides) cria_import_window(im);

    double share = cria_config_real_or(im, "partial_rotary_factor", im->rope ? 1 : 0.5);
    cria_import_rope_as(im,
                        (cria_rope_form){.d_head = d_head, .base = cria_config_real(im, "rope_theta"), .share = share});
    if (any_slides) cria_import_local_rope_as(im, (cria_rope_form){.d_head = d_head, .base = 1e4, .share = 1});
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_config_expect(im, "moe_apply_router_weight_on_input", "false");
    cria_import_decoder_sizes(im);
    import_attention(im);
    cria_import_sigmoid_routing(im);
    cria_set_real(im, "expert_weights_scale", cria_config_real_or(im, "moe_routed_scaling_factor", 1));
    cria_set_real(im, "router_logit_softcapping", cria_config_real_or(im, "moe_router_logit_softcapping", 0));
    cria_set_count(im, "expert_shared_feed_forward_length", cria_config_count(im, "shared_expert_intermediate_size"));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 5e5},
    {"sliding_window", 512},
    {"shared_expert_intermediate_size", 512},
    {"attention.sliding_window", 0},
    {"attention.sliding_window_pattern", 4},
    {"attention.global_layer_first", true},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_scale", 1},
    {"router_logit_softcapping", 0},
    {0},
};

const cria_architecture cria_laguna[] = {{"laguna", "laguna", DEFAULTS, import, build}, {0}};
