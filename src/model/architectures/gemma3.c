/* Gemma 3 (Gemma Team 2025). Five layers in six see only a window, and each sublayer has a norm on both sides.
 * EmbeddingGemma (Vera et al. 2025) is the same as an encoder, whose windows reach both ways. */
#include "model/import/derive.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

/* The 27B, alone in having 62 layers, scales its scores by another width, and llama.cpp's files do not say so. */
static float score_scale(cria_builder *b, cria_heads heads) {
    float width = b->n_layers == 62 ? (float)b->d_model / (float)heads.n_query : (float)heads.width;
    return cria_real_or(b, "attention.scale", 1 / sqrtf(width));
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = score_scale(b, heads);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_scale(b, cria_look_up(b, "token_embd"), sqrtf((float)b->d_model)));
    b->g->images_are_spans = true;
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
    cria_config_expect(im, "attn_logit_softcapping", "");
    if (cria_config_flag_or(im, "use_bidirectional_attention", false)) {
        cria_import_as(im, "gemma-embedding");
        cria_set_flag(im, "attention.causal", false);
    }
    cria_import_decoder_settings(im);
    size_t period = cria_config_count_or(im, "sliding_window_pattern", 0);
    if (cria_import_window(im) && !cria_import_sliding_layers(im) && period)
        cria_set_count(im, "attention.sliding_window_pattern", period);
    cria_import_local_rope(im);
    cria_set_real(im, "attention.scale", 1 / sqrt(cria_config_real(im, "query_pre_attn_scalar")));
    cria_set_real(im, "final_logit_softcapping", cria_config_real_or(im, "final_logit_softcapping", 0));
    cria_import_weights(im, cria_gemma_names);
    cria_import_weights(im, cria_decoder_names);
}

/* The multimodal checkpoints leave out every value that equals its default. */
static const cria_default DEFAULTS[] = {
    {"vocab_size", 262208},
    {"hidden_size", 2304},
    {"intermediate_size", 9216},
    {"num_hidden_layers", 26},
    {"num_attention_heads", 8},
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"query_pre_attn_scalar", 256},
    {"max_position_embeddings", 131072},
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 1e6},
    {"sliding_window", 4096},
    {"final_logit_softcapping", 0},
    {"attention.sliding_window", 0},
    {"attention.sliding_window_pattern", 6},
    {0},
};

static const cria_default ENCODER[] = {
    {"attention.causal", false}, {"attention.sliding_window", 0}, {"attention.sliding_window_pattern", 6}, {0}};

const cria_architecture cria_gemma3[] = {
    {"gemma3", "gemma3_text", DEFAULTS, import, build},
    {"gemma-embedding", "gemma3_text", ENCODER, import, build},
    {0},
};
