/* GLM-5.3-Flash. Three layers in four are Kimi delta attention; the others are latent attention, without a rope, over
 * the blocks of tokens that an indexer picks. The residual stream is several streams, side by side, which each block
 * mixes by a nearly doubly stochastic matrix (Xie et al. 2025, manifold-constrained hyper-connections). */
#include "model/delta.h"
#include "model/experts.h"
#include "model/latent.h"
#include "model/mtp.h"

#include <float.h>

/* ---- Attention ---- */

/* Each channel of a block's key is a weighted mean over its tokens, by a softmax of their gates and places. */
static cria_value pool_keys(cria_builder *b, cria_value keys, cria_value gates, size_t block_len) {
    const float most = 60; /* Far past any trained gate, and low enough that no sum overflows or vanishes. */
    cria_graph *g = b->g;
    gates = cria_recent_rows(g, gates, block_len);
    gates = cria_add(g, gates, cria_constant(g, cria_weight(b, "indexer_compressor_ape", ".weight")));
    cria_value weights = cria_activate(g, cria_clamp(g, gates, -most, most), CRIA_EXP);
    cria_value sums = cria_add_parts(g, cria_mul(g, weights, cria_recent_rows(g, keys, block_len)), block_len);
    return cria_gated(b, cria_add_parts(g, weights, block_len), sums, CRIA_RECIPROCAL);
}

static cria_value select_blocks(cria_builder *b, cria_value x, cria_value query_latent) {
    size_t n_heads = cria_count(b, "attention.indexer.head_count"), d = cria_count(b, "attention.indexer.key_length");
    cria_selection_options options = {.scoring = CRIA_SUM_OF_HEADS,
                                      .block_len = cria_count(b, "attention.indexer.kpool")};
    options.n_blocks = cria_count(b, "attention.indexer.top_k") / options.block_len;
    if (!cria_flag_or(b, "attention.indexer.kpool_select_tail", true))
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "attention.indexer.kpool_select_tail must be true");

    options.head_weights = cria_project(b, x, "indexer.proj", n_heads, 1);
    cria_value gates = cria_project(b, x, "indexer_compressor_gate", 1, d);
    cria_value keys = cria_centred_norm(b, cria_project(b, x, "indexer.attn_k", 1, d), "indexer.k_norm");
    cria_value queries = cria_project(b, query_latent, "indexer.attn_q_b", n_heads, d);
    return cria_select_blocks(b->g, queries, pool_keys(b, keys, gates, options.block_len), options);
}

static cria_value mixer(cria_builder *b, cria_value x) {
    x = cria_norm(b, x, "attn_norm");
    if (cria_is_delta_layer(b)) return cria_kimi_delta_attention(b, x, -1);
    if (b->layer < b->n_layers && !cria_flag_or(b, "attention.indexer.types", true))
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "attention.indexer.types must give each layer its own indexer");
    cria_latent latent = cria_project_latent(b, x, cria_real(b, "attention.layer_norm_rms_epsilon"));
    latent.heads.options.selection = select_blocks(b, x, latent.query_latent);
    return cria_dense(b, cria_attend_latent(b, latent, NULL), "attn_output");
}

/* ---- The layers ---- */

static cria_value clamped_swiglu(cria_builder *b, cria_value gate, cria_value up) {
    float limit = cria_real_or(b, "swiglu_clamp_exp", 0);
    if (limit == 0) return cria_silu_gate(b, gate, up);
    gate = cria_clamp(b->g, gate, -FLT_MAX, limit);
    return cria_silu_gate(b, gate, cria_clamp(b->g, up, -limit, limit));
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    return cria_feed_forward(b, cria_norm(b, x, "ffn_norm"), cria_read_router(b), clamped_swiglu);
}

/* For each stream, how much the block reads of it and adds to it, and for each pair, how they mix. */
enum { READS, WRITES, MIXES, N_KINDS };

static void project_streams(cria_builder *b, cria_value x, const char *part, cria_value logits[N_KINDS]) {
    size_t n = b->n_streams;
    const cria_tensor *scales = cria_weight(b, cria_name_of("%s_scale", part).text, ".weight");
    const cria_tensor *base = cria_weight(b, cria_name_of("%s_base", part).text, ".weight");
    float scale[N_KINDS] = {0};
    cria_keep_vector(b, scales);
    if (scales && scales->shape[0] == N_KINDS)
        cria_read_vector(b, scales, scale);
    else
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s_scale must have %d numbers", part, N_KINDS);

    x = cria_project(b, cria_norm_heads(b, x, 0, NULL), cria_name_of("%s_fn", part).text, MIXES + n, n);
    for (size_t kind = 0; kind < N_KINDS; kind++) {
        cria_value all = cria_add(b->g, cria_scale(b, x, scale[kind]), cria_constant(b->g, base));
        logits[kind] = cria_part(b, all, kind * n, kind == MIXES ? n * n : n);
    }
}

