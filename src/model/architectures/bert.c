/* BERT (Devlin et al. 2018), DistilBERT, RoBERTa and XLM-RoBERTa: encoders that embed texts or rank pairs of them.
 * Every token sees the whole input, and norms follow the residual sums. */
#include "model/blocks.h"
#include "model/import/derive.h"

#include <math.h>

/* ---- Equations ---- */

static cria_value embed(cria_builder *b) {
    cria_graph *g = b->g;
    cria_value x = cria_look_up(b, "token_embd");
    /* RoBERTa has one vector for both texts of a pair, and DistilBERT has none. */
    const cria_tensor *segments = cria_optional_weight(b, "token_types", ".weight");
    if (segments)
        x = cria_add(g, x,
                     segments->shape[1] > 1 ? cria_embed(g, segments, CRIA_BY_SEGMENT) : cria_constant(g, segments));
    x = cria_add(g, x, cria_embed(g, cria_weight(b, "position_embd", ".weight"), CRIA_BY_POSITION));
    return cria_centred_norm(b, x, "token_embd_norm");
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    return cria_dense(b, cria_attend(b, cria_project_qkv(b, x, heads), heads), "attn_output");
}

/* llama.cpp's converter drops BERT's pooler, and does not say that DistilBERT, which alone has no segments, uses ReLU.
 */
static cria_value classify(cria_builder *b, cria_value x) {
    if (!cria_has_weight(b, "cls", ".weight") || !cria_has_weight(b, "cls.output", ".weight"))
        return cria_graph_fail(b->g, CRIA_ERR_CORRUPT,
                               "this reranker lacks its pooler, so its scores would be wrong (llama.cpp's converter "
                               "drops it); use the original model's folder, or convert that with cria");
    x = cria_dense(b, x, "cls");
    bool has_relu = cria_flag_or(b, "classifier.relu", !cria_has_weight(b, "token_types", ".weight"));
    x = has_relu ? cria_clamp(b->g, x, 0, INFINITY) : cria_activate(b->g, x, CRIA_TANH);
    return cria_dense(b, x, "cls.output");
}

static void build(cria_builder *b) {
    cria_value x = embed(b);
    while (cria_next_layer(b, x)) {
        x = cria_centred_norm(b, cria_add(b->g, x, attention(b, x)), "attn_output_norm");
        x = cria_centred_norm(b, cria_add(b->g, x, cria_mlp(b, x, CRIA_GELU_ERF)), "layer_output_norm");
    }
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, x);
    if (cria_has_weight(b, "cls", ".weight") || cria_has_weight(b, "cls.output", ".weight"))
        cria_graph_declare(b->g, CRIA_OUTPUT_SCORES, classify(b, x));
}

/* ---- From Hugging Face ---- */

/* RoBERTa's first position follows the id of its padding token. */
static size_t first_position(cria_importer *im) {
    return strstr(im->architecture->model_type, "roberta") ? cria_config_count_or(im, "pad_token_id", 0) + 1 : 0;
}

static const cria_tensor *from_first_position(cria_importer *im, const cria_tensor *table) {
    return cria_every(im, table, CRIA_ACROSS_ROWS, first_position(im), 1);
}

static const cria_weight_name NAMES[] = {
    {"token_embd", "embeddings.word_embeddings", NULL},
    {"token_types", "embeddings.token_type_embeddings", NULL},
    {"position_embd", "embeddings.position_embeddings", from_first_position},
    {"token_embd_norm", "embeddings.LayerNorm", NULL},
    {"blk.#.attn_q", "encoder.layer.#.attention.self.query", NULL},
    {"blk.#.attn_k", "encoder.layer.#.attention.self.key", NULL},
    {"blk.#.attn_v", "encoder.layer.#.attention.self.value", NULL},
    {"blk.#.attn_output", "encoder.layer.#.attention.output.dense", NULL},
    {"blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm", NULL},
    {"blk.#.ffn_up", "encoder.layer.#.intermediate.dense", NULL},
    {"blk.#.ffn_down", "encoder.layer.#.output.dense", NULL},
    {"blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm", NULL},
    /* DistilBERT's. */
    {"blk.#.attn_q", "layer.#.attention.q_lin", NULL},
    {"blk.#.attn_k", "layer.#.attention.k_lin", NULL},
    {"blk.#.attn_v", "layer.#.attention.v_lin", NULL},
    {"blk.#.attn_output", "layer.#.attention.out_lin", NULL},
    {"blk.#.attn_output_norm", "layer.#.sa_layer_norm", NULL},
    {"blk.#.ffn_up", "layer.#.ffn.lin1", NULL},
    {"blk.#.ffn_down", "layer.#.ffn.lin2", NULL},
    {"blk.#.layer_output_norm", "layer.#.output_layer_norm", NULL},
    {0},
};

