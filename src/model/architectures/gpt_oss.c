/* gpt-oss (OpenAI 2025). Every other layer sees only a window, each head has a sink that lets it attend to nothing, and
 * every layer has experts. */
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/import/quantised/quantised.h"
#include "model/rotary.h"

#include <stdio.h>

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.sinks = cria_weight(b, "attn_sinks", ".weight");
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        cria_value h = cria_norm(b, x, "post_attention_norm");
        x = cria_add(b->g, x, cria_feed_forward(b, h, cria_read_router(b), cria_clamped_swiglu));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

/* Experts come as MXFP4 in two tensors of bytes, or as floats with their axes the other way round. */
static const cria_tensor *matrices(cria_importer *im, const cria_tensor *stored) {
    if (!cria_str_ends_with(cria_str_of(stored->name), cria_str_of("_blocks"))) return cria_transpose(im, stored);
    char scales[256];
    snprintf(scales, sizeof scales, "%.*sscales", (int)(strlen(stored->name) - strlen("blocks")), stored->name);
    return cria_join_mxfp4(im, stored, cria_import_claim(im, scales));
}

/* The gate's outputs alternate with the up projection's. */
static const cria_tensor *gate_rows(cria_importer *im, const cria_tensor *stored) {
    return cria_every(im, matrices(im, stored), CRIA_ACROSS_ROWS, 0, 2);
}

static const cria_tensor *up_rows(cria_importer *im, const cria_tensor *stored) {
    return cria_every(im, matrices(im, stored), CRIA_ACROSS_ROWS, 1, 2);
}

static const cria_tensor *gate_biases(cria_importer *im, const cria_tensor *stored) {
    return cria_every(im, stored, CRIA_ALONG_ROW, 0, 2);
}

static const cria_tensor *up_biases(cria_importer *im, const cria_tensor *stored) {
    return cria_every(im, stored, CRIA_ALONG_ROW, 1, 2);
}

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_sinks.weight", "layers.#.self_attn.sinks", NULL},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.mlp.router", NULL},
    {"blk.#.ffn_gate_exps.weight", "layers.#.mlp.experts.gate_up_proj", gate_rows},
    {"blk.#.ffn_gate_exps.weight", "layers.#.mlp.experts.gate_up_proj_blocks", gate_rows},
    {"blk.#.ffn_gate_exps.bias", "layers.#.mlp.experts.gate_up_proj_bias", gate_biases},
    {"blk.#.ffn_up_exps.weight", "layers.#.mlp.experts.gate_up_proj", up_rows},
    {"blk.#.ffn_up_exps.weight", "layers.#.mlp.experts.gate_up_proj_blocks", up_rows},
    {"blk.#.ffn_up_exps.bias", "layers.#.mlp.experts.gate_up_proj_bias", up_biases},
    {"blk.#.ffn_down_exps.weight", "layers.#.mlp.experts.down_proj", matrices},
    {"blk.#.ffn_down_exps.weight", "layers.#.mlp.experts.down_proj_blocks", matrices},
    {"blk.#.ffn_down_exps.bias", "layers.#.mlp.experts.down_proj_bias", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_config_expect(im, "swiglu_alpha", "1.702");
    cria_config_expect(im, "swiglu_limit", "7");
    if (!im->rope) cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json lacks rope_parameters");
    cria_import_decoder_settings(im);
    if (cria_import_window(im)) cria_import_sliding_layers(im);
    cria_set_count(im, "expert_feed_forward_length", cria_config_count(im, "intermediate_size"));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {
    {"head_dim", 64},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 150000},
    {"sliding_window", 128},
    {"attention.sliding_window", 0},
    {"attention.sliding_window_pattern", 2},
    {"rope.scaling.yarn_truncate", false}, /* As published; llama.cpp's files do not say. */
    {0},
};

const cria_architecture cria_gpt_oss[] = {{"gpt-oss", "gpt_oss", DEFAULTS, import, build}, {0}};
