/* MiMo-V2-Flash (Xiaomi 2025) and its successors. Five layers in six see a short window and have sinks, values are
 * narrower than keys, and the experts are routed as DeepSeek V3's are. */
#include "model/experts.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_qkv project(cria_builder *b, cria_value x, cria_heads heads) {
    size_t d_value = cria_count(b, "attention.value_length");
    size_t q_width = heads.n_query * heads.width, k_width = heads.n_kv * heads.width, v_width = heads.n_kv * d_value;
    cria_qkv p;
    if (cria_has_weight(b, "attn_qkv", ".weight")) {
        cria_value all = cria_project(b, x, "attn_qkv", 1, q_width + k_width + v_width);
        p.q = cria_part(b, all, 0, q_width);
        p.k = cria_part(b, all, q_width, k_width);
        p.v = cria_part(b, all, q_width + k_width, v_width);
    } else {
        p.q = cria_project(b, x, "attn_q", heads.n_query, heads.width);
        p.k = cria_project(b, x, "attn_k", heads.n_kv, heads.width);
        p.v = cria_project(b, x, "attn_v", heads.n_kv, d_value);
    }
    return p;
}

/* llama.cpp's converter states one width that turns, for both kinds of layer. */
static cria_rotary read_rotary(cria_builder *b, cria_heads heads) {
    size_t d_head = heads.width, usual = cria_count_or(b, "rope.dimension_count", d_head);
    if (heads.window) heads.width = cria_min(cria_count_or(b, "rope.dimension_count_swa", usual), d_head);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    rotary.d_head = d_head;
    return rotary;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.sinks = cria_optional_weight(b, "attn_sinks", ".weight");
    cria_rotary rotary = read_rotary(b, heads);
    cria_qkv p = cria_rotate_qk(b, project(b, x, heads), &rotary);
    p.v = cria_scale(b, p.v, cria_real_or(b, "attention.value_scale", 1));
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static cria_value layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static const cria_mtp MTP = {.layer = layer, .reads_residual = true};

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_sinks.weight", "layers.#.self_attn.attention_sink_bias", NULL},
    {"blk.#.attn_sinks.weight", "layers.#.self_attn.sinks", NULL},
    {"blk.#.ffn_norm", "layers.#.pre_mlp_layernorm", NULL},
    {0},
};

static bool slides(cria_importer *im, size_t layer) {
    if (layer >= cria_config_count(im, "num_hidden_layers")) return true;
    if (cria_config_find(im, "layer_types"))
        return cria_config_lists_layer(im, "layer_types", layer, "sliding_attention");
    if (cria_config_find(im, "hybrid_layer_pattern"))
        return cria_config_layer_count_or(im, "hybrid_layer_pattern", layer, 0);
    return layer != 0 && (layer + 1) % 6 != 0;
}

static void import_layers(cria_importer *im) {
    size_t n_global = cria_config_count(im, "num_key_value_heads");
    size_t n_sliding = cria_config_count_or(im, "swa_num_key_value_heads", 2 * n_global);
    bool pattern[CRIA_MAX_LAYERS];
    uint32_t n_kv[CRIA_MAX_LAYERS];
    for (size_t i = 0; i < im->n_blocks; i++) {
        pattern[i] = slides(im, i);
        n_kv[i] = (uint32_t)(pattern[i] ? n_sliding : n_global);
    }
    cria_set_array(im, "attention.head_count_kv", CRIA_META_U32, n_kv, im->n_blocks);
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, pattern, im->n_blocks);
    /* The published key counts the positions before a token's own. */
    size_t n_before = cria_config_count_or(im, "sliding_window_size", 0);
    cria_set_count(im, "attention.sliding_window", n_before ? n_before + 1 : cria_config_count(im, "sliding_window"));
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_mtp(im, NULL);
    import_layers(im);
    cria_import_local_rope_as(im, (cria_rope_form){.d_head = cria_config_head_width(im),
                                                   .base = cria_config_real_or(im, "swa_rope_theta", 1e4),
                                                   .share = cria_config_real(im, "partial_rotary_factor")});
    cria_set_count(im, "attention.value_length", cria_config_count(im, "v_head_dim"));
    cria_set_real(im, "attention.value_scale", cria_config_real_or(im, "attention_value_scale", 1));
    cria_import_sigmoid_routing(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 4},
    {"head_dim", 192},
    {"v_head_dim", 128},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 5e6},
    {"partial_rotary_factor", 0.334},
    {"sliding_window", 129},
    {"attention_value_scale", 0.707},
    {"attention.sliding_window", 0},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_norm", true},
    {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},
    {0},
};

const cria_architecture cria_mimo2[] = {{"mimo2", "mimo_v2_flash", DEFAULTS, import, build, &MTP}, {0}};
