/* Gemma 2 (Gemma Team 2024). Every other layer sees only a window, each sublayer has a norm on both sides, and a tanh
 * caps both the attention's scores and the logits. */
#include "model/import/importer.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

/* The 27B, alone in having 46 layers, scales its scores by another width, and llama.cpp's files do not say so. */
static float score_scale(cria_builder *b, cria_heads heads) {
    float width = b->n_layers == 46 ? (float)b->d_model / (float)heads.n_query : (float)heads.width;
    return cria_real_or(b, "attention.scale", 1 / sqrtf(width));
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = score_scale(b, heads);
    heads.options.cap = cria_real(b, "attn_logit_softcapping");
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_scale(b, cria_look_up(b, "token_embd"), sqrtf((float)b->d_model));
    while (cria_next_layer(b, x)) {
        cria_value h = attention(b, cria_norm(b, x, "attn_norm"));
        x = cria_add(b->g, x, cria_norm(b, h, "post_attention_norm"));
        h = cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_GELU_TANH);
        x = cria_add(b->g, x, cria_norm(b, h, "post_ffw_norm"));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_activation", "gelu_pytorch_tanh");
    cria_config_expect(im, "use_bidirectional_attention", "false");
    cria_import_decoder_settings(im);
    cria_set_count(im, "attention.sliding_window", cria_config_count_or(im, "sliding_window", 0));
    cria_import_sliding_layers(im);
    cria_set_real(im, "attention.scale", 1 / sqrt(cria_config_real(im, "query_pre_attn_scalar")));
    cria_set_real(im, "attn_logit_softcapping", cria_config_real_or(im, "attn_logit_softcapping", 0));
    cria_set_real(im, "final_logit_softcapping", cria_config_real_or(im, "final_logit_softcapping", 0));
    cria_import_weights(im, cria_gemma_names);
    cria_import_weights(im, cria_decoder_names);
}

/* The first GGUF files have neither the caps nor the window. */
static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"query_pre_attn_scalar", 256},
    {"max_position_embeddings", 8192},
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 1e4},
    {"sliding_window", 4096},
    {"attn_logit_softcapping", 50},
    {"final_logit_softcapping", 30},
    {"attention.sliding_window", 4096},
    {"attention.sliding_window_pattern", 2},
    {0},
};

const cria_architecture cria_gemma2[] = {{"gemma2", "gemma2", DEFAULTS, import, build}, {0}};
