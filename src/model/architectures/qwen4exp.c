/* Qwen3.8-Flash-Next. It is Qwen3.5 with three changes: the residual stream is several streams, side by side, which
 * each block reads and writes through gates; attention reads only the blocks of tokens that an indexer picks; and one
 * layer looks the latest n-grams up in a vast table. */
#include "model/architectures/qwen35.h"
#include "model/delta.h"
#include "model/experts.h"
#include "model/import/join.h"
#include "model/mtp.h"
#include "model/rotary.h"

#include <math.h>

/* ---- The streams ---- */

static cria_value norm_streams(cria_builder *b, cria_value x, const char *name) {
    return cria_scale_by(b, cria_norm_heads(b, x, b->d_model, NULL), name, ".weight");
}

/* The mean of the normed streams, each number as far as its gate lets it. */
static cria_value gated_mean(cria_builder *b, cria_value normed, cria_value down, const char *part) {
    float share = 1 / (float)b->n_streams;
    cria_value low = cria_activate(b->g, cria_scale(b, down, share), CRIA_SILU);
    cria_value gates = cria_project(b, low, cria_name_of("%s_up", part).text, b->n_streams, b->d_model);
    return cria_scale(b, cria_add_parts(b->g, cria_gated(b, gates, normed, CRIA_SIGMOID), b->n_streams), share);
}

/* In place of the last norm. */
static cria_value merge_streams(cria_builder *b, cria_value x, const char *part) {
    x = norm_streams(b, x, cria_name_of("%s_norm", part).text);
    return gated_mean(b, x, cria_dense(b, x, cria_name_of("%s_down", part).text), part);
}

/* Stream i gains 2 sigmoid(inject[i] / n) times what the block makes of the streams. */
static cria_value through_streams(cria_builder *b, cria_value x, const char *part,
                                  cria_value (*block)(cria_builder *, cria_value)) {
    cria_graph *g = b->g;
    cria_value normed = norm_streams(b, x, cria_name_of("%s_norm", part).text);
    cria_pair p = cria_project_pair(b, normed, cria_name_of("%s_down_inject", part).text,
                                    cria_name_of("%s_down", part).text, cria_count(b, "hyper_connection.low_rank"),
                                    cria_name_of("%s_inject", part).text, b->n_streams);
    cria_value shares =
        cria_scale(b, cria_activate(g, cria_scale(b, p.second, 1 / (float)b->n_streams), CRIA_SIGMOID), 2);
    return cria_add(g, x, cria_weighted_sums(g, block(b, gated_mean(b, normed, p.first, part)), shares, 1));
}

/* ---- The n-grams ---- */

static uint64_t listed(cria_builder *b, const char *key, size_t index, int64_t most) {
    const cria_meta_entry *list = cria_setting(b, key);
    int64_t value = 0;
    if (!list || index >= list->len || !cria_meta_entry_integer(list, index, &value) || value < 0 || value > most)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "entry %zu of %s is missing or out of range", index, key);
    return (uint64_t)value;
}

/* For each length from 2 up, several hashes of that many tokens. Each has its own part of the table. */
static cria_value look_up_ngrams(cria_builder *b) {
    cria_graph *g = b->g;
    size_t longest = cria_count(b, "ple.ngram_size"), n_hashes = cria_count(b, "ple.heads_per_ngram"), head = 0;
    const cria_tensor *table = cria_weight(b, "per_layer_token_embd", ".weight");
    cria_value tokens = cria_recent_tokens(g, longest, (cria_token)listed(b, "ple.eos_token_id", 0, INT32_MAX));
    cria_value rows = {0};
    cria_ngram_hash hash = {.multipliers = {listed(b, "ple.layer_multipliers", 0, INT64_MAX)}};
    for (size_t len = 2; len <= longest && !cria_graph_failed(g); len++) {
        hash.multipliers[len - 1] = listed(b, "ple.layer_multipliers", len - 1, INT64_MAX);
        for (size_t i = 0; i < n_hashes && !cria_graph_failed(g); i++, head++) {
            hash.first_row = (uint32_t)listed(b, "ple.head_offsets", head, UINT32_MAX);
            hash.n_rows = (uint32_t)listed(b, "ple.head_vocab_sizes", head, UINT32_MAX);
            cria_value row = cria_embed_ngram(g, table, tokens, hash);
            rows = head ? cria_concat(g, rows, row) : row;
        }
    }
    return rows;
}

