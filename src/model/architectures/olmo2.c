/* OLMo 2 (OLMo Team 2024) and Olmo 3. Norms follow each sublayer and do not precede it, and queries and keys are
 * normalised across all their heads. In Olmo 3, three layers in four see only a window. */
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.n_query * heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.n_kv * heads.width, "attn_k_norm"), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, cria_norm(b, attention(b, x), "post_attention_norm"));
        x = cria_add(b->g, x, cria_norm(b, cria_gated_mlp(b, x, CRIA_SILU), "post_ffw_norm"));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", NULL},
    {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm", NULL},
    {0},
};

static void import_olmo2(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu|swish");
    cria_import_decoder_settings(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static void import_olmo3(cria_importer *im) {
    import_olmo2(im);
    if (cria_import_window(im)) cria_import_sliding_layers(im);
    cria_import_local_rope(im);
}

static const cria_default OLMO2[] = {{"max_position_embeddings", 2048},
                                     {"rms_norm_eps", 1e-5},
                                     {"rope_theta", 1e4},
                                     {"rope.freq_base_swa", 5e5},
                                     {"attention.sliding_window", 0},
                                     {"attention.sliding_window_pattern", 4},
                                     {0}};
static const cria_default OLMO3[] = {{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-5},   {"rope_theta", 5e5},
                                     {"rope_local_base_freq", 5e5},     {"sliding_window", 4096}, {0}};

const cria_architecture cria_olmo2[] = {
    {"olmo2", "olmo2", OLMO2, import_olmo2, build},
    {"olmo2", "olmo3", OLMO3, import_olmo3, build},
    {0},
};
