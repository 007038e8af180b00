/* Qwen3 (Yang et al. 2025), dense or with experts, and the embedder and reranker made from it. It normalises each
 * query and key head before the rope. Qwen3-VL adds a rope over an image's lines and columns, and deepstack. */
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    rotary.axes = cria_read_rope_axes(b, true);
    cria_qkv p = cria_project_qkv(b, x, heads);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

/* The probabilities of "yes" and "no", or a single score as it is. */
static void ranking_head(cria_builder *b, cria_value hidden) {
    cria_value scores = cria_dense(b, hidden, "cls.output");
    if (cria_width(b->g, scores) > 1) scores = cria_softmax(b->g, scores);
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, hidden);
    cria_graph_declare(b->g, CRIA_OUTPUT_SCORES, scores);
    cria_optional_weight(b, "output", ".weight"); /* Some files keep it. */
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_look_up(b, "token_embd"));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
        x = cria_add_deepstack(b, x);
    }
    x = cria_norm(b, x, "output_norm");
    if (cria_has_weight(b, "cls.output", ".weight"))
        ranking_head(b, x);
    else
        cria_language_head(b, x);
}

/* ---- From Hugging Face ---- */

/* The prompt that Qwen3-Reranker was trained on. */
static const char RERANK_PROMPT[] =
    "<|im_start|>system\n"
    "Judge whether the Document meets the requirements based on the Query and the Instruct provided. "
    "Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n"
    "<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n"
    "<Query>: {query}\n"
    "<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";

static const cria_str ANSWERS[] = {CRIA_STR("yes"), CRIA_STR("no")};

static const cria_tensor *rows_of_answers(cria_importer *im, const cria_tensor *head) {
    const cria_meta_entry *tokens = cria_metadata_find(&im->out->metadata, "tokenizer.ggml.tokens");
    const cria_str *spellings = tokens->data;
    size_t *rows = cria_import_alloc(im, CRIA_COUNT(ANSWERS), sizeof *rows);
    for (size_t i = 0; rows && i < CRIA_COUNT(ANSWERS); i++) {
        while (rows[i] < tokens->len && !cria_str_equal(spellings[rows[i]], ANSWERS[i])) rows[i]++;
        if (rows[i] == tokens->len)
            cria_import_fail(im, CRIA_ERR_CORRUPT, "a reranker's vocabulary needs the token \"%s\"", ANSWERS[i].data);
    }
    return cria_gather(im, head, CRIA_ACROSS_ROWS, rows, CRIA_COUNT(ANSWERS));
}

/* Qwen3-Reranker is saved as an ordinary language model, so only its name gives it away. */
static void import_reranker(cria_importer *im) {
    static const cria_weight_name classifier[] = {{"cls.output", "score", NULL}, {0}};
    static const cria_weight_name own_head[] = {{"cls.output", "lm_head", rows_of_answers}, {0}};
    static const cria_weight_name tied_head[] = {
        {"token_embd", "embed_tokens", NULL}, {"cls.output", "embed_tokens", rows_of_answers}, {0}};

    if (cria_stored_weight(im, "score.weight")) {
        cria_import_weights(im, classifier);
        cria_import_labels(im);
    } else if (strcasestr(im->name, "qwen3-reranker")) {
        cria_import_weights(im, cria_stored_weight(im, "lm_head.weight") ? own_head : tied_head);
        cria_set_array(im, "classifier.output_labels", CRIA_META_STRING, ANSWERS, CRIA_COUNT(ANSWERS));
    } else {
        return;
    }
    cria_set_count(im, "pooling_type", CRIA_POOLING_RANK);
    cria_metadata_set_string(&im->out->metadata, "tokenizer.chat_template.rerank", cria_str_of(RERANK_PROMPT));
}

static void import_dense(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_qwen_window(im);
    import_reranker(im);
    cria_import_weights(im, cria_decoder_names);
}

static void import_mixture(cria_importer *im) {
    cria_config_expect(im, "use_sliding_window", "false");
    import_dense(im);
    cria_set_flag(im, "expert_weights_norm", cria_config_flag_or(im, "norm_topk_prob", false));
}

/* Qwen3-VL's published experts are transposed. Like transformers, this goes by their shapes. */
static const cria_tensor *with_inputs(cria_importer *im, const cria_tensor *experts, const char *width_key) {
    return experts->shape[0] == cria_config_count(im, width_key) ? experts : cria_transpose(im, experts);
}

static const cria_tensor *gates(cria_importer *im, const cria_tensor *stored) {
    return cria_first_half(im, with_inputs(im, stored, "hidden_size"));
}

static const cria_tensor *ups(cria_importer *im, const cria_tensor *stored) {
    return cria_second_half(im, with_inputs(im, stored, "hidden_size"));
}

static const cria_tensor *downs(cria_importer *im, const cria_tensor *stored) {
    return with_inputs(im, stored, "moe_intermediate_size");
}

static void import_multimodal(cria_importer *im) {
    static const cria_weight_name experts[] = {
        {"blk.#.ffn_gate_exps.weight", "layers.#.mlp.experts.gate_up_proj", gates},
        {"blk.#.ffn_up_exps.weight", "layers.#.mlp.experts.gate_up_proj", ups},
        {"blk.#.ffn_down_exps.weight", "layers.#.mlp.experts.down_proj", downs},
        {0},
    };
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_set_array(im, "rope.dimension_sections", CRIA_META_I32, (int32_t[]){24, 20, 20, 0}, 4); /* The default. */
    cria_import_rope_sections(im);
    /* How many of the first layers take in a picture's features, which llama.cpp must know beside a projector. */
    const json_t *taps = json_object_get(json_object_get(im->root, "vision_config"), "deepstack_visual_indexes");
    cria_set_count(im, "n_deepstack_layers", json_array_size(taps));
    cria_import_weights(im, experts);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DENSE[] = {{"head_dim", 128},
                                     {"rms_norm_eps", 1e-6},
                                     {"rope_theta", 1e4},
                                     {"use_sliding_window", false},
                                     {"max_window_layers", 28},
                                     {"attention.sliding_window", 0},
                                     {0}};
static const cria_default MIXTURE[] = {
    {"rms_norm_eps", 1e-6}, {"rope_theta", 1e4}, {"use_sliding_window", false}, {"expert_weights_norm", true}, {0}};
static const cria_default MULTIMODAL[] = {{"head_dim", 128}, {"rms_norm_eps", 1e-6}, {"rope_theta", 5e5}, {0}};
static const cria_default MULTIMODAL_MIXTURE[] = {{"rms_norm_eps", 1e-6}, {"rope_theta", 5e5}, {0}};

const cria_architecture cria_qwen3[] = {
    {"qwen3", "qwen3", DENSE, import_dense, build},
    {"qwen3moe", "qwen3_moe", MIXTURE, import_mixture, build},
    {"qwen3vl", "qwen3_vl_text", MULTIMODAL, import_multimodal, build},
    {"qwen3vlmoe", "qwen3_vl_moe_text", MULTIMODAL_MIXTURE, import_multimodal, build},
    {0},
};
