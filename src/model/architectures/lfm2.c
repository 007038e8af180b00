/* LFM2 (Liquid AI 2025) and LFM2.5, dense or with experts, and LFM3. Most layers mix positions by a short convolution
 * between two gates, and the others by attention. LFM3 adds windows, a gate for each head and a norm after each
 * sublayer. */
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/import/layers.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* C * conv(B * h), where B, C and h are projections of x. */
static cria_value gated_convolution(cria_builder *b, cria_value x) {
    size_t d = b->d_model;
    if (b->g->is_encoder) return cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "cria's convolutions are only causal");
    cria_value all = cria_project(b, x, "shortconv.in_proj", 3, d);
    cria_value first_gate = cria_part(b, all, 0, d);
    cria_value h = cria_convolve(b, cria_mul(b->g, first_gate, cria_part(b, all, 2 * d, d)), "shortconv.conv");
    return cria_dense(b, cria_mul(b->g, cria_part(b, all, d, d), h), "shortconv.out_proj");
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    cria_value out = cria_attend(b, p, heads);
    if (cria_has_weight(b, "attn_gate", ".weight")) {
        cria_value gates = cria_activate(b->g, cria_project(b, x, "attn_gate", heads.n_query, 1), CRIA_SIGMOID);
        out = cria_mul_groups(b->g, out, gates);
    }
    return cria_dense(b, out, "attn_output");
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    cria_router router = cria_read_router(b);
    router.epsilon = 1e-6F;
    return cria_feed_forward(b, x, router, cria_silu_gate);
}

static cria_value add_branch(cria_builder *b, cria_value x, cria_value branch, const char *optional_norm) {
    if (cria_has_weight(b, optional_norm, ".weight")) branch = cria_norm(b, branch, optional_norm);
    return cria_add(b->g, x, branch);
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        cria_value h = cria_norm(b, x, "attn_norm");
        h = cria_has_weight(b, "shortconv.conv", ".weight") ? gated_convolution(b, h) : attention(b, h);
        x = add_branch(b, x, h, "post_attention_norm");
        x = add_branch(b, x, feed_forward(b, cria_norm(b, x, "ffn_norm")), "post_ffw_norm");
    }
    /* LFM2's files misname it. */
    const char *last_norm = cria_has_weight(b, "token_embd_norm", ".weight") ? "token_embd_norm" : "output_norm";
    cria_language_head(b, cria_norm(b, x, last_norm));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name SHARED_NAMES[] = {
    {"blk.#.attn_norm", "layers.#.operator_norm", NULL},
    {"blk.#.shortconv.in_proj", "layers.#.conv.in_proj", NULL},
    {"blk.#.shortconv.conv.weight", "layers.#.conv.conv.weight", cria_squeeze},
    {"blk.#.shortconv.conv.bias", "layers.#.conv.conv.bias", NULL},
    {"blk.#.shortconv.out_proj", "layers.#.conv.out_proj", NULL},
    {"blk.#.ffn_norm", "layers.#.ffn_norm", NULL},
    {"blk.#.ffn_gate", "layers.#.feed_forward.w1", NULL},
    {"blk.#.ffn_up", "layers.#.feed_forward.w3", NULL},
    {"blk.#.ffn_down", "layers.#.feed_forward.w2", NULL},
    {0},
};

static const cria_weight_name LFM2_NAMES[] = {
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_layernorm", NULL},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_layernorm", NULL},
    {"blk.#.attn_output", "layers.#.self_attn.out_proj", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.feed_forward.gate", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.feed_forward.expert_bias", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.feed_forward.experts.*.w1", NULL},
    {"blk.#.ffn_up_exps", "layers.#.feed_forward.experts.*.w3", NULL},
    {"blk.#.ffn_down_exps", "layers.#.feed_forward.experts.*.w2", NULL},
    {"blk.#.ffn_gate_exps.weight", "layers.#.feed_forward.experts.gate_up_proj", cria_first_half},
    {"blk.#.ffn_up_exps.weight", "layers.#.feed_forward.experts.gate_up_proj", cria_second_half},
    {"blk.#.ffn_down_exps.weight", "layers.#.feed_forward.experts.down_proj", NULL},
    {"token_embd_norm", "embedding_norm", NULL},
    {0},
};

