/* Phi-3 (Abdin et al. 2024), Phi-3.5 and Phi-4: Llama with Q, K and V in one matrix, and the gate and the up projection
 * in another. */
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* The first files of Phi-3-mini-4k and Phi-3-medium-4k were converted without it. */
static bool has_lost_its_window(cria_builder *b) {
    return cria_may_be_lost(b, "attention.sliding_window") && (b->n_layers == 32 || b->n_layers == 40) &&
           cria_count(b, "context_length") == 4096;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    if (has_lost_its_window(b)) heads.window = 2047;
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_fused_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj", NULL},
    {"blk.#.ffn_up", "layers.#.mlp.gate_up_proj", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_window(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {
    {"rms_norm_eps", 1e-5},          {"rope_theta", 1e4},          {"original_max_position_embeddings", 4096},
    {"attention.sliding_window", 0}, {"partial_rotary_factor", 1}, {0}};

const cria_architecture cria_phi3[] = {{"phi3", "phi3", DEFAULTS, import, build}, {0}};
