/* EmbeddingGemma 2: Gemma 4 as an encoder, whose windows reach both ways. Each layer's own embedding is projected from
 * the token's, and a last matrix widens the result. */
#include "model/architectures/gemma4.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = 1;
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    p.v = cria_norm_heads(b, p.v, heads.width, NULL);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_scale(b, cria_look_up(b, "token_embd"), sqrtf((float)b->d_model));
    size_t d_embedding = cria_count(b, "embedding_length_per_layer_input");
    cria_value embeddings = cria_gemma4_project_layer_embeddings(b, x, d_embedding);
    while (cria_next_layer(b, x)) {
        cria_value h = attention(b, cria_norm(b, x, "attn_norm"));
        x = cria_add(b->g, x, cria_norm(b, h, "post_attention_norm"));
        h = cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_GELU_TANH);
        x = cria_add(b->g, x, cria_norm(b, h, "post_ffw_norm"));
        x = cria_gemma4_add_layer_embedding(b, x, embeddings, d_embedding);
        x = cria_scale_by(b, x, "layer_output_scale", ".weight");
    }
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, cria_dense(b, cria_norm(b, x, "output_norm"), "output"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"per_layer_model_proj", "ple.per_layer_model_projection", NULL},
    {"per_layer_proj_norm", "ple.per_layer_projection_norm", NULL},
    {"blk.#.inp_gate", "layers.#.ple_block.per_layer_input_gate", NULL},
    {"blk.#.proj", "layers.#.ple_block.per_layer_projection", NULL},
    {"blk.#.post_norm", "layers.#.ple_block.post_per_layer_input_norm", NULL},
    {"output", "embedding_projection", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_import_gemma4(im, true);
    const json_t *kinds = cria_config_find(im, "layer_types");
    if (!cria_str_is(cria_json_str(json_array_get(kinds, im->n_blocks - 1)), "full_attention"))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: layer_types must end with full_attention");
    cria_set_flag(im, "attention.causal", false);
    /* The config gives the reach to one side, and GGUF to both together. */
    cria_set_count(im, "attention.sliding_window", 2 * cria_config_count(im, "sliding_window"));
    cria_set_count(im, "embedding_length_per_layer_input", cria_config_count(im, "hidden_size_per_layer_input"));
    cria_set_count(im, "embedding_length_out", cria_config_count(im, "embedding_dim"));
    cria_import_weights(im, NAMES);
}

static const cria_default DEFAULTS[] = {
    {"head_dim", 256},
    {"global_head_dim", 512},
    {"num_global_key_value_heads", 1},
    {"hidden_size_per_layer_input", 512},
    {"embedding_dim", 768},
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 1e6},
    {"sliding_window", 512},
    {"attention.causal", false},
    {"attention.sliding_window", 0},
    {"attention.sliding_window_pattern", 6},
    {0},
};

const cria_architecture cria_embedding_gemma2[] = {
    {"gemma-embedding2", "embedding_gemma2_text", DEFAULTS, import, build},
    {0},
};
