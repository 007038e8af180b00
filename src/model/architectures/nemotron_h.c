/* Nemotron-H (NVIDIA 2025), Nemotron Nano 2, and Nemotron 3 and 3.5. A layer is just one of Mamba-2, attention and a
 * feed-forward network. Mamba's state tells positions apart, so there is no rope. */
#include "model/experts.h"
#include "model/import/layers.h"
#include "model/mamba.h"
#include "model/mtp.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    return cria_dense(b, cria_attend(b, cria_project_qkv(b, x, heads), heads), "attn_output");
}

static cria_value squared_relu(cria_builder *b, cria_value x) {
    return cria_activate(b->g, x, CRIA_RELU_SQUARED);
}

/* The larger models' routed experts work in a latent space that is narrower than x. */
static cria_value experts(cria_builder *b, cria_value x) {
    bool is_latent = cria_has_weight(b, "ffn_latent_down", ".weight");
    cria_routing routing = cria_route(b, cria_dense(b, x, "ffn_gate_inp"));
    cria_value routed = is_latent ? cria_dense(b, x, "ffn_latent_down") : x;
    routed = cria_sum_experts(b, squared_relu(b, cria_expert_dense(b, routed, routing, "ffn_up_exps")), routing);
    if (is_latent) routed = cria_dense(b, routed, "ffn_latent_up");
    cria_value shared = cria_dense(b, squared_relu(b, cria_dense(b, x, "ffn_up_shexp")), "ffn_down_shexp");
    return cria_add(b->g, routed, shared);
}

static cria_value mixer(cria_builder *b, cria_value x) {
    if (cria_is_mamba_layer(b)) return cria_mamba2(b, x);
    if (cria_has_weight(b, "attn_output", ".weight")) return attention(b, x);
    return cria_has_weight(b, "ffn_gate_inp", ".weight") ? experts(b, x) : cria_mlp(b, x, CRIA_RELU_SQUARED);
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = cria_add(b->g, x, mixer(b, cria_norm(b, x, "attn_norm")));
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* The MTP head has two layers, which GGUF keeps in one block. */
static cria_value draft_layers(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, experts(b, cria_norm(b, x, "post_attention_norm")));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"token_embd", "embeddings", NULL},
    {"blk.#.attn_norm", "layers.#.norm", NULL},
    {"blk.#.attn_q", "layers.#.mixer.q_proj", NULL},
    {"blk.#.attn_k", "layers.#.mixer.k_proj", NULL},
    {"blk.#.attn_v", "layers.#.mixer.v_proj", NULL},
    {"blk.#.attn_output", "layers.#.mixer.o_proj", NULL},
    {"blk.#.post_attention_norm", "layers.#.second_norm", NULL},
    {"blk.#.ffn_up", "layers.#.mixer.up_proj", NULL},
    {"blk.#.ffn_down", "layers.#.mixer.down_proj", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.mixer.gate", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.mixer.gate.e_score_correction_bias", NULL},
    {"blk.#.ffn_latent_down", "layers.#.mixer.fc1_latent_proj", NULL},
    {"blk.#.ffn_latent_up", "layers.#.mixer.fc2_latent_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.mixer.experts.*.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.mixer.experts.*.down_proj", NULL},
    {"blk.#.ffn_up_exps.weight", "layers.#.mixer.experts.up_proj", NULL},
    {"blk.#.ffn_down_exps.weight", "layers.#.mixer.experts.down_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.mixer.shared_experts.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.mixer.shared_experts.down_proj", NULL},
    {"output_norm", "norm_f", NULL},
    {"output", "lm_head", NULL},
    {0},
};

static void import_draft_block(cria_importer *im, cria_layers *layers) {
    cria_import_mtp_alias(im, "mtp.layers.1.norm.", "second_norm.");
    cria_import_mtp_alias(im, "mtp.layers.1.mixer.", "mixer.");
    cria_import_mtp_alias(im, "mtp.layers.1.final_layernorm.", "shared_head.norm.");
    cria_import_mtp(im, NULL);
    while (layers->len < im->n_blocks) layers->kinds[layers->len++] = CRIA_LAYER_FULL | CRIA_LAYER_EXPERTS;
}

