/* Qwen3-Next, and Qwen3.5 and 3.6, dense or with experts. Most layers are gated delta nets; the others are attention
 * with a gate on its output. */
#include "model/architectures/qwen35.h"

#include "model/delta.h"
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

cria_value cria_qwen35_attention(cria_builder *b, cria_value x, cria_heads heads) {
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    rotary.axes = cria_read_rope_axes(b, true);
    size_t d = heads.width;
    cria_value q_and_gate = cria_project(b, x, "attn_q", heads.n_query, 2 * d);
    cria_qkv p;
    p.k = cria_project(b, x, "attn_k", heads.n_kv, d);
    p.v = cria_project(b, x, "attn_v", heads.n_kv, d);
    p.q = cria_slice(b->g, q_and_gate, (cria_slice_options){.group_width = 2 * d, .first = 0, .width = d});
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, d, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, d, "attn_k_norm"), &rotary);
    cria_value out = cria_attend(b, p, heads);
    cria_value gate = cria_slice(b->g, q_and_gate, (cria_slice_options){.group_width = 2 * d, .first = d, .width = d});
    return cria_dense(b, cria_gated(b, gate, out, CRIA_SIGMOID), "attn_output");
}

static cria_value layer(cria_builder *b, cria_value x) {
    cria_value h = cria_norm(b, x, "attn_norm");
    h = cria_is_delta_layer(b) ? cria_gated_delta_net(b, h, CRIA_SILU)
                               : cria_qwen35_attention(b, h, cria_read_heads(b));
    x = cria_add(b->g, x, h);
    return cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "post_attention_norm")));
}

static const cria_mtp MTP = {.layer = layer};

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_look_up(b, "token_embd"));
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", cria_plus_one},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", cria_plus_one},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"output_norm", "norm", cria_plus_one},
    {0},
};

static void import_with(cria_importer *im, const cria_weight_name *delta_net_names) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_config_expect(im, "attn_output_gate", "true");
    cria_import_decoder_settings(im);
    cria_import_mtp(im, cria_plus_one);
    size_t d_shared_expert = cria_config_count_or(im, "shared_expert_intermediate_size", 0);
    if (d_shared_expert) cria_set_count(im, "expert_shared_feed_forward_length", d_shared_expert);

    cria_import_weights(im, delta_net_names);
    cria_import_delta_net_settings(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

void cria_qwen35_import(cria_importer *im) {
    import_with(im, cria_delta_net_names);
    /* llama.cpp insists on the sections, so a config without them gets the published ones. */
    cria_set_array(im, "rope.dimension_sections", CRIA_META_I32, (int32_t[]){11, 11, 10, 0}, 4);
    cria_import_rope_sections(im);
}

static void import_next(cria_importer *im) {
    cria_config_expect(im, "norm_topk_prob", "true");
    import_with(im, cria_fused_delta_net_names);
}

const cria_default cria_qwen35_defaults[] = {{"head_dim", 256},           {"rms_norm_eps", 1e-6},
                                             {"rope_theta", 1e4},         {"partial_rotary_factor", 0.25},
                                             {"nextn_predict_layers", 0}, {0}};

const cria_architecture cria_qwen35[] = {
    {"qwen35", "qwen3_5_text", cria_qwen35_defaults, cria_qwen35_import, build, &MTP},
    {"qwen35moe", "qwen3_5_moe_text", cria_qwen35_defaults, cria_qwen35_import, build, &MTP},
    {"qwen3next", "qwen3_next", cria_qwen35_defaults, import_next, build, &MTP},
    {0},
};