static const cria_weight_name CLASSIFIER_NAMES[] = {
    {"cls", "pooler.dense", NULL},     {"cls.output", "classifier", NULL},          /* BERT's. */
    {"cls", "classifier.dense", NULL}, {"cls.output", "classifier.out_proj", NULL}, /* RoBERTa's. */
    {"cls", "pre_classifier", NULL},   {0},                                         /* DistilBERT's. */
};

static void import_weights(cria_importer *im) {
    static const char *const for_training[] = {"pooler.", "cls.", "lm_head.", "vocab_", "position_ids"};
    cria_import_weights(im, NAMES);
    if (cria_stored_weight(im, "classifier.out_proj.weight")) cria_import_ignore(im, "pooler.");
    if (cria_stored_weight(im, "classifier.weight") || cria_stored_weight(im, "classifier.out_proj.weight")) {
        cria_import_weights(im, CLASSIFIER_NAMES);
        cria_import_labels(im);
        cria_set_count(im, "pooling_type", CRIA_POOLING_RANK);
    }
    for (size_t i = 0; i < CRIA_COUNT(for_training); i++) cria_import_ignore(im, for_training[i]);
}

/* DistilBERT has its own keys for these. */
typedef struct {
    const char *n_layers, *d_model, *d_feed_forward, *n_heads, *activation;
} size_keys;

static void import_encoder(cria_importer *im, size_keys keys) {
    cria_config_expect(im, keys.activation, "gelu");
    cria_config_expect(im, "position_embedding_type", "absolute");
    cria_config_expect(im, "is_decoder", "false");
    cria_set_block_count(im, cria_config_count(im, keys.n_layers));
    cria_set_count(im, "context_length", cria_config_count(im, "max_position_embeddings") - first_position(im));
    cria_set_count(im, "embedding_length", cria_config_count(im, keys.d_model));
    cria_set_count(im, "feed_forward_length", cria_config_count(im, keys.d_feed_forward));
    cria_set_count(im, "attention.head_count", cria_config_count(im, keys.n_heads));
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "layer_norm_eps"));
    cria_set_flag(im, "attention.causal", false);
    cria_metadata_set_u32(&im->out->metadata, "tokenizer.ggml.token_type_count",
                          (uint32_t)cria_config_count(im, "type_vocab_size"));
    import_weights(im);
}

static void import_bert(cria_importer *im) {
    import_encoder(
        im, (size_keys){"num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "hidden_act"});
}

static void import_distilbert(cria_importer *im) {
    import_encoder(im, (size_keys){"n_layers", "dim", "hidden_dim", "n_heads", "activation"});
    cria_set_flag(im, "classifier.relu", true);
}

static const cria_default DEFAULTS[] = {
    {"layer_norm_eps", 1e-12}, {"type_vocab_size", 2}, {"pad_token_id", 1}, {"attention.causal", false}, {0}};

const cria_architecture cria_bert[] = {
    {"bert", "bert", DEFAULTS, import_bert, build},
    {"bert", "roberta", DEFAULTS, import_bert, build},
    {"bert", "xlm-roberta", DEFAULTS, import_bert, build},
    {"bert", "distilbert", DEFAULTS, import_distilbert, build},
    {0},
};
