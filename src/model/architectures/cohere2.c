/* Command R7B and Command A (Cohere 2025), and North, which has experts. Attention and the MLP run side by side, after
 * one norm. Three layers in four see only a window and have a rope; the others know no positions. */
#include "model/experts.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value norm(cria_builder *b, cria_value x, const char *name) {
    bool is_rms = cria_real_or(b, "attention.layer_norm_rms_epsilon", 0) > 0;
    return is_rms ? cria_norm(b, x, name) : cria_centred_norm(b, x, name);
}

/* The dense layers that come before those with experts have a rope too, and so has the block that drafts. */
static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_project_qkv(b, x, heads);
    if (heads.window || b->layer < cria_count_or(b, "leading_dense_block_count", 0) || b->layer >= b->n_layers)
        p = cria_rotate_qk(b, p, &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

/* The routed experts and the shared one are averaged. */
static cria_value feed_forward(cria_builder *b, cria_value x) {
    x = cria_swiglu(b, x);
    return cria_has_weight(b, "ffn_up_shexp", ".weight") ? cria_scale(b, x, 0.5F) : x;
}

static cria_value layer(cria_builder *b, cria_value x) {
    cria_value h = norm(b, x, "attn_norm");
    x = cria_add(b->g, x, attention(b, h));
    return cria_add(b->g, x, feed_forward(b, h));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_scaled_language_head(b, norm(b, x, "output_norm"), cria_real(b, "logit_scale"));
}

static cria_value join(cria_builder *b, cria_value embedding, cria_value state) {
    embedding = norm(b, embedding, "nextn.enorm");
    state = norm(b, state, "nextn.hnorm");
    return cria_dense(b, cria_concat(b->g, embedding, state), "nextn.eh_proj");
}

static cria_value finish(cria_builder *b, cria_value x) {
    if (cria_has_weight(b, "nextn.shared_head_norm", ".weight")) return norm(b, x, "nextn.shared_head_norm");
    b->layer = CRIA_NO_LAYER;
    x = norm(b, x, "output_norm");
    b->layer = b->n_layers;
    return x;
}

static const cria_mtp MTP = {.layer = layer, .join = join, .finish = finish};

/* ---- From Hugging Face ---- */

/* Without a list, the last layer of each period is global, and so are the first n_global. */
static void import_layer_kinds(cria_importer *im, size_t n_global) {
    bool slides[CRIA_MAX_LAYERS] = {0};
    if (!cria_config_layers_of_type(im, "sliding_attention", slides))
        for (size_t i = n_global, period = cria_config_count(im, "sliding_window_pattern"); i < im->n_blocks; i++)
            slides[i] = (i - n_global + 1) % period != 0;
    cria_set_count(im, "attention.sliding_window", cria_config_count(im, "sliding_window"));
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, im->n_blocks);
}

static void import_sizes(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "layer_norm_eps"));
    cria_set_real(im, "logit_scale", cria_config_real(im, "logit_scale"));
    /* Command A stores zeros for the biases that it does not have. */
    if (!cria_config_flag_or(im, "attention_bias", false)) cria_import_ignore(im, ".bias");
}

static void import_dense(cria_importer *im) {
    import_sizes(im);
    cria_set_real(im, "attention.layer_norm_rms_epsilon", 0);
    import_layer_kinds(im, 0);
    cria_import_weights(im, cria_decoder_names);
}

static size_t count_dense_layers(cria_importer *im) {
    const json_t *kinds = cria_config_find(im, "mlp_layer_types");
    if (!kinds) return cria_config_count_or(im, "first_k_dense_replace", 0);
    size_t n_dense = 0;
    for (size_t i = 0; i < json_array_size(kinds); i++)
        if (cria_str_is(cria_json_str(json_array_get(kinds, i)), "dense") && n_dense++ != i)
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: mlp_layer_types must list its dense layers first");
    return n_dense;
}

static void import_experts(cria_importer *im) {
    cria_config_expect(im, "expert_selection_fn", "softmax|sigmoid");
    bool is_sigmoid = cria_str_is(cria_json_str(cria_config_find(im, "expert_selection_fn")), "sigmoid");
    cria_set_count(im, "expert_gating_func", is_sigmoid ? CRIA_SIGMOID_GATING : CRIA_SOFTMAX_GATING);
    cria_set_flag(im, "expert_weights_norm", !is_sigmoid || cria_config_flag_or(im, "norm_topk_prob", true));

    size_t width = cria_config_count(im, "intermediate_size");
    size_t n_shared = cria_config_count_or(im, "num_shared_experts", 0);
    cria_set_count(im, "feed_forward_length", cria_config_count_or(im, "prefix_dense_intermediate_size", width));
    cria_set_count(im, "expert_feed_forward_length", width);
    cria_set_count(im, "expert_shared_count", n_shared);
    if (n_shared) cria_config_expect(im, "shared_expert_combination_strategy", "average");
}

static void import_mixture(cria_importer *im) {
    size_t n_dense = count_dense_layers(im);
    if (n_dense) cria_config_expect(im, "prefix_dense_sliding_window_pattern", "1");
    import_sizes(im);
    import_experts(im);
    cria_set_count(im, "leading_dense_block_count", n_dense);
    import_layer_kinds(im, n_dense);
    cria_import_mtp(im, NULL);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DENSE[] = {{"layer_norm_eps", 1e-5},
                                     {"rms_norm_eps", 0},
                                     {"rope_theta", 1e4},
                                     {"logit_scale", 0.0625},
                                     {"sliding_window", 4096},
                                     {"sliding_window_pattern", 4},
                                     {"attention.sliding_window", 4096},
                                     {"attention.sliding_window_pattern", 4},
                                     {0}};
static const cria_default MIXTURE[] = {{"head_dim", 128},
                                       {"layer_norm_eps", 1e-5},
                                       {"rms_norm_eps", 0},
                                       {"rope_theta", 1e4},
                                       {"logit_scale", 0.0625},
                                       {"sliding_window", 4096},
                                       {"sliding_window_pattern", 4},
                                       {"attention.sliding_window", 4096},
                                       {"attention.sliding_window_pattern", 4},
                                       {"attention.global_layer_first", true},
                                       {"expert_gating_func", CRIA_SIGMOID_GATING},
                                       {"expert_weights_norm", false},
                                       {"expert_weights_scale", 1},
                                       {"nextn_predict_layers", 0},
                                       {0}};

const cria_architecture cria_cohere2[] = {
    {"cohere2", "cohere2", DENSE, import_dense, build},
    {"cohere2moe", "cohere2_moe", MIXTURE, import_mixture, build, &MTP},
    {0},
};