/* The n-grams give one value, and each stream takes as much of it as it agrees with its own key. */
static cria_value recall_ngrams(cria_builder *b, cria_value x, cria_value rows) {
    cria_graph *g = b->g;
    cria_value keys = cria_project(b, rows, "ple_key", b->n_streams, b->d_model);
    cria_value value = cria_project(b, rows, "ple_value", 1, b->d_model);
    keys = norm_streams(b, keys, "ple_norm_key");
    cria_value scores = cria_sum(g, cria_mul(g, keys, norm_streams(b, x, "ple_norm_query")), b->d_model);
    scores = cria_activate(g, cria_scale(b, scores, 1 / sqrtf((float)b->d_model)), CRIA_SIGNED_ROOT);
    cria_value taken = cria_weighted_sums(g, value, cria_activate(g, scores, CRIA_SIGMOID), 1);

    cria_conv_options options = {.dilation = cria_count(b, "ple.ngram_size")};
    const cria_tensor *kernel = cria_weight(b, "ple_conv1d", ".weight");
    cria_value context = cria_causal_conv_with(g, norm_streams(b, taken, "ple_norm_conv"), kernel, options);
    return cria_add(g, taken, cria_activate(g, context, CRIA_SILU));
}

/* ---- The layers ---- */

/* A block's key is the mean of its tokens', normed, and turned as its first token's would be. */
static cria_value select_blocks(cria_builder *b, cria_value x, cria_heads heads, size_t block_len) {
    cria_graph *g = b->g;
    size_t d = cria_count(b, "attention.indexer.key_length");
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    rotary.d_head = d;
    cria_value q = cria_project(b, x, "indexer.q_proj", cria_count(b, "attention.indexer.head_count"), d);
    cria_value k = cria_project(b, x, "indexer.k_proj", 1, d);
    q = cria_rotate(b, cria_norm_heads(b, q, d, "indexer.q_norm"), &rotary);
    k = cria_scale(b, cria_add_parts(g, cria_recent_rows(g, k, block_len), block_len), 1 / (float)block_len);
    rotary.lag = (uint32_t)block_len - 1;
    k = cria_rotate(b, cria_norm_heads(b, k, d, "indexer.k_norm"), &rotary);
    size_t n_blocks = cria_count(b, "attention.indexer.top_k") / block_len;
    return cria_select_blocks(
        g, q, k, (cria_selection_options){.scoring = CRIA_SUM_OF_HEADS, .block_len = block_len, .n_blocks = n_blocks});
}

static cria_value mixer(cria_builder *b, cria_value x) {
    if (cria_is_delta_layer(b)) return cria_gated_delta_net(b, x, CRIA_SIGMOID);
    cria_heads heads = cria_read_heads(b);
    size_t block_len = cria_count_or(b, "attention.compress_ratios", 0);
    if (block_len) heads.options.selection = select_blocks(b, x, heads, block_len);
    return cria_qwen35_attention(b, x, heads);
}

static cria_value layer(cria_builder *b, cria_value x) {
    return through_streams(b, through_streams(b, x, "hc_attn", mixer), "hc_ffn", cria_swiglu);
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    cria_value ngrams = cria_setting(b, "ple.layers") ? look_up_ngrams(b) : (cria_value){0};
    x = cria_repeat(b->g, x, 0, b->n_streams);
    while (cria_next_layer(b, x)) {
        if (cria_has_weight(b, "ple_key", ".weight")) x = cria_add(b->g, x, recall_ngrams(b, x, ngrams));
        x = layer(b, x);
    }
    cria_language_head(b, merge_streams(b, x, "output_hc"));
}

/* The head for multi-token prediction joins the embedding to each stream. */
static cria_value join_draft(cria_builder *b, cria_value embedding, cria_value state) {
    embedding = cria_norm(b, embedding, "nextn.enorm");
    state = norm_streams(b, state, "nextn.hnorm");
    cria_value x = {0};
    for (size_t i = 0; i < b->n_streams; i++) {
        cria_value stream = cria_concat(b->g, embedding, cria_part(b, state, i * b->d_model, b->d_model));
        stream = cria_dense(b, stream, "nextn.eh_proj");
        x = i ? cria_concat(b->g, x, stream) : stream;
    }
    return x;
}

static cria_value finish_draft(cria_builder *b, cria_value x) {
    return merge_streams(b, x, "nextn.hc_head");
}

static const cria_mtp MTP = {.layer = layer, .reads_residual = true, .join = join_draft, .finish = finish_draft};

/* ---- From Hugging Face ---- */

static size_t indexer_query_rows(cria_importer *im) {
    return cria_config_count(im, "indexer_n_heads") * cria_config_count(im, "indexer_head_dim");
}

