/* Qwen2 and Qwen2.5 (Yang et al. 2024): Llama with biases on Q, K and V, and a rope that pairs a head's halves.
 * Qwen2-VL and Qwen2.5-VL add a rope over an image's lines and columns. */
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    rotary.axes = cria_read_rope_axes(b, false);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_look_up(b, "token_embd"));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_qwen_window(im);
    cria_import_weights(im, cria_decoder_names);
}

static void import_multimodal(cria_importer *im) {
    import(im);
    cria_set_array(im, "rope.dimension_sections", CRIA_META_I32, (int32_t[]){16, 24, 24, 0}, 4); /* The default. */
    cria_import_rope_sections(im);
}

static const cria_default DEFAULTS[] = {{"rms_norm_eps", 1e-6},          {"rope_theta", 1e4},
                                        {"use_sliding_window", false},   {"max_window_layers", 28},
                                        {"attention.sliding_window", 0}, {0}};
static const cria_default MULTIMODAL[] = {{"rms_norm_eps", 1e-5},          {"rope_theta", 1e6},
                                          {"use_sliding_window", false},   {"max_window_layers", 80},
                                          {"attention.sliding_window", 0}, {0}};

/* Older multimodal configs have the text's settings at the top, and newer ones nest them. */
const cria_architecture cria_qwen2[] = {
    {"qwen2", "qwen2", DEFAULTS, import, build},
    {"qwen2vl", "qwen2_vl", MULTIMODAL, import_multimodal, build},
    {"qwen2vl", "qwen2_vl_text", MULTIMODAL, import_multimodal, build},
    {"qwen2vl", "qwen2_5_vl", MULTIMODAL, import_multimodal, build},
    {"qwen2vl", "qwen2_5_vl_text", MULTIMODAL, import_multimodal, build},
    {0},
};
