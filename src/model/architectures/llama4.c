/* Llama 4 (Meta 2025). Three layers in four have a rope and see only their own chunk of the text. The others see
 * everything, know no positions, and attend more sharply as the text grows. A router weighs its experts' inputs. */
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* The window's key gives the length of a chunk. llama.cpp's files have it only as 0, where every layer has a rope. */
static bool has_rope(cria_builder *b, cria_heads heads) {
    return cria_flag_or(b, "rope.layers", heads.window || cria_count_or(b, "attention.sliding_window", 0) == 0);
}

/* Maverick, with its 128 experts, does not, and llama.cpp's files do not say so. */
static bool normalises_heads(cria_builder *b) {
    return cria_flag_or(b, "use_qk_norm", cria_count_or(b, "expert_count", 0) != 128);
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    if (heads.window) heads.options.window_shape = CRIA_WINDOW_CHUNK;
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_project_qkv(b, x, heads);
    if (has_rope(b, heads)) {
        p = cria_rotate_qk(b, p, &rotary);
        if (normalises_heads(b)) {
            p.q = cria_norm_heads(b, p.q, heads.width, NULL);
            p.k = cria_norm_heads(b, p.k, heads.width, NULL);
        }
    } else {
        cria_temperature temperature = {cria_real(b, "attention.temperature_scale"), .counts_from_one = true};
        temperature.period = cria_count(b, "attention.temperature_length");
        p.q = cria_position_scale(b->g, p.q, temperature);
    }
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    if (!cria_has_weight(b, "ffn_gate_inp", ".weight")) return cria_gated_mlp(b, x, CRIA_SILU);
    /* Chosen by their logits, since a sigmoid can round several large ones to 1. */
    cria_value logits = cria_dense(b, x, "ffn_gate_inp");
    cria_routing routing = {.experts = cria_top_k(b->g, logits, cria_count(b, "expert_used_count"))};
    cria_value weights = cria_activate(b->g, cria_pick(b->g, logits, routing.experts), CRIA_SIGMOID);
    routing.weights = cria_affine(b->g, weights, 0, 1);
    cria_value weighted_copies = cria_weighted_sums(b->g, x, weights, 1);
    cria_value routed = cria_mix_experts(b, weighted_copies, routing, cria_silu_gate);
    return cria_add(b->g, routed, cria_shared_expert(b, x, cria_silu_gate));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, feed_forward(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_tensor *gates(cria_importer *im, const cria_tensor *stored) {
    return cria_first_half(im, cria_transpose(im, stored));
}

static const cria_tensor *ups(cria_importer *im, const cria_tensor *stored) {
    return cria_second_half(im, cria_transpose(im, stored));
}

static const cria_weight_name NAMES[] = {
    {"blk.#.ffn_gate", "layers.#.feed_forward.gate_proj", NULL},
    {"blk.#.ffn_up", "layers.#.feed_forward.up_proj", NULL},
    {"blk.#.ffn_down", "layers.#.feed_forward.down_proj", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.feed_forward.router", NULL},
    {"blk.#.ffn_gate_exps.weight", "layers.#.feed_forward.experts.gate_up_proj", gates},
    {"blk.#.ffn_up_exps.weight", "layers.#.feed_forward.experts.gate_up_proj", ups},
    {"blk.#.ffn_down_exps.weight", "layers.#.feed_forward.experts.down_proj", cria_transpose},
    {"blk.#.ffn_gate_exps", "layers.#.feed_forward.experts.*.gate_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.feed_forward.experts.*.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.feed_forward.experts.*.down_proj", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.feed_forward.shared_expert.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.feed_forward.shared_expert.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.feed_forward.shared_expert.down_proj", NULL},
    {0},
};

/* Despite its name, no_rope_layers has 1 for a layer with a rope. Published configs leave it empty. */
static void import_layer_kinds(cria_importer *im) {
    const json_t *listed = cria_config_find(im, "no_rope_layers");
    size_t period = cria_config_count(im, "no_rope_layer_interval");
    bool has_rope[CRIA_MAX_LAYERS] = {0}, is_chunked[CRIA_MAX_LAYERS] = {0};
    if (json_array_size(listed) > 0 && json_array_size(listed) < im->n_blocks)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: no_rope_layers must list %zu layers", im->n_blocks);
    for (size_t layer = 0; layer < im->n_blocks; layer++) {
        const json_t *flag = json_array_get(listed, layer);
        has_rope[layer] = flag ? json_is_true(flag) || json_number_value(flag) != 0 : (layer + 1) % period != 0;
        is_chunked[layer] = has_rope[layer];
    }
    cria_config_layers_of_type(im, "chunked_attention", is_chunked);
    cria_set_array(im, "rope.layers", CRIA_META_BOOL, has_rope, im->n_blocks);
    cria_set_count(im, "attention.sliding_window", cria_config_count_or(im, "attention_chunk_size", 0));
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, is_chunked, im->n_blocks);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    import_layer_kinds(im);
    cria_set_flag(im, "use_qk_norm", cria_config_flag_or(im, "use_qk_norm", true));
    bool sharpens = cria_config_flag_or(im, "attn_temperature_tuning", true);
    cria_set_real(im, "attention.temperature_scale", sharpens ? cria_config_real(im, "attn_scale") : 0);
    cria_set_count(im, "attention.temperature_length", cria_config_count(im, "floor_scale"));
    cria_set_count(im, "feed_forward_length", cria_config_count(im, "intermediate_size_mlp"));
    cria_set_count(im, "expert_feed_forward_length", cria_config_count(im, "intermediate_size"));
    cria_set_count(im, "interleave_moe_layer_step", cria_config_count_or(im, "interleave_moe_layer_step", 0));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {
    {"intermediate_size_mlp", 16384},
    {"num_key_value_heads", 8},
    {"head_dim", 128},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 5e5},
    {"num_experts_per_tok", 1},
    {"interleave_moe_layer_step", 1},
    {"no_rope_layer_interval", 4},
    {"attention_chunk_size", 8192},
    {"attn_scale", 0.1},
    {"floor_scale", 8192},
    {"attention.sliding_window", 8192},
    {"attention.sliding_window_pattern", 4},
    {"attention.temperature_scale", 0.1},
    {"attention.temperature_length", 8192},
    {0},
};

const cria_architecture cria_llama4[] = {{"llama4", "llama4_text", DEFAULTS, import, build}, {0}};