static const cria_tensor *indexer_queries(cria_importer *im, const cria_tensor *fused) {
    size_t n_rows = cria_min(indexer_query_rows(im), fused->shape[1]);
    size_t *rows = cria_import_alloc(im, n_rows, sizeof *rows);
    for (size_t i = 0; rows && i < n_rows; i++) rows[i] = i;
    return cria_gather(im, fused, CRIA_ACROSS_ROWS, rows, n_rows);
}

static const cria_tensor *indexer_key(cria_importer *im, const cria_tensor *fused) {
    return cria_every(im, fused, CRIA_ACROSS_ROWS, indexer_query_rows(im), 1);
}

static const cria_weight_name NAMES[] = {
    {"blk.#.hc_attn_norm", "layers.#.attn_hyper_connection.hc_norm", cria_plus_one},
    {"blk.#.hc_attn_down", "layers.#.attn_hyper_connection.input_mix_weight_down", NULL},
    {"blk.#.hc_attn_up", "layers.#.attn_hyper_connection.input_mix_weight_up", NULL},
    {"blk.#.hc_attn_inject", "layers.#.attn_hyper_connection.block_inject_weight", NULL},
    {"blk.#.hc_ffn_norm", "layers.#.mlp_hyper_connection.hc_norm", cria_plus_one},
    {"blk.#.hc_ffn_down", "layers.#.mlp_hyper_connection.input_mix_weight_down", NULL},
    {"blk.#.hc_ffn_up", "layers.#.mlp_hyper_connection.input_mix_weight_up", NULL},
    {"blk.#.hc_ffn_inject", "layers.#.mlp_hyper_connection.block_inject_weight", NULL},
    {"blk.#.indexer.q_proj", "layers.#.self_attn.indexer.index_qk_proj", indexer_queries},
    {"blk.#.indexer.k_proj", "layers.#.self_attn.indexer.index_qk_proj", indexer_key},
    {"blk.#.indexer.q_norm", "layers.#.self_attn.indexer.q_layernorm", cria_plus_one},
    {"blk.#.indexer.k_norm", "layers.#.self_attn.indexer.k_layernorm", cria_plus_one},
    {"blk.#.ple_key", "layers.#.ple.key_proj", NULL},
    {"blk.#.ple_value", "layers.#.ple.value_proj", NULL},
    {"blk.#.ple_norm_key", "layers.#.ple.norm_key", cria_plus_one},
    {"blk.#.ple_norm_query", "layers.#.ple.norm_query", cria_plus_one},
    {"blk.#.ple_norm_conv", "layers.#.ple.norm_conv", cria_plus_one},
    {"blk.#.ple_conv1d", "layers.#.ple.conv1d", cria_squeeze},
    {"blk.#.nextn.hc_head_norm", "layers.#.hyper_connection_mixer.hc_norm", cria_plus_one},
    {"blk.#.nextn.hc_head_down", "layers.#.hyper_connection_mixer.input_mix_weight_down", NULL},
    {"blk.#.nextn.hc_head_up", "layers.#.hyper_connection_mixer.input_mix_weight_up", NULL},
    {"output_hc_norm", "hyper_connection_mixer.hc_norm", cria_plus_one},
    {"output_hc_down", "hyper_connection_mixer.input_mix_weight_down", NULL},
    {"output_hc_up", "hyper_connection_mixer.input_mix_weight_up", NULL},
    {0},
};

/* GGUF has its two projections as one matrix. */
static void import_draft_block(cria_importer *im, size_t block) {
    cria_import_alias(im, "mtp.hyper_connection_mixer.",
                      cria_name_of("layers.%zu.hyper_connection_mixer.", block).text);
    const cria_tensor *halves[2];
    halves[0] = cria_import_claim(im, "mtp.fc_embedding.weight");
    halves[1] = cria_import_claim(im, "mtp.fc_hidden.weight");
    cria_import_put(im, cria_name_of("blk.%zu.nextn.eh_proj.weight", block).text,
                    cria_join(im, halves, CRIA_COUNT(halves), CRIA_ALONG_ROW));
}

