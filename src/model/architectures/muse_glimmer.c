/* Muse Glimmer. Three layers in four see only a window and have a rope; the others see everything and know no
 * positions. Attention has a gate on its output, and each sublayer has a norm on both sides. */
#include "model/import/derive.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_qkv p = cria_project_qkv(b, x, heads);
    cria_value gate = cria_project(b, x, "attn_gate", heads.n_query, heads.width);
    p.q = cria_norm_heads(b, p.q, heads.width, "attn_q_norm");
    p.k = cria_norm_heads(b, p.k, heads.width, "attn_k_norm");
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    if (heads.window) p = cria_rotate_qk(b, p, &rotary);
    return cria_dense(b, cria_gated(b, gate, cria_attend(b, p, heads), CRIA_SIGMOID), "attn_output");
}

static cria_value post_norm(cria_builder *b, cria_value x, const char *name) {
    cria_norm_options options = {.epsilon = cria_real(b, "attention.post_norm_epsilon")};
    options.weight = cria_weight(b, name, ".weight");
    return cria_rms_norm(b->g, x, options);
}

static void build(cria_builder *b) {
    cria_value x = cria_norm(b, cria_look_up(b, "token_embd"), NULL);
    while (cria_next_layer(b, x)) {
        cria_value h = attention(b, cria_norm(b, x, "attn_norm"));
        x = cria_add(b->g, x, post_norm(b, h, "post_attention_norm"));
        h = cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU);
        x = cria_add(b->g, x, post_norm(b, h, "post_ffw_norm"));
    }
    cria_scaled_language_head(b, cria_norm(b, x, "output_norm"), cria_real(b, "logit_scale"));
}

/* ---- From Hugging Face ---- */

/* There the norms of the heads have no weights, and a setting scales the queries. GGUF makes weights of that. */
static const cria_tensor *even_weights(cria_importer *im, double value) {
    float values[CRIA_MAX_HEAD_WIDTH];
    size_t d_head = cria_min(cria_config_head_width(im), CRIA_COUNT(values));
    for (size_t i = 0; i < d_head; i++) values[i] = (float)value;
    return cria_vector_of(im, values, d_head);
}

static const cria_tensor *query_norm(cria_importer *im, const cria_tensor *projection) {
    (void)projection;
    return even_weights(im, cria_config_real(im, "qk_scale_factor"));
}

static const cria_tensor *key_norm(cria_importer *im, const cria_tensor *projection) {
    (void)projection;
    return even_weights(im, 1);
}

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q", "layers.#.self_attn.q_proj", cria_pair_neighbours},
    {"blk.#.attn_k", "layers.#.self_attn.k_proj", cria_pair_neighbours},
    {"blk.#.attn_q_norm.weight", "layers.#.self_attn.q_proj.weight", query_norm},
    {"blk.#.attn_k_norm.weight", "layers.#.self_attn.k_proj.weight", key_norm},
    {"blk.#.attn_gate", "layers.#.self_attn.gate_proj", NULL},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm", cria_plus_one},
    {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm", cria_plus_one},
    {0},
};

/* Without a list, every fourth layer is global, counted from the last. Of layer_rope_theta, only the zeros count. */
static void import_layer_kinds(cria_importer *im) {
    bool slides[CRIA_MAX_LAYERS] = {0};
    bool is_listed = cria_config_layers_of_type(im, "sliding_attention", slides);
    const json_t *bases = cria_config_find(im, "layer_rope_theta");
    for (size_t layer = 0; layer < im->n_blocks; layer++) {
        bool usually_slides = (im->n_blocks - 1 - layer) % 4 != 0;
        if (!is_listed) slides[layer] = usually_slides;
        if (slides[layer] != (bases ? json_number_value(json_array_get(bases, layer)) != 0 : usually_slides))
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                             "config.json: layer_rope_theta must be 0 for the global layers, and for no others");
    }
    cria_set_count(im, "attention.sliding_window", cria_config_count(im, "sliding_window"));
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, im->n_blocks);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_activation", "silu");
    cria_import_decoder_settings(im);
    import_layer_kinds(im);
    cria_set_real(im, "attention.post_norm_epsilon", cria_config_real(im, "post_norm_eps"));
    cria_set_real(im, "logit_scale", cria_config_real(im, "output_multiplier"));
    cria_set_real(im, "final_logit_softcapping", cria_config_real(im, "final_logit_softcapping"));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 2},
    {"head_dim", 128},
    {"rms_norm_eps", 1e-5},
    {"post_norm_eps", 1e-8},
    {"rope_theta", 1e4},
    {"sliding_window", 2048},
    {"qk_scale_factor", 3.87},
    {"output_multiplier", 0.19611613513818404},
    {"final_logit_softcapping", 20},
    {"attention.post_norm_epsilon", 1e-8},
    {"attention.sliding_window", 2048},
    {"attention.sliding_window_pattern", 4},
    {0},
};

const cria_architecture cria_muse_glimmer[] = {{"muse-glimmer", "muse_glimmer_text", DEFAULTS, import, build}, {0}};