static const cria_weight_name LFM3_NAMES[] = {
    {"blk.#.attn_gate", "layers.#.self_attn.gate_proj", NULL},
    {"blk.#.attn_gate", "layers.#.self_attn.g_proj", NULL},
    {"blk.#.post_attention_norm", "layers.#.post_operator_norm", NULL},
    {"blk.#.post_ffw_norm", "layers.#.post_ffn_norm", NULL},
    {"output_norm", "embedding_norm", NULL},
    {0},
};

/* The first models list the layers with attention by their numbers. */
static cria_layers read_layers(cria_importer *im, unsigned attentions) {
    const json_t *numbers = cria_config_find(im, "full_attn_idxs");
    if (!numbers || cria_config_find(im, "layer_types"))
        return cria_config_layers(im, "layer_types", attentions | CRIA_LAYER_CONV);
    cria_layers layers = {.len = im->n_blocks};
    memset(layers.kinds, CRIA_LAYER_CONV, layers.len);
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        size_t layer = (size_t)json_integer_value(json_array_get(numbers, i));
        if (layer < layers.len) layers.kinds[layer] = CRIA_LAYER_FULL;
    }
    return layers;
}

static cria_layers import_shared(cria_importer *im, unsigned attentions, const cria_weight_name *names) {
    cria_import_decoder_settings(im);
    cria_layers layers = read_layers(im, attentions);
    cria_set_for_layers(im, "attention.head_count_kv", &layers, attentions,
                        cria_config_count(im, "num_key_value_heads"));
    cria_set_real(im, "attention.layer_norm_rms_epsilon",
                  cria_config_real_or(im, "norm_eps", cria_config_real(im, "rms_norm_eps")));
    cria_set_count(im, "shortconv.l_cache", cria_config_count(im, "conv_L_cache"));
    cria_import_weights(im, names);
    cria_import_weights(im, SHARED_NAMES);
    cria_import_weights(im, cria_decoder_names);
    return layers;
}

/* config.json gives the MLP's width only as the start of a calculation, whose result the weights show. */
static void import_lfm2(cria_importer *im) {
    import_shared(im, CRIA_LAYER_FULL, LFM2_NAMES);
    const cria_tensor *up = cria_checkpoint_find(im->out, "blk.0.ffn_up.weight");
    if (up) cria_set_count(im, "feed_forward_length", up->shape[1]);
}

static void import_lfm2_moe(cria_importer *im) {
    if (!cria_config_flag_or(im, "use_expert_bias", true)) cria_import_ignore(im, ".expert_bias");
    import_shared(im, CRIA_LAYER_FULL, LFM2_NAMES);
    cria_import_sigmoid_routing(im);
    cria_import_dense_layer_count(im);
}

static void import_lfm3(cria_importer *im) {
    cria_layers layers = import_shared(im, CRIA_LAYER_FULL | CRIA_LAYER_SLIDING, LFM3_NAMES);
    bool slides[CRIA_MAX_LAYERS] = {0};
    for (size_t layer = 0; layer < layers.len; layer++) slides[layer] = layers.kinds[layer] == CRIA_LAYER_SLIDING;
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, layers.len);
    cria_import_window(im);
    cria_import_local_rope(im);
}

static const cria_default LFM2[] = {{"num_key_value_heads", 8}, {"max_position_embeddings", 128000},
                                    {"rms_norm_eps", 1e-5},     {"rope_theta", 1e6},
                                    {"conv_L_cache", 3},        {0}};
static const cria_default LFM2_MOE[] = {{"num_key_value_heads", 8},
                                        {"max_position_embeddings", 128000},
                                        {"rms_norm_eps", 1e-5},
                                        {"rope_theta", 1e6},
                                        {"conv_L_cache", 3},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {"expert_weights_norm", true},
                                        {"expert_weights_scale", 1},
                                        {0}};
static const cria_default LFM3[] = {{"num_key_value_heads", 4},
                                    {"head_dim", 128},
                                    {"max_position_embeddings", 128000},
                                    {"rms_norm_eps", 1e-5},
                                    {"partial_rotary_factor", 1},
                                    {"conv_L_cache", 7},
                                    {"sliding_window", 256},
                                    {"attention.sliding_window", 0},
                                    {0}};

const cria_architecture cria_lfm2[] = {
    {"lfm2", "lfm2", LFM2, import_lfm2, build},
    {"lfm2moe", "lfm2_moe", LFM2_MOE, import_lfm2_moe, build},
    {"lfm3", "lfm3", LFM3, import_lfm3, build},
    {0},
};