static cria_value through_streams(cria_builder *b, cria_value x, const char *part,
                                  cria_value (*block)(cria_builder *, cria_value)) {
    cria_graph *g = b->g;
    float epsilon = cria_real(b, "hyper_connection.epsilon");
    cria_value logits[N_KINDS];
    project_streams(b, x, part, logits);
    cria_value reads = cria_affine(g, cria_activate(g, logits[READS], CRIA_SIGMOID), 1, epsilon);
    cria_value writes = cria_scale(b, cria_activate(g, logits[WRITES], CRIA_SIGMOID), 2);
    cria_value mixes = cria_affine(g, cria_softmax_groups(g, logits[MIXES], b->n_streams), 1, epsilon);
    mixes = cria_sinkhorn(g, mixes, cria_count(b, "hyper_connection.sinkhorn_iterations"), epsilon);

    cria_value added = cria_weighted_sums(g, block(b, cria_weighted_sum(g, x, reads)), writes, 1);
    return cria_add(g, added, cria_weighted_sums(g, x, mixes, b->n_streams));
}

static void build(cria_builder *b) {
    cria_value x = cria_repeat(b->g, cria_look_up(b, "token_embd"), 0, b->n_streams);
    while (cria_next_layer(b, x))
        x = through_streams(b, through_streams(b, x, "hc_attn", mixer), "hc_ffn", feed_forward);
    x = cria_scale(b, cria_add_parts(b->g, x, b->n_streams), 1 / (float)b->n_streams);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* The head for multi-token prediction has one stream. */
static cria_value draft_layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, mixer(b, x));
    return cria_add(b->g, x, feed_forward(b, x));
}

static const cria_mtp MTP = {.layer = draft_layer};

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.hc_attn_fn.weight", "layers.#.hc_attn_fn", NULL},
    {"blk.#.hc_attn_base.weight", "layers.#.hc_attn_base", NULL},
    {"blk.#.hc_attn_scale.weight", "layers.#.hc_attn_scale", NULL},
    {"blk.#.hc_ffn_fn.weight", "layers.#.hc_ffn_fn", NULL},
    {"blk.#.hc_ffn_base.weight", "layers.#.hc_ffn_base", NULL},
    {"blk.#.hc_ffn_scale.weight", "layers.#.hc_ffn_scale", NULL},
    {"blk.#.indexer.attn_q_b", "layers.#.self_attn.indexer.wq_b", NULL},
    {"blk.#.indexer.attn_k", "layers.#.self_attn.indexer.wk", NULL},
    {"blk.#.indexer.k_norm", "layers.#.self_attn.indexer.k_norm", NULL},
    {"blk.#.indexer.proj", "layers.#.self_attn.indexer.weights_proj", NULL},
    {"blk.#.indexer_compressor_gate.weight", "layers.#.self_attn.indexer.index_kpool_compress_gate", NULL},
    {"blk.#.indexer_compressor_ape.weight", "layers.#.self_attn.indexer.index_kpool_compress_ape", NULL},
    {0},
};

static void import_indexer(cria_importer *im) {
    cria_config_expect(im, "index_kpool_always_select_tail", "true");
    cria_config_expect(im, "index_topk_freq", "1");
    cria_config_expect(im, "index_topk_pattern", "");
    for (size_t block = 0; block < im->n_blocks; block++)
        if (cria_config_lists_layer(im, "indexer_types", block, "shared"))
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: indexer_types must be \"full\" for each layer");
    cria_set_count(im, "attention.indexer.head_count", cria_config_count_or(im, "index_n_heads", 32));
    cria_set_count(im, "attention.indexer.key_length", cria_config_count_or(im, "index_head_dim", 128));
    cria_set_count(im, "attention.indexer.top_k", cria_config_count_or(im, "index_topk", 2048));
    cria_set_count(im, "attention.indexer.kpool", cria_config_count_or(im, "index_kpool", 16));
    cria_set_real(im, "attention.layer_norm_epsilon", 1e-6);
}

static const cria_config_alias ALIASES[] = {{"linear_lower_bound", "linear_attn_config.gate_lower_bound"}, {0}};

static void import(cria_importer *im) {
    im->aliases = ALIASES;
    cria_config_expect(im, "hidden_act", "silu");
    cria_config_expect(im, "linear_attn_config.safe_gate", "true");
    cria_import_decoder_sizes(im);
    import_indexer(im);
    cria_import_mtp(im, NULL);
    cria_import_sigmoid_routing(im);
    cria_import_decay_bound(im, "linear_lower_bound");
    cria_set_count(im, "expert_shared_count", cria_config_count_or(im, "n_shared_experts", 1));
    cria_set_real(im, "swiglu_clamp_exp", cria_config_real_or(im, "swiglu_limit", 10));
    cria_set_count(im, "hyper_connection.count", cria_config_count_or(im, "hc_mult", 4));
    cria_set_count(im, "hyper_connection.sinkhorn_iterations", cria_config_count_or(im, "hc_sinkhorn_iters", 20));
    cria_set_real(im, "hyper_connection.epsilon", cria_config_real_or(im, "hc_eps", 1e-6));

    cria_import_kimi_delta_attention(im);
    cria_import_latent_settings(im);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_latent_names);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

static const cria_default DEFAULTS[] = {{"rms_norm_eps", 1e-5},
                                        {"routed_scaling_factor", 2.5},
                                        {"attention.layer_norm_epsilon", 1e-6},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {"expert_weights_norm", 0},
                                        {"expert_weights_scale", 1},
                                        {"nextn_predict_layers", 0},
                                        {0}};

const cria_architecture cria_glm5_next[] = {
    {"glm5-next", "glm5_next_text", DEFAULTS, import, build, &MTP},
    {"glm5-next", "glm5_next", DEFAULTS, import, build, &MTP},
    {0},
};
