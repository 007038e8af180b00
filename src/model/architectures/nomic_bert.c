/* nomic-bert (Nussbaum et al. 2024), the encoder of nomic-embed-text: BERT with a rope in place of its table of
 * positions, and with SwiGLU. */
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value embed(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    x = cria_add(b->g, x, cria_embed(b->g, cria_weight(b, "token_types", ".weight"), CRIA_BY_SEGMENT));
    return cria_centred_norm(b, x, "token_embd_norm");
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = embed(b);
    while (cria_next_layer(b, x)) {
        x = cria_centred_norm(b, cria_add(b->g, x, attention(b, x)), "attn_output_norm");
        x = cria_centred_norm(b, cria_add(b->g, x, cria_gated_mlp(b, x, CRIA_SILU)), "layer_output_norm");
    }
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, x);
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"token_embd", "embeddings.word_embeddings", NULL},
    {"token_types", "embeddings.token_type_embeddings", NULL},
    {"token_embd_norm", "emb_ln", NULL},
    {"blk.#.attn_qkv", "encoder.layers.#.attn.Wqkv", NULL},
    {"blk.#.attn_output", "encoder.layers.#.attn.out_proj", NULL},
    {"blk.#.attn_output_norm", "encoder.layers.#.norm1", NULL},
    {"blk.#.ffn_up", "encoder.layers.#.mlp.fc11", NULL},
    {"blk.#.ffn_gate", "encoder.layers.#.mlp.fc12", NULL},
    {"blk.#.ffn_down", "encoder.layers.#.mlp.fc2", NULL},
    {"blk.#.layer_output_norm", "encoder.layers.#.norm2", NULL},
    {0},
};

/* Nomic's own code spells its settings as GPT-2 does. A config may have those keys, transformers' keys, or both. */
static const char *either(const cria_importer *im, const char *usual, const char *nomics) {
    return cria_config_find(im, usual) || !cria_config_find(im, nomics) ? usual : nomics;
}

static void refuse_nomics_other_designs(cria_importer *im) {
    static const char *const switches[] = {"prenorm", "parallel_block", "use_rms_norm", "causal",
                                           "rotary_emb_interleaved"};
    for (size_t i = 0; i < CRIA_COUNT(switches); i++) cria_config_expect(im, switches[i], "false");
    cria_config_expect(im, "moe_every_n_layers", "0");
    cria_config_expect(im, "activation_function", "swiglu");
    cria_config_expect(im, "rotary_emb_fraction", "1");
    cria_config_expect(im, "rotary_emb_scale_base", "");
}

/* Dynamic scaling changes nothing within the trained context, so that is where the context ends. */
static void import_positions(cria_importer *im, size_t d_head) {
    size_t n_positions = cria_config_count(im, "max_position_embeddings");
    cria_set_count(im, "context_length",
                   cria_min(n_positions, cria_config_count_or(im, "max_trained_positions", n_positions)));
    if (!cria_str_is(cria_json_str(cria_config_find(im, "rope_type")), "dynamic")) cria_import_rope(im, d_head);
    cria_set_real(im, "rope.freq_base", cria_config_real(im, either(im, "rope_theta", "rotary_emb_base")));
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    refuse_nomics_other_designs(im);
    size_t d_model = cria_config_count(im, either(im, "hidden_size", "n_embd"));
    size_t n_heads = cria_config_count(im, either(im, "num_attention_heads", "n_head"));
    size_t d_head = cria_config_count_or(im, "head_dim", cria_max(d_model / n_heads, 1));
    cria_set_block_count(im, cria_config_count(im, either(im, "num_hidden_layers", "n_layer")));
    cria_set_count(im, "embedding_length", d_model);
    cria_set_count(im, "feed_forward_length", cria_config_count(im, either(im, "intermediate_size", "n_inner")));
    cria_set_count(im, "attention.head_count", n_heads);
    cria_set_count(im, "attention.key_length", d_head);
    cria_set_count(im, "attention.value_length", d_head);
    cria_set_real(im, "attention.layer_norm_epsilon",
                  cria_config_real(im, either(im, "layer_norm_eps", "layer_norm_epsilon")));
    cria_set_flag(im, "attention.causal", false);
    import_positions(im, d_head);
    cria_metadata_set_u32(&im->out->metadata, "tokenizer.ggml.token_type_count",
                          (uint32_t)cria_config_count(im, "type_vocab_size"));
    cria_import_alias(im, "nomic_bert.", "");
    cria_import_weights(im, NAMES);
    cria_import_ignore(im, "cls."); /* The head that it was pretrained with. */
}

static const cria_default DEFAULTS[] = {{"max_position_embeddings", 2048},
                                        {"layer_norm_eps", 1e-12},
                                        {"rope_theta", 1000},
                                        {"type_vocab_size", 2},
                                        {"attention.causal", false},
                                        {0}};

const cria_architecture cria_nomic_bert[] = {{"nomic-bert", "nomic_bert", DEFAULTS, import, build}, {0}};
