/* Step 3.5 Flash (StepFun 2026) and the language model of Step 3.7. Three layers in four slide, with more heads than
 * the others; each head has a gate; and the MLPs of the last layers are clamped. */
#include "model/architectures/step35.h"

#include "model/experts.h"
#include "model/import/derive.h"
#include "model/mtp.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

/* GGUF states twice the width that turns in the global layers. */
static cria_rotary read_rotary(cria_builder *b, cria_heads heads) {
    if (heads.window) return cria_read_local_or_global_rotary(b, heads);
    size_t width = cria_count_or(b, "rope.dimension_count", heads.width) / 2;
    return cria_read_rotary_of_width(b, heads, CRIA_ROPE_HALVES, width);
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = cria_real_or(b, "attention.scale", heads.options.scale);
    cria_rotary rotary = read_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    cria_value gate = cria_project(b, x, "attn_gate", heads.n_query, 1);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    cria_value out = cria_attend(b, p, heads);
    return cria_dense(b, cria_mul_groups(b->g, out, cria_activate(b->g, gate, CRIA_SIGMOID)), "attn_output");
}

/* min(silu(gate), limit) * clamp(up, limit). A limit of 0 is none. */
static cria_value limited_gate(cria_builder *b, cria_value gate, cria_value up, float limit) {
    if (limit == 0) return cria_silu_gate(b, gate, up);
    gate = cria_clamp(b->g, cria_activate(b->g, gate, CRIA_SILU), -INFINITY, limit);
    return cria_mul(b->g, gate, cria_clamp(b->g, up, -limit, limit));
}

static cria_value routed_gate(cria_builder *b, cria_value gate, cria_value up) {
    return limited_gate(b, gate, up, cria_real_or(b, "swiglu_clamp_exp", 0));
}

static cria_value shared_gate(cria_builder *b, cria_value gate, cria_value up) {
    return limited_gate(b, gate, up, cria_real_or(b, "swiglu_clamp_shexp", 0));
}

cria_value cria_step35_feed_forward(cria_builder *b, cria_value x) {
    if (!cria_has_weight(b, "ffn_gate_inp", ".weight")) return cria_feed_forward(b, x, (cria_router){0}, shared_gate);
    cria_value routed = cria_mix_experts(b, x, cria_route(b, cria_dense(b, x, "ffn_gate_inp")), routed_gate);
    return cria_add(b->g, routed, cria_shared_expert(b, x, shared_gate));
}

static cria_value layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, cria_step35_feed_forward(b, cria_norm(b, x, "ffn_norm")));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static const cria_mtp MTP = {.layer = layer, .reads_residual = true};

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", cria_plus_one},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", cria_plus_one},
    {"blk.#.attn_gate", "layers.#.self_attn.g_proj", NULL},
    {"blk.#.ffn_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"blk.#.ffn_gate_inp", "layers.#.moe.gate", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.moe.router_bias", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.moe.gate_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.moe.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.moe.down_proj", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.share_expert.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.share_expert.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.share_expert.down_proj", NULL},
    {"output_norm", "norm", cria_plus_one},
    {0},
};

static const cria_config_alias ALIASES[] = {
    {"num_key_value_heads", "num_attention_groups"},
    {"n_routed_experts", "moe_num_experts"},
    {"num_experts_per_tok", "moe_top_k"},
    {"share_expert_dim", "share_expert_dims"},
    {0},
};

static bool slides(cria_importer *im, size_t layer) {
    return cria_config_lists_layer(im, "layer_types", layer, "sliding_attention");
}

static void import_heads(cria_importer *im) {
    size_t d_head = cria_config_head_width(im), n_global = cria_config_count(im, "num_attention_heads");
    size_t n_sliding = cria_config_count_or(im, "attention_other_setting.num_attention_heads", n_global);
    n_sliding = cria_config_count_or(im, "num_sliding_attention_heads", n_sliding);
    uint32_t n_heads[CRIA_MAX_LAYERS];
    for (size_t i = 0; i < im->n_blocks; i++) n_heads[i] = (uint32_t)(slides(im, i) ? n_sliding : n_global);
    cria_import_heads(im, d_head);
    cria_set_array(im, "attention.head_count", CRIA_META_U32, n_heads, im->n_blocks);
    cria_set_real(im, "attention.scale", 1 / sqrt(cria_config_real_or(im, "query_pre_attn_scalar", (double)d_head)));
    if (cria_import_sliding_layers(im)) cria_import_window(im);
}

/* The config has a base and a share for each layer, and the first layer of a kind speaks for all. */
static cria_rope_form rope_of_kind(cria_importer *im, bool sliding) {
    size_t first = 0;
    while (first + 1 < im->n_blocks && slides(im, first) != sliding) first++;
    return (cria_rope_form){.d_head = cria_config_head_width(im),
                            .base = cria_config_layer_real_or(im, "rope_theta", first, 1e4),
                            .share = cria_config_layer_real_or(im, "partial_rotary_factors", first, 1),
                            .pads_factors = true};
}

static void import_ropes(cria_importer *im) {
    cria_rope_form global = rope_of_kind(im, false);
    global.share = cria_config_real_or(im, "partial_rotary_factor", global.share);
    cria_set_count(im, "rope.dimension_count", 2 * cria_import_rope_as(im, global));
    cria_import_local_rope_as(im, rope_of_kind(im, true));
}

void cria_step35_import_limits(cria_importer *im, const char *key, const char *gguf_key) {
    float limits[CRIA_MAX_LAYERS];
    for (size_t i = 0; i < im->n_blocks; i++) limits[i] = (float)cria_config_layer_real_or(im, key, i, 0);
    cria_set_array(im, gguf_key, CRIA_META_F32, limits, im->n_blocks);
}

static void import_experts(cria_importer *im) {
    cria_config_expect(im, "moe_router_activation", "sigmoid");
    cria_config_expect(im, "norm_expert_weight", "true");
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "expert_shared_feed_forward_length", cria_config_count(im, "share_expert_dim"));
    cria_set_real(im, "expert_weights_scale", cria_config_real_or(im, "moe_router_scaling_factor", 1));
    cria_step35_import_limits(im, "swiglu_limits", "swiglu_clamp_exp");
    cria_step35_import_limits(im, "swiglu_limits_shared", "swiglu_clamp_shexp");
}

static void import(cria_importer *im) {
    im->aliases = ALIASES;
    cria_import_decoder_sizes(im);
    cria_import_mtp(im, cria_plus_one);
    import_heads(im);
    import_ropes(im);
    import_experts(im);
    cria_import_ignore(im, "vit_large_projector.");
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"max_position_embeddings", 128000},
    {"rms_norm_eps", 1e-5},
    {"share_expert_dim", 1280},
    {"attention.sliding_window", 0},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},
    {0},
};

const cria_architecture cria_step35[] = {{"step35", "step3p5", DEFAULTS, import, build, &MTP}, {0}};
