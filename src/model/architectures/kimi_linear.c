/* Kimi Linear (2025). Three layers in four are Kimi delta attention, which alone tells the order of tokens; the others
 * are latent attention without a rope. */
#include "model/delta.h"
#include "model/experts.h"
#include "model/latent.h"

/* ---- Equations ---- */

static cria_value mixer(cria_builder *b, cria_value x) {
    if (cria_is_delta_layer(b)) return cria_kimi_delta_attention(b, x, -1);
    return cria_dense(b, cria_attend_latent(b, cria_project_latent(b, x, 1e-6F), NULL), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, mixer(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.exp_probs_b.bias", "layers.#.block_sparse_moe.gate.e_score_correction_bias", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.block_sparse_moe.shared_experts.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.block_sparse_moe.shared_experts.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.block_sparse_moe.shared_experts.down_proj", NULL},
    /* transformers saves a dense layer under the same name as the experts. */
    {"blk.#.ffn_gate", "layers.#.block_sparse_moe.gate_proj", NULL},
    {"blk.#.ffn_up", "layers.#.block_sparse_moe.up_proj", NULL},
    {"blk.#.ffn_down", "layers.#.block_sparse_moe.down_proj", NULL},
    {0},
};

static void import(cria_importer *im) {
    im->aliases = cria_kimi_aliases;
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_sizes(im);
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "expert_shared_count", cria_config_count_or(im, "n_shared_experts", 1));
    cria_import_kimi_delta_attention(im);
    cria_import_latent_settings(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_latent_names);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

static const cria_default DEFAULTS[] = {{"max_position_embeddings", 1 << 20},
                                        {"rms_norm_eps", 1e-5},
                                        {"routed_scaling_factor", 2.446},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {"expert_weights_norm", 1},
                                        {"expert_weights_scale", 1},
                                        {0}};

const cria_architecture cria_kimi_linear[] = {{"kimi-linear", "kimi_linear", DEFAULTS, import, build}, {0}};
