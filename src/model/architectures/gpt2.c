/* GPT-2 (Radford et al. 2019). It learns a vector for each position, so its context cannot be stretched. */
#include "model/blocks.h"
#include "model/import/derive.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    return cria_dense(b, cria_attend(b, cria_project_qkv(b, x, heads), heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    x = cria_add(b->g, x, cria_embed(b->g, cria_weight(b, "position_embd", ".weight"), CRIA_BY_POSITION));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_centred_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_mlp(b, cria_centred_norm(b, x, "ffn_norm"), CRIA_GELU_TANH));
    }
    cria_language_head(b, cria_centred_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"token_embd", "wte", NULL},
    {"position_embd", "wpe", NULL},
    {"blk.#.attn_norm", "h.#.ln_1", NULL},
    {"blk.#.attn_qkv", "h.#.attn.c_attn", cria_transpose},
    {"blk.#.attn_output", "h.#.attn.c_proj", cria_transpose},
    {"blk.#.ffn_norm", "h.#.ln_2", NULL},
    {"blk.#.ffn_up", "h.#.mlp.c_fc", cria_transpose},
    {"blk.#.ffn_down", "h.#.mlp.c_proj", cria_transpose},
    {"output_norm", "ln_f", NULL},
    {"output", "lm_head", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_config_expect(im, "activation_function", "gelu_new|gelu_pytorch_tanh");
    cria_config_expect(im, "scale_attn_weights", "true");
    cria_config_expect(im, "scale_attn_by_inverse_layer_idx", "false");
    size_t d_model = cria_config_count(im, "n_embd");
    cria_set_block_count(im, cria_config_count(im, "n_layer"));
    cria_set_count(im, "context_length", cria_config_count(im, "n_positions"));
    cria_set_count(im, "embedding_length", d_model);
    cria_set_count(im, "feed_forward_length", cria_config_count_or(im, "n_inner", 4 * d_model));
    cria_set_count(im, "attention.head_count", cria_config_count(im, "n_head"));
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "layer_norm_epsilon"));
    cria_import_weights(im, NAMES);
    /* Despite their names, these hold the causal mask. */
    cria_import_ignore(im, ".attn.bias");
    cria_import_ignore(im, ".attn.masked_bias");
}

static const cria_default DEFAULTS[] = {{"layer_norm_epsilon", 1e-5}, {0}};

const cria_architecture cria_gpt2[] = {{"gpt2", "gpt2", DEFAULTS, import, build}, {0}};
