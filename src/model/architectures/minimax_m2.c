/* MiniMax M2 (MiniMax 2025) to M2.7. Queries and keys are normalised across all their heads, and every layer has
 * experts, chosen by a sigmoid and a bias. */
#include "model/experts.h"
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.n_query * heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.n_kv * heads.width, "attn_k_norm"), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.exp_probs_b.bias", "layers.#.block_sparse_moe.e_score_correction_bias", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.mlp.e_score_correction_bias", NULL},
    {0},
};

static void import(cria_importer *im) {
    size_t d_head = cria_config_head_width(im);
    double share = (double)cria_config_count_or(im, "rotary_dim", d_head) / (double)d_head;
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_sizes(im);
    cria_import_heads(im, d_head);
    cria_import_rope_as(im, (cria_rope_form){.d_head = d_head,
                                             .base = cria_config_real(im, "rope_theta"),
                                             .share = cria_config_real_or(im, "partial_rotary_factor", share)});
    cria_set_count(im, "expert_gating_func", CRIA_SIGMOID_GATING);
    cria_set_count(im, "expert_feed_forward_length", cria_config_count(im, "intermediate_size"));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {{"num_key_value_heads", 8},
                                        {"head_dim", 128},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 5e6},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {0}};

const cria_architecture cria_minimax_m2[] = {{"minimax-m2", "minimax_m2", DEFAULTS, import, build}, {0}};
