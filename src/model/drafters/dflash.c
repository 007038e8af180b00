/* DFlash (Chen et al. 2026): a few layers that fill in a whole block of masks in one pass. The context never runs
 * through them: each layer makes its keys and values from the target's features. The layers are Qwen3's, or
 * Gemma 4's where a file has their further norms. */
#include "model/drafters/dflash.h"

#include <math.h>

/* One tap for each of its own layers, spaced evenly. */
static cria_value import_features(cria_draft_builder *d) {
    int64_t usual[CRIA_MAX_TAPS];
    size_t n_usual = d->own.n_layers;
    double n_layers = (double)cria_depth(&d->target);
    for (size_t i = 0; i < cria_min(n_usual, CRIA_MAX_TAPS); i++)
        usual[i] =
            1 + lrint(n_usual == 1 ? floor(n_layers / 2) : 1 + (double)i * (n_layers - 4) / (double)(n_usual - 1));
    return cria_draft_import_taps(d, usual, n_usual);
}

/* llama.cpp's files say only when no layer is causal. */
static bool is_causal_in_block(cria_builder *b, cria_heads heads) {
    return cria_flag_or(b, "attention.causal_in_block", heads.window > 0 && cria_flag_or(b, "attention.causal", true));
}

static bool is_gemmas(const cria_builder *b) {
    return cria_has_weight(b, "post_attention_norm", ".weight");
}

static cria_value attention(cria_builder *b, cria_value block, cria_value context) {
    cria_heads heads = cria_read_heads(b);
    heads.options.ignores_spans = is_causal_in_block(b, heads);
    heads.options.scale = cria_real_or(b, "attention.scale", heads.options.scale);
    cria_value both = cria_merge_rows(b->g, block, context);
    bool has_own_values = !is_gemmas(b) || cria_has_weight(b, "attn_v", ".weight");
    cria_qkv p;
    p.q = cria_project(b, block, "attn_q", heads.n_query, heads.width);
    p.k = cria_project(b, both, "attn_k", heads.n_kv, heads.width);
    p.v = has_own_values ? cria_project(b, both, "attn_v", heads.n_kv, heads.width) : p.k;
    if (is_gemmas(b)) p.v = cria_norm_heads(b, p.v, heads.width, NULL);
    return cria_dense(b, cria_attend(b, cria_draft_place_qk(b, p, heads), heads), "attn_output");
}

static cria_activation read_activation(cria_builder *b) {
    cria_str name = cria_word_or(b, "hidden_activation", "silu");
    if (cria_str_is(name, "gelu") || cria_str_is(name, "gelu_pytorch_tanh")) return CRIA_GELU_TANH;
    if (!cria_str_is(name, "silu"))
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "unknown hidden_activation \"%.*s\"", CRIA_STR_ARG(name));
    return CRIA_SILU;
}

static cria_value layer(cria_builder *b, cria_value x, cria_value context) {
    cria_value h = cria_norm(b, x, "attn_norm"), kernels = cria_dflash2_kernels(b, h, "attn");
    h = attention(b, cria_dflash2_convolve(b, h, kernels, CRIA_BEFORE_SUBLAYER), context);
    h = cria_dflash2_convolve(b, h, kernels, CRIA_AFTER_SUBLAYER);
    x = cria_add(b->g, x, is_gemmas(b) ? cria_norm(b, h, "post_attention_norm") : h);

    h = cria_norm(b, x, "ffn_norm");
    kernels = cria_dflash2_kernels(b, h, "ffn");
    h = cria_gated_mlp(b, cria_dflash2_convolve(b, h, kernels, CRIA_BEFORE_SUBLAYER), read_activation(b));
    h = cria_dflash2_convolve(b, h, kernels, CRIA_AFTER_SUBLAYER);
    if (!is_gemmas(b)) return cria_add(b->g, x, h);
    return cria_scale_by(b, cria_add(b->g, x, cria_norm(b, h, "post_ffw_norm")), "layer_output_scale", ".weight");
}

/* A file may say how to scale the two ends, and DFlash2's always do. Others get what the target does there. */

static cria_value embed(cria_draft_builder *d, bool is_dflash2) {
    cria_builder *b = &d->own;
    float scale = cria_real_or(b, "embedding_scale", 0);
    if (scale == 0 && !is_dflash2) return cria_draft_embed(d);
    cria_value x =
        cria_has_weight(b, "token_embd", ".weight") ? cria_look_up(b, "token_embd") : cria_draft_embed_unscaled(d);
    return scale > 0 ? cria_scale(b, x, scale) : x;
}

static cria_value logits_of(cria_draft_builder *d, cria_value hidden, bool is_dflash2) {
    cria_builder *b = &d->own;
    float scale = cria_real_or(b, "logit_scale", 0), cap = cria_real_or(b, "final_logit_softcapping", 0);
    if (scale == 0 && cap == 0 && !is_dflash2) return cria_draft_logits(d, hidden);
    cria_value logits = cria_draft_logits_unscaled(d, hidden);
    return cria_soft_cap(b, scale > 0 ? cria_scale(b, logits, scale) : logits, cap);
}

static void read_block(cria_draft_builder *d, bool is_dspark) {
    cria_builder *b = &d->own;
    cria_draft_graphs *out = d->out;
    *out = (cria_draft_graphs){.type = is_dspark ? "draft-dspark" : "draft-dflash",
                               .method = CRIA_DRAFT_BY_BLOCK,
                               .block_len = cria_count(b, "block_size"),
                               .mask_token = CRIA_NO_TOKEN,
                               .guesses_ahead = cria_flag_or(b, "sample_from_anchor", is_dspark)};
    cria_metadata_u32(&b->checkpoint->metadata, "tokenizer.ggml.mask_token_id", &out->mask_token, NULL);
    if (out->mask_token >= b->n_vocab)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "mask_token_id must be one of its %zu tokens", b->n_vocab);
    if (out->block_len == 1 && !out->guesses_ahead)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "block_size is 1, which leaves no room for a guess");
}

void cria_build_dflash(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    bool is_dspark = cria_has_weight(b, "markov_w1", ".weight");
    bool is_dflash2 = cria_has_weight(b, "selector_hidden", ".weight");
    read_block(d, is_dspark);
    cria_value context = cria_norm(b, cria_dense(b, import_features(d), "fc"), "enc.output_norm");
    cria_value x = embed(d, is_dflash2);
    while (cria_next_layer(b, x)) x = layer(b, x, context);
    cria_value hidden = cria_norm(b, x, "output_norm"), logits = logits_of(d, hidden, is_dflash2);
    if (is_dspark)
        cria_build_dspark_heads(d, hidden, logits);
    else if (is_dflash2)
        cria_build_dflash2_selector(d, hidden, logits);
    else
        cria_draft_declare_logits(d, logits);
}
