/* GLM-4.5 (GLM Team 2025), its Air model, 4.6 and 4.7: DeepSeek V3's experts, with ordinary attention whose rope turns
 * half of each head. */
#include "model/experts.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_project_qkv(b, x, heads);
    if (cria_has_weight(b, "attn_q_norm", ".weight")) { /* Air has none. */
        p.q = cria_norm_heads(b, p.q, heads.width, "attn_q_norm");
        p.k = cria_norm_heads(b, p.k, heads.width, "attn_k_norm");
    }
    return cria_dense(b, cria_attend(b, cria_rotate_qk(b, p, &rotary), heads), "attn_output");
}

static cria_value layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "post_attention_norm")));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static const cria_mtp MTP = {.layer = layer};

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "expert_shared_count", cria_config_count_or(im, "n_shared_experts", 0));
    cria_import_mtp(im, NULL);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 8},    {"rms_norm_eps", 1e-5},
    {"rope_theta", 1e4},           {"partial_rotary_factor", 0.5},
    {"n_shared_experts", 1},       {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_norm", true}, {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},   {0},
};

const cria_architecture cria_glm4_moe[] = {{"glm4moe", "glm4_moe", DEFAULTS, import, build, &MTP}, {0}};
