/* ModernBERT (Warner et al. 2024): an encoder built as decoders are, with a rope, GeGLU, and norms before its
 * sublayers. Two layers in three see only a window on either side. */
#include "model/import/importer.h"
#include "model/pooled.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_activation read_activation(cria_builder *b, const char *key) {
    cria_str name = cria_word_or(b, key, "gelu");
    if (cria_str_is(name, "silu")) return CRIA_SILU;
    if (cria_str_is(name, "gelu_pytorch_tanh")) return CRIA_GELU_TANH;
    if (!cria_str_is(name, "gelu"))
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "unknown %s \"%.*s\"", key, CRIA_STR_ARG(name));
    return CRIA_GELU_ERF;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static cria_value classify(cria_builder *b, cria_value x) {
    cria_activation activation = read_activation(b, "classifier.activation");
    x = cria_activate(b->g, cria_dense(b, x, "cls"), activation);
    return cria_dense(b, cria_centred_norm(b, x, "cls.norm"), "cls.output");
}

/* llama.cpp takes the mean where a file does not say. */
static void ranking_head(cria_builder *b, cria_value hidden) {
    size_t pooling = cria_count_or(b, "classifier.pooling_type", CRIA_POOLING_MEAN);
    if (pooling == CRIA_POOLING_FIRST)
        cria_graph_declare(b->g, CRIA_OUTPUT_SCORES, classify(b, hidden));
    else if (pooling == CRIA_POOLING_MEAN)
        cria_declare_after_pooling(b, CRIA_OUTPUT_SCORES, hidden, classify);
    else
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "unknown classifier.pooling_type %zu", pooling);
}

static void build(cria_builder *b) {
    cria_activation activation = read_activation(b, "hidden_activation");
    cria_value x = cria_centred_norm(b, cria_look_up(b, "token_embd"), "token_embd_norm");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, b->layer > 0 ? cria_centred_norm(b, x, "attn_norm") : x));
        x = cria_add(b->g, x, cria_fused_gated_mlp(b, cria_centred_norm(b, x, "ffn_norm"), activation));
    }
    x = cria_centred_norm(b, x, "output_norm");
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, x);
    if (cria_has_weight(b, "cls.output", ".weight")) ranking_head(b, x);
    /* llama.cpp's converter keeps these of the head that it was pretrained with. */
    cria_optional_weight(b, "cls", ".weight");
    cria_optional_weight(b, "cls.norm", ".weight");
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"token_embd", "embeddings.tok_embeddings", NULL},
    {"token_embd_norm", "embeddings.norm", NULL},
    {"blk.#.attn_norm", "layers.#.attn_norm", NULL},
    {"blk.#.attn_qkv", "layers.#.attn.Wqkv", NULL},
    {"blk.#.attn_output", "layers.#.attn.Wo", NULL},
    {"blk.#.ffn_norm", "layers.#.mlp_norm", NULL},
    {"blk.#.ffn_up", "layers.#.mlp.Wi", NULL},
    {"blk.#.ffn_down", "layers.#.mlp.Wo", NULL},
    {"output_norm", "final_norm", NULL},
    {0},
};

static const cria_weight_name CLASSIFIER_NAMES[] = {
    {"cls", "head.dense", NULL}, {"cls.norm", "head.norm", NULL}, {"cls.output", "classifier", NULL}, {0}};

static void import_activation(cria_importer *im, const char *given_key, const char *key) {
    cria_config_expect(im, given_key, "gelu|gelu_pytorch_tanh|silu");
    const char *name = json_string_value(cria_config_find(im, given_key));
    cria_set_word(im, key, name ? name : "gelu");
}

static void import_classifier(cria_importer *im) {
    cria_config_expect(im, "classifier_pooling", "cls|mean");
    bool takes_mean = cria_str_is(cria_json_str(cria_config_find(im, "classifier_pooling")), "mean");
    cria_set_count(im, "pooling_type", CRIA_POOLING_RANK);
    cria_set_count(im, "classifier.pooling_type", takes_mean ? CRIA_POOLING_MEAN : CRIA_POOLING_FIRST);
    import_activation(im, "classifier_activation", "classifier.activation");
    cria_import_weights(im, CLASSIFIER_NAMES);
    cria_import_labels(im);
}

static double rope_base(cria_importer *im, const char *layer_type, const char *older_key, double fallback) {
    im->rope = json_object_get(json_object_get(im->config, "rope_parameters"), layer_type);
    cria_config_expect(im, "rope_type", "default");
    return cria_config_real_or(im, json_object_get(im->rope, "rope_theta") ? "rope_theta" : older_key, fallback);
}

static void import_attention(cria_importer *im) {
    cria_set_count(im, "attention.head_count", cria_config_count(im, "num_attention_heads"));
    cria_set_flag(im, "attention.causal", false);
    cria_set_count(im, "attention.sliding_window", cria_config_count(im, "local_attention"));
    if (!cria_import_sliding_layers(im))
        cria_set_count(im, "attention.sliding_window_pattern", cria_config_count(im, "global_attn_every_n_layers"));
    cria_config_expect(im, "rope_scaling", "");
    double base = rope_base(im, "full_attention", "global_rope_theta", 160000);
    cria_set_real(im, "rope.freq_base", base);
    cria_set_real(im, "rope.freq_base_swa", rope_base(im, "sliding_attention", "local_rope_theta", base));
}

static void import(cria_importer *im) {
    cria_set_block_count(im, cria_config_count(im, "num_hidden_layers"));
    cria_set_count(im, "context_length", cria_config_count(im, "max_position_embeddings"));
    cria_set_count(im, "embedding_length", cria_config_count(im, "hidden_size"));
    cria_set_count(im, "feed_forward_length", cria_config_count(im, "intermediate_size"));
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "norm_eps"));
    import_activation(im, "hidden_activation", "hidden_activation");
    import_attention(im);
    cria_import_weights(im, NAMES);
    if (cria_stored_weight(im, "classifier.weight")) import_classifier(im);
    cria_import_ignore(im, "head.");
    cria_import_ignore(im, "decoder.");
}

static const cria_default DEFAULTS[] = {{"max_position_embeddings", 8192},
                                        {"norm_eps", 1e-5},
                                        {"local_attention", 128},
                                        {"global_attn_every_n_layers", 3},
                                        {"local_rope_theta", 1e4},
                                        {"attention.causal", false},
                                        {"attention.sliding_window", 0},
                                        {"attention.sliding_window_pattern", 3},
                                        {"attention.global_layer_first", true},
                                        {0}};

const cria_architecture cria_modern_bert[] = {{"modern-bert", "modernbert", DEFAULTS, import, build}, {0}};
