/* Llama (Touvron et al. 2023) and its relatives: Llama 2 and 3, SmolLM2, Mistral, Mixtral and Ministral 3. */
#include "model/experts.h"
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* llama.cpp's converter drops the window of Mistral 7B v0.1 and of what was tuned from it. Later Mistrals have no
 * window, and like Llama 3, which has the same sizes, a larger base. */
static bool has_lost_mistrals_window(cria_builder *b, cria_heads heads) {
    return cria_may_be_lost(b, "attention.sliding_window") && !b->g->is_encoder && b->n_layers == 32 &&
           heads.n_query == 32 && heads.n_kv == 8 && cria_count_or(b, "feed_forward_length", 0) == 14336 &&
           cria_count_or(b, "expert_count", 0) == 0 && cria_real_or(b, "rope.freq_base", 1e4F) == 1e4F &&
           cria_real_or(b, "rope.scaling.factor", 1) <= 1 && cria_count(b, "context_length") <= 32768;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    if (has_lost_mistrals_window(b, heads)) heads.window = 4096;
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    /* Ministral 3 sharpens attention a little more for each length of its original context. */
    float sharpening = cria_real_or(b, "attention.temperature_scale", 0);
    if (sharpening > 0)
        p.q = cria_position_scale(b->g, p.q, (cria_temperature){sharpening, .period = cria_original_context(b)});
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_look_up(b, "token_embd"));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static void import_llama(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu|swish");
    cria_import_decoder_settings(im);
    cria_import_weights(im, cria_paired_rope_names);
    cria_import_weights(im, cria_decoder_names);
}

/* With layer_types, transformers takes it for a Ministral. */
static void import_mistral(cria_importer *im) {
    import_llama(im);
    if (cria_import_window(im)) cria_import_sliding_layers(im);
}

static void import_mixtral(cria_importer *im) {
    import_llama(im);
    cria_import_window(im);
}

static void import_ministral3(cria_importer *im) {
    import_mixtral(im);
    cria_set_real(im, "attention.temperature_scale", cria_config_real(im, "llama_4_scaling_beta"));
    cria_set_count(im, "rope.scaling.original_context_length",
                   cria_config_count(im, "original_max_position_embeddings"));
}

static const cria_default LLAMA[] = {{"max_position_embeddings", 2048},
                                     {"rms_norm_eps", 1e-6},
                                     {"rope_theta", 1e4},
                                     {"attention.sliding_window", 0},
                                     {0}};
static const cria_default MISTRAL[] = {
    {"num_key_value_heads", 8}, {"rms_norm_eps", 1e-6}, {"rope_theta", 1e4}, {"sliding_window", 4096}, {0}};
static const cria_default MIXTRAL[] = {{"num_key_value_heads", 8}, {"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {0}};
static const cria_default MINISTRAL3[] = {{"num_key_value_heads", 8},
                                          {"rms_norm_eps", 1e-5},
                                          {"head_dim", 128},
                                          {"attention.sliding_window", 0},
                                          {"attention.temperature_scale", 0},
                                          {"rope.scaling.yarn_log_multiplier", 0},
                                          {0}};

const cria_architecture cria_llama[] = {
    {"llama", "llama", LLAMA, import_llama, build},
    {"llama", "mistral", MISTRAL, import_mistral, build},
    {"llama", "mixtral", MIXTRAL, import_mixtral, build},
    {"mistral3", "ministral3", MINISTRAL3, import_ministral3, build},
    {0},
};