static void import_attention(cria_importer *im, const cria_layers *layers) {
    size_t n_heads = cria_config_count(im, "num_attention_heads");
    size_t n_kv = cria_config_count_or(im, "num_key_value_heads", n_heads);
    size_t d_head = cria_config_count_or(im, "head_dim", cria_config_count_or(im, "attention_head_dim", 128));
    cria_set_count(im, "attention.head_count", n_heads);
    cria_set_for_layers(im, "attention.head_count_kv", layers, CRIA_LAYER_FULL, n_kv);
    cria_set_count(im, "attention.key_length", d_head);
    cria_set_count(im, "attention.value_length", d_head);
}

static void import_experts(cria_importer *im) {
    size_t d_latent = cria_config_count_or(im, "moe_latent_size", 0);
    cria_set_count(im, "expert_count", cria_config_count(im, "n_routed_experts"));
    cria_set_count(im, "expert_used_count", cria_config_count(im, "num_experts_per_tok"));
    cria_set_count(im, "expert_feed_forward_length", cria_config_count(im, "moe_intermediate_size"));
    cria_set_count(im, "expert_shared_feed_forward_length",
                   cria_config_count(im, "moe_shared_expert_intermediate_size"));
    if (d_latent) cria_set_count(im, "moe_latent_size", d_latent);
    cria_import_sigmoid_routing(im);
}

static void import_mamba(cria_importer *im, const cria_layers *layers) {
    for (size_t layer = 0; layer < layers->len; layer++) {
        if (layers->kinds[layer] != CRIA_LAYER_RECURRENT) continue;
        cria_name stored = cria_name_of("layers.%zu.mixer.", layer);
        cria_import_alias(im, stored.text, cria_name_of("layers.%zu.mamba.", layer).text);
    }
    size_t n_heads = cria_config_count(im, "mamba_num_heads");
    cria_mamba_sizes sizes = {.n_heads = n_heads,
                              .d_state = cria_config_count(im, "ssm_state_size"),
                              .n_taps = cria_config_count_or(im, "mamba_d_conv", cria_config_count(im, "conv_kernel")),
                              .d_inner = n_heads * cria_config_count(im, "mamba_head_dim")};
    cria_import_mamba2(im, sizes);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "mlp_hidden_act", "relu2");
    cria_config_expect(im, "mamba_hidden_act", "silu|swish");
    unsigned feed_forward = CRIA_LAYER_MLP | CRIA_LAYER_EXPERTS;
    const char *key = cria_config_find(im, "layers_block_type") ? "layers_block_type" : "hybrid_override_pattern";
    cria_layers layers = cria_config_layers(im, key, CRIA_LAYER_FULL | CRIA_LAYER_RECURRENT | feed_forward);
    bool has_experts = cria_has_layer(&layers, CRIA_LAYER_EXPERTS);
    if (has_experts) cria_import_as(im, "nemotron_h_moe");

    cria_set_block_count(im, layers.len);
    import_draft_block(im, &layers);
    cria_set_count(im, "context_length", cria_config_count(im, "max_position_embeddings"));
    cria_set_count(im, "embedding_length", cria_config_count(im, "hidden_size"));
    cria_set_for_layers(im, "feed_forward_length", &layers, feed_forward,
                        cria_config_count(im, has_experts ? "moe_intermediate_size" : "intermediate_size"));
    double epsilon = cria_config_real(im, "layer_norm_epsilon");
    cria_set_real(im, "attention.layer_norm_rms_epsilon", epsilon);
    cria_set_real(im, "attention.layer_norm_epsilon", epsilon); /* llama.cpp demands it. */
    import_attention(im, &layers);
    if (has_experts) import_experts(im);
    import_mamba(im, &layers);
    cria_import_weights(im, NAMES);
    /* Of the models that see and hear. */
    cria_import_ignore(im, "mlp1.");
    cria_import_ignore(im, "sound_");
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 8},
    {"max_position_embeddings", 4096},
    {"layer_norm_epsilon", 1e-5},
    {"mamba_num_heads", 128},
    {"mamba_head_dim", 64},
    {"n_groups", 8},
    {"ssm_state_size", 128},
    {"conv_kernel", 4},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_norm", true},
    {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},
    {0},
};

static const cria_mtp MTP = {.layer = draft_layers};

const cria_architecture cria_nemotron_h[] = {
    {"nemotron_h", "nemotron_h", DEFAULTS, import, build, &MTP},
    {"nemotron_h_moe", "nemotron_h", DEFAULTS, import, build, &MTP},
    {0},
};
