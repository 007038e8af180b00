/* GLM-5 (GLM Team 2026) to 5.2: DeepSeek V3 with the sparse attention of V3.2. An indexer scores every earlier position
 * with small keys of its own, and attention reads only the best. From 5.2 on, most layers reuse an earlier choice. */
#include "model/architectures/deepseek2.h"
#include "model/experts.h"
#include "model/mtp.h"

/* ---- Equations ---- */

static const char INDEXER_TYPES[] = "attention.indexer.types";

/* The first files of GLM-5.2, which alone has so long a context, lack the list. Some repeat the indexer's tensors in
 * the layers that reuse its choice. */
static bool has_own_indexer(cria_builder *b) {
    if (!cria_has_weight(b, "indexer.attn_k", ".weight") && !cria_is_per_layer(b, INDEXER_TYPES)) return false;
    bool is_sparing = cria_may_be_lost(b, INDEXER_TYPES) && cria_count(b, "context_length") >= 1 << 20;
    return cria_flag_or(b, INDEXER_TYPES, !is_sparing || b->layer < 2 || b->layer % 4 == 2);
}

static void pass_over_indexer(cria_builder *b) {
    static const char *const parts[] = {"indexer.attn_q_b", "indexer.attn_k", "indexer.k_norm", "indexer.proj"};
    for (size_t i = 0; i < CRIA_COUNT(parts); i++) cria_optional_weight(b, parts[i], ".weight");
    cria_optional_weight(b, "indexer.k_norm", ".bias");
}

/* A position's score is the sum over heads of weight * relu(q . k). Constant factors would not change the order. */
static cria_value select_positions(cria_builder *b, cria_value x, cria_value query_latent, cria_rotary rotary) {
    size_t n_heads = cria_count(b, "attention.indexer.head_count"), d = cria_count(b, "attention.indexer.key_length");
    cria_norm_options norm = {.weight = cria_weight(b, "indexer.k_norm", ".weight"), .epsilon = 1e-6F};
    norm.bias = cria_weight(b, "indexer.k_norm", ".bias");
    cria_selection_options options = {.scoring = CRIA_SUM_OF_HEADS, .block_len = 1};
    options.n_blocks = cria_count(b, "attention.indexer.top_k");
    options.head_weights = cria_project(b, x, "indexer.proj", n_heads, 1);
    rotary.d_head = d;
    cria_value k = cria_rotate(b, cria_layer_norm(b->g, cria_project(b, x, "indexer.attn_k", 1, d), norm), &rotary);
    cria_value q = cria_rotate(b, cria_project(b, query_latent, "indexer.attn_q_b", n_heads, d), &rotary);
    return cria_select_blocks(b->g, q, k, options);
}

static cria_value attention(cria_builder *b, cria_value x, bool selects, cria_value *selection) {
    cria_rotary rotary;
    cria_latent l = cria_deepseek_project(b, x, &rotary);
    if (selects)
        *selection = select_positions(b, x, l.query_latent, rotary);
    else
        pass_over_indexer(b);
    l.heads.options.selection = *selection;
    return cria_dense(b, cria_attend_latent(b, l, &rotary), "attn_output");
}

static cria_value layer(cria_builder *b, cria_value x, bool selects, cria_value *selection) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm"), selects, selection));
    return cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd"), selection = {0};
    while (cria_next_layer(b, x)) x = layer(b, x, b->layer == 0 || has_own_indexer(b), &selection);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static cria_value lone_layer(cria_builder *b, cria_value x) {
    return layer(b, x, cria_has_weight(b, "indexer.attn_k", ".weight"), &(cria_value){0});
}

static const cria_mtp MTP = {.layer = lone_layer};

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.indexer.attn_q_b", "layers.#.self_attn.indexer.wq_b", NULL},
    {"blk.#.indexer.attn_k", "layers.#.self_attn.indexer.wk", NULL},
    {"blk.#.indexer.k_norm", "layers.#.self_attn.indexer.k_norm", NULL},
    {"blk.#.indexer.proj", "layers.#.self_attn.indexer.weights_proj", NULL},
    {0},
};

/* A list, a word of F and S, or a period that begins after some layers. */
static bool is_indexed(cria_importer *im, size_t layer) {
    const json_t *pattern = cria_config_find(im, "index_topk_pattern");
    cria_str letters = cria_json_str(pattern);
    if (cria_config_find(im, "indexer_types")) return cria_config_lists_layer(im, "indexer_types", layer, "full");
    if (layer < letters.len) return letters.data[layer] == 'F';
    if (pattern) return cria_config_lists_layer(im, "index_topk_pattern", layer, "full");
    size_t period = cria_max(cria_config_count_or(im, "index_topk_freq", 0), 1);
    size_t n_leading = cria_config_count_or(im, "index_skip_topk_offset", 0);
    return layer < n_leading || (layer + 1 - n_leading) % period == 0;
}

static void import(cria_importer *im) {
    cria_config_expect(im, "rope_interleave", "true");
    cria_config_expect(im, "indexer_rope_interleave", "true");
    cria_deepseek_import(im, NAMES);
    size_t n_layers = cria_min(cria_config_count(im, "num_hidden_layers"), im->n_blocks);
    bool indexed[CRIA_MAX_LAYERS];
    for (size_t i = 0; i < n_layers; i++) indexed[i] = is_indexed(im, i);
    cria_set_array(im, INDEXER_TYPES, CRIA_META_BOOL, indexed, n_layers);
    cria_set_count(im, "attention.indexer.head_count", cria_config_count(im, "index_n_heads"));
    cria_set_count(im, "attention.indexer.key_length", cria_config_count(im, "index_head_dim"));
    cria_set_count(im, "attention.indexer.top_k", cria_config_count(im, "index_topk"));
}

static const cria_default DEFAULTS[] = {
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 1e4},
    {"q_lora_rank", 2048},
    {"n_shared_experts", 1},
    {"routed_scaling_factor", 2.5},
    {"index_n_heads", 32},
    {"index_head_dim", 128},
    {"index_topk", 2048},
    {"index_skip_topk_offset", 2},
    {"rope.scaling.yarn_log_multiplier", 0},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_norm", false},
    {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},
    {0},
};

const cria_architecture cria_glm_dsa[] = {{"glm-dsa", "glm_moe_dsa", DEFAULTS, import, build, &MTP}, {0}};