static void import_indexer(cria_importer *im) {
    int32_t block_lens[CRIA_MAX_LAYERS] = {0};
    for (size_t block = 0; block < im->n_blocks; block++)
        if (cria_checkpoint_find(im->out, cria_name_of("blk.%zu.attn_q.weight", block).text))
            block_lens[block] = (int32_t)cria_config_count(im, "indexer_compress_ratio");
    cria_set_array(im, "attention.compress_ratios", CRIA_META_I32, block_lens, im->n_blocks);
    cria_set_count(im, "attention.indexer.head_count", cria_config_count(im, "indexer_n_heads"));
    cria_set_count(im, "attention.indexer.key_length", cria_config_count(im, "indexer_head_dim"));
    cria_set_count(im, "attention.indexer.top_k", cria_config_count(im, "indexer_budget"));
}

/* A float could not hold these, so in GGUF they are settings. */
static void import_integers(cria_importer *im, const char *key, const char *prefix, const char *name) {
    const cria_tensor *stored = cria_import_claim(im, cria_name_of("%s.%s", prefix, name).text);
    if (stored && (stored->type != CRIA_TYPE_I64 || stored->rank != 1))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s must be a list of 64-bit integers", stored->name);
    uint64_t *values = stored ? cria_import_alloc(im, stored->shape[0], sizeof *values) : NULL;
    if (!values) return;
    cria_tensor_read(stored, 0, 0, stored->shape[0], values);
    im->error.status = cria_tensor_check(stored, &im->error);
    cria_set_array(im, key, CRIA_META_U64, values, stored->shape[0]);
}

static void import_ngram_table(cria_importer *im, const char *prefix) {
    size_t n_shards = cria_min(cria_config_count_or(im, "split_ngram_parts", 512), im->stored->tensors.len);
    const cria_tensor **shards = cria_import_alloc(im, n_shards, sizeof *shards);
    for (size_t i = 0; shards && i < n_shards; i++)
        shards[i] = cria_import_claim(im, cria_name_of("%s.ngram_embedding.shard_%zu.weight", prefix, i).text);
    const cria_tensor *table = cria_join(im, shards, n_shards, CRIA_ACROSS_ROWS);
    if (table) cria_set_count(im, "embedding_length_per_layer_input", table->shape[0]);
    cria_import_put(im, "per_layer_token_embd.weight", table);
}

static void import_ngrams(cria_importer *im) {
    const json_t *layers = cria_config_find(im, "ple_layer_ids"), *ends = cria_config_find(im, "eos_token_id");
    const json_t *end = json_is_array(ends) ? json_array_get(ends, 0) : ends;
    json_int_t number = json_integer_value(json_array_get(layers, 0)); /* From 1. */
    if (json_array_size(layers) == 0) return;
    if (json_array_size(layers) > 1 || number < 1 || number > (json_int_t)im->n_blocks)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: ple_layer_ids must name one of the layers");
    if (!json_is_integer(end)) cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json lacks eos_token_id");
    if (cria_import_failed(im)) return;

    int32_t index = (int32_t)number - 1;
    cria_name prefix = cria_name_of("layers.%d.ple.ple_embedding", (int)index);
    cria_set_array(im, "ple.layers", CRIA_META_I32, &index, 1);
    cria_set_count(im, "ple.eos_token_id", (size_t)json_integer_value(end));
    cria_set_count(im, "ple.ngram_size", cria_config_count_or(im, "ngram_size", 3));
    cria_set_count(im, "ple.heads_per_ngram", cria_config_count_or(im, "heads_per_ngram", 8));
    cria_set_count(im, "ple.conv_kernel", cria_config_count_or(im, "ple_conv_kernel_size", 4));
    import_integers(im, "ple.layer_multipliers", prefix.text, "layer_multipliers");
    import_integers(im, "ple.head_offsets", prefix.text, "ngram_heads_offsets");
    import_integers(im, "ple.head_vocab_sizes", prefix.text, "ngram_heads_vocab_sizes");
    import_ngram_table(im, prefix.text);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "norm_topk_prob", "true");
    cria_config_expect(im, "output_gate_type", "sigmoid");
    if (!cria_config_find(im, "output_gate_type"))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json lacks output_gate_type, which must be sigmoid");
    cria_set_count(im, "hyper_connection.count", cria_config_count_or(im, "hc_count", 4));
    cria_set_count(im, "hyper_connection.low_rank", cria_config_count_or(im, "hc_lowrank", 320));
    cria_qwen35_import(im);
    size_t n_layers = cria_config_count(im, "num_hidden_layers");
    if (im->n_blocks > n_layers) import_draft_block(im, n_layers);
    cria_import_weights(im, NAMES);
    import_indexer(im);
    import_ngrams(im);
}

const cria_architecture cria_qwen4exp[] = {
    {"qwen4exp", "qwen4_exp_text", cria_qwen35_defaults, import, build, &MTP},
    {0},
};
