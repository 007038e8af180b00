/* DFlash (Chen et al. 2026): a few layers that fill in a whole block of masks in one pass. The context never runs
 * through them: each layer makes its keys and values from the target's features. DSpark adds heads (dspark.c). */
#include "model/drafters/kit.h"

#include <math.h>

/* ---- Equations ---- */

/* One tap for each of its own layers, spaced evenly. */
static cria_value import_features(cria_draft_builder *d) {
    int64_t usual[CRIA_MAX_TAPS];
    size_t n_usual = d->own.n_layers;
    double n_layers = (double)d->target.n_layers;
    for (size_t i = 0; i < cria_min(n_usual, CRIA_MAX_TAPS); i++)
        usual[i] =
            1 + lrint(n_usual == 1 ? floor(n_layers / 2) : 1 + (double)i * (n_layers - 4) / (double)(n_usual - 1));
    return cria_draft_import_taps(d, usual, n_usual);
}

static cria_value attention(cria_builder *b, cria_value block, cria_value context) {
    cria_heads heads = cria_read_heads(b);
    heads.options.ignores_spans = cria_flag_or(b, "attention.causal_in_block", heads.window > 0);
    cria_value both = cria_merge_rows(b->g, block, context);
    cria_qkv p;
    p.q = cria_project(b, block, "attn_q", heads.n_query, heads.width);
    p.k = cria_project(b, both, "attn_k", heads.n_kv, heads.width);
    p.v = cria_project(b, both, "attn_v", heads.n_kv, heads.width);
    return cria_dense(b, cria_attend(b, cria_draft_place_qk(b, p, heads), heads), "attn_output");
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

static void build(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    bool is_dspark = cria_has_weight(b, "markov_w1", ".weight");
    read_block(d, is_dspark);
    cria_value context = cria_norm(b, cria_dense(b, import_features(d), "fc"), "enc.output_norm");
    cria_value x = cria_draft_embed(d);
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm"), context));
        x = cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU));
    }
    cria_value hidden = cria_norm(b, x, "output_norm"), logits = cria_draft_logits(d, hidden);
    if (is_dspark)
        cria_build_dspark_heads(d, hidden, logits);
    else
        cria_draft_declare_logits(d, logits);
}

/* ---- From Hugging Face, in the dialects of z-lab, DeepSpec and speculators ---- */

static const cria_weight_name NAMES[] = {
    {"enc.output_norm", "hidden_norm", NULL},
    {"markov_w1", "markov_head.markov_w1", NULL},
    {"markov_w2", "markov_head.markov_w2", NULL},
    {"conf_proj", "confidence_head.proj", NULL},
    {0},
};

/* Unless the file says otherwise, a block is causal in its sliding layers only. */
static void import_attention(cria_importer *im) {
    cria_config_expect(im, "use_swa", "false");
    cria_config_expect(im, "attention_sink_bias", "false");
    cria_config_expect(im, "attention_value_scale", "1");
    cria_import_qwen_window(im);
    if (cria_config_flag_or(im, "sliding_window_non_causal", false))
        cria_set_flag(im, "attention.causal_in_block", false);
    const char *key = cria_config_find(im, "causal") ? "causal" : "is_causal";
    if (cria_config_find(im, key)) cria_set_flag(im, "attention.causal_in_block", cria_config_flag_or(im, key, false));
    cria_set_flag(im, "attention.causal", true);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "markov_head_type", "vanilla");
    cria_import_decoder_settings(im);
    import_attention(im);
    bool is_speculators = cria_import_taps(im, "aux_hidden_state_layer_ids", 0);
    bool is_deepspec = !is_speculators && !cria_config_find(im, "dflash_config");
    if (!is_speculators) cria_import_taps(im, "target_layer_ids", 1);
    cria_set_count(im, "block_size", cria_config_count(im, "block_size"));
    cria_set_flag(im, "sample_from_anchor", cria_config_flag_or(im, "sample_from_anchor", is_deepspec));
    if (cria_config_find(im, "mask_token_id"))
        cria_metadata_set_u32(&im->out->metadata, "tokenizer.ggml.mask_token_id",
                              (uint32_t)cria_config_count_or(im, "mask_token_id", 0));
    if (!cria_config_flag_or(im, "has_embed_tokens", true)) cria_import_ignore(im, "embed_tokens");
    cria_import_weights(im, NAMES);
    cria_import_drafter(im);
}

static const cria_default DEFAULTS[] = {{"block_size", 16},
                                        {"max_position_embeddings", 32768},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 1e4},
                                        {"partial_rotary_factor", 1},
                                        {"attention.sliding_window", 0},
                                        {0}};

const cria_drafter_kind cria_dflash = {
    {"dflash", .defaults = DEFAULTS, .import = import},
    {"DFlashDraftModel", "DFlashSpeculator", "Qwen3DSparkModel", "DSparkDraftModel", "DSparkSpeculator"},
    build,
};
