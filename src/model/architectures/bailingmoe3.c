/* Ling 3. Most layers are Kimi delta attention with a bound on how fast it forgets; the others are latent attention
 * with a gate on each head. The last layers clamp their experts. */
#include "base/elementary.h"
#include "model/architectures/step35.h"
#include "model/delta.h"
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/latent.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value mixer(cria_builder *b, cria_value x) {
    if (cria_is_delta_layer(b)) return cria_kimi_delta_attention(b, x, 1);
    cria_latent latent = cria_project_latent(b, x, 1e-6F);
    cria_rotary rotary = cria_read_rotary(b, latent.heads, CRIA_ROPE_ADJACENT);
    cria_value gates = cria_activate(b->g, cria_project(b, x, "attn_gate", latent.heads.n_query, 1), CRIA_SIGMOID);
    return cria_dense(b, cria_mul_groups(b->g, cria_attend_latent(b, latent, &rotary), gates), "attn_output");
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    return cria_has_weight(b, "ffn_gate_inp", ".weight") ? cria_step35_feed_forward(b, x) : cria_swiglu(b, x);
}

static cria_value layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, mixer(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, feed_forward(b, cria_norm(b, x, "ffn_norm")));
}

static const cria_mtp MTP = {.layer = layer};

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static float exponential(float x) {
    return (float)cria_exp(x);
}

static const cria_tensor *column_of_rates(cria_importer *im, const cria_tensor *logarithms) {
    size_t n_heads = logarithms->shape[0] * cria_tensor_n_rows(logarithms);
    return cria_map_values(im, cria_reshape(im, logarithms, 2, (size_t[]){1, n_heads}), exponential);
}

static const cria_weight_name NAMES[] = {
    {"token_embd", "word_embeddings", NULL},
    {"blk.#.ssm_a", "layers.#.attention.A_log", column_of_rates},
    {"blk.#.ssm_f_a", "layers.#.attention.f_proj", NULL},
    {"blk.#.attn_output", "layers.#.attention.dense", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.mlp.gate.expert_bias", NULL},
    {0},
};

/* Both kinds of layer have a g_proj. */
static void import_mixer(cria_importer *im, size_t block) {
    cria_name stored = cria_name_of("layers.%zu.attention.", block);
    bool is_delta = cria_stored_weight(im, cria_name_of("%sA_log", stored.text).text) != NULL;
    cria_import_put(im, cria_name_of("blk.%zu.%s.weight", block, is_delta ? "ssm_g_a" : "attn_gate").text,
                    cria_import_claim(im, cria_name_of("%sg_proj.weight", stored.text).text));
    cria_import_alias(im, stored.text, cria_name_of("layers.%zu.self_attn.", block).text);
}

/* Only llama.cpp reads it, and would otherwise take the routed experts' width. */
static void import_shared_width(cria_importer *im) {
    cria_name last = cria_name_of("blk.%zu.ffn_up_shexp.weight", im->n_blocks - 1);
    const cria_tensor *up = cria_checkpoint_find(im->out, last.text);
    if (up) cria_set_count(im, "expert_shared_feed_forward_length", up->shape[1]);
}

static void import(cria_importer *im) {
    im->aliases = cria_kimi_aliases;
    cria_config_expect(im, "hidden_act", "silu");
    cria_config_expect(im, "kda_safe_gate", "true");
    cria_config_expect(im, "mscale_all_dim", "0");
    cria_import_decoder_sizes(im);
    cria_import_mtp(im, NULL);
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "expert_shared_count", cria_config_count_or(im, "n_shared_experts", 1));
    cria_step35_import_limits(im, "expert_swiglu_limit_list", "swiglu_clamp_exp");
    cria_step35_import_limits(im, "share_expert_swiglu_limit_list", "swiglu_clamp_shexp");
    cria_import_decay_bound(im, "kda_lower_bound");

    cria_import_weights(im, NAMES);
    for (size_t block = 0; block < im->n_blocks; block++) import_mixer(im, block);
    cria_import_kimi_delta_attention(im);
    size_t d_rope = cria_config_count(im, "qk_rope_head_dim");
    cria_import_rope_as(im, (cria_rope_form){.d_head = d_rope, .base = cria_config_real(im, "rope_theta"), .share = 1});
    cria_import_latent_settings(im);
    cria_import_weights(im, cria_latent_names);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
    import_shared_width(im);
}

static const cria_default DEFAULTS[] = {{"rms_norm_eps", 1e-6},
                                        {"rope_theta", 6e6},
                                        {"n_group", 8},
                                        {"topk_group", 4},
                                        {"routed_scaling_factor", 2.5},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {"expert_weights_norm", 0},
                                        {"expert_weights_scale", 1},
                                        {"nextn_predict_layers", 0},
                                        {0}};

const cria_architecture cria_bailingmoe3[] = {{"bailingmoe3", "bailing_hybrid", DEFAULTS, import, build, &MTP}, {0}};
