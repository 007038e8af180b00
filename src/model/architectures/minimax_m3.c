/* MiniMax M3 (MiniMax 2026). In all but the first layers an indexer scores blocks of positions, and each group of heads
 * attends to its best blocks only. The MLPs have gpt-oss's gate. */
#include "base/name.h"
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* A block's score is its best q . k. */
static cria_value select_blocks(cria_builder *b, cria_value x, cria_rotary rotary) {
    size_t n_heads = cria_count(b, "attention.indexer.head_count"), d = cria_count(b, "attention.indexer.key_length");
    cria_selection_options options = {.scoring = CRIA_BEST_OF_BLOCK};
    options.block_len = cria_count(b, "attention.indexer.block_size");
    options.n_blocks = cria_count(b, "attention.indexer.top_k");
    options.n_local_blocks = cria_count_or(b, "attention.indexer.local_blocks", 0);
    rotary.d_head = d;
    cria_value q = cria_project(b, x, "indexer.q_proj", n_heads, d);
    cria_value k = cria_project(b, x, "indexer.k_proj", 1, d);
    q = cria_rotate(b, cria_norm_heads(b, q, d, "indexer.q_norm"), &rotary);
    k = cria_rotate(b, cria_norm_heads(b, k, d, "indexer.k_norm"), &rotary);
    return cria_select_blocks(b->g, q, k, options);
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_project_qkv(b, x, heads);
    if (cria_has_weight(b, "indexer.k_proj", ".weight")) heads.options.selection = select_blocks(b, x, rotary);
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, heads.width, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, heads.width, "attn_k_norm"), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        cria_value h = cria_norm(b, x, "ffn_norm");
        x = cria_add(b->g, x, cria_feed_forward(b, h, cria_read_router(b), cria_clamped_swiglu));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", cria_plus_one},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", cria_plus_one},
    {"blk.#.indexer.q_proj", "layers.#.self_attn.index_q_proj", NULL},
    {"blk.#.indexer.k_proj", "layers.#.self_attn.index_k_proj", NULL},
    {"blk.#.indexer.q_norm", "layers.#.self_attn.index_q_norm", cria_plus_one},
    {"blk.#.indexer.k_norm", "layers.#.self_attn.index_k_norm", cria_plus_one},
    {"blk.#.ffn_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"blk.#.exp_probs_b.bias", "layers.#.block_sparse_moe.e_score_correction_bias", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.block_sparse_moe.shared_experts.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.block_sparse_moe.shared_experts.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.block_sparse_moe.shared_experts.down_proj", NULL},
    {"output_norm", "norm", cria_plus_one},
    /* As transformers saves the language model alone. */
    {"blk.#.indexer.q_proj", "layers.#.self_attn.indexer.q_proj", NULL},
    {"blk.#.indexer.k_proj", "layers.#.self_attn.indexer.k_proj", NULL},
    {"blk.#.indexer.q_norm", "layers.#.self_attn.indexer.q_norm", cria_plus_one},
    {"blk.#.indexer.k_norm", "layers.#.self_attn.indexer.k_norm", cria_plus_one},
    {"blk.#.ffn_gate", "layers.#.mlp.gate_up_proj", cria_first_half},
    {"blk.#.ffn_up", "layers.#.mlp.gate_up_proj", cria_second_half},
    {"blk.#.ffn_gate_shexp", "layers.#.mlp.shared_experts.gate_up_proj", cria_first_half},
    {"blk.#.ffn_up_shexp", "layers.#.mlp.shared_experts.gate_up_proj", cria_second_half},
    {0},
};

static const cria_config_alias ALIASES[] = {
    {"index_n_heads", "sparse_attention_config.sparse_num_index_heads"},
    {"index_head_dim", "sparse_attention_config.sparse_index_dim"},
    {"index_block_size", "sparse_attention_config.sparse_block_size"},
    {"index_topk_blocks", "sparse_attention_config.sparse_topk_blocks"},
    {"index_local_blocks", "sparse_attention_config.sparse_local_block"},
    {0},
};

static void import_indexer(cria_importer *im) {
    cria_config_expect(im, "sparse_attention_config.sparse_score_type", "max");
    cria_config_expect(im, "sparse_attention_config.sparse_init_block", "0");
    cria_set_count(im, "attention.indexer.head_count", cria_config_count(im, "index_n_heads"));
    cria_set_count(im, "attention.indexer.key_length", cria_config_count(im, "index_head_dim"));
    cria_set_count(im, "attention.indexer.block_size", cria_config_count(im, "index_block_size"));
    cria_set_count(im, "attention.indexer.top_k", cria_config_count(im, "index_topk_blocks"));
    cria_set_count(im, "attention.indexer.local_blocks", cria_config_count_or(im, "index_local_blocks", 0));
}

/* GGUF has no list of them, so the tensors must agree with the config. */
static void check_indexed_layers(cria_importer *im) {
    for (size_t i = 0; i < im->n_blocks; i++) {
        bool is_indexed = cria_config_find(im, "layer_types")
                              ? !cria_config_lists_layer(im, "layer_types", i, "full_attention")
                              : cria_config_layer_count_or(im, "sparse_attention_config.sparse_attention_freq", i, 0);
        if (is_indexed !=
            (cria_checkpoint_find(im->out, cria_name_of("blk.%zu.indexer.k_proj.weight", i).text) != NULL))
            cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json gives layer %zu %s indexer, but the tensors do%s", i,
                             is_indexed ? "an" : "no", is_indexed ? " not" : "");
    }
}

static void import(cria_importer *im) {
    im->aliases = ALIASES;
    size_t d_expert = cria_config_count(im, "intermediate_size");
    cria_config_expect(im, "swiglu_alpha", "1.702");
    cria_config_expect(im, "swiglu_limit", "7");
    cria_import_decoder_settings(im);
    import_indexer(im);
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "feed_forward_length", cria_config_count(im, "dense_intermediate_size"));
    cria_set_count(im, "expert_feed_forward_length", d_expert);
    cria_set_count(im, "expert_shared_count", cria_config_count(im, "shared_intermediate_size") / d_expert);
    cria_import_ignore(im, "patch_merge_mlp.");
    cria_import_ignore(im, "mtp.");
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
    check_indexed_layers(im);
}

static const cria_default DEFAULTS[] = {
    {"num_key_value_heads", 4},
    {"head_dim", 128},
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 5e6},
    {"partial_rotary_factor", 1},
    {"dense_intermediate_size", 12288},
    {"shared_intermediate_size", 3072},
    {"routed_scaling_factor", 2},
    {"index_n_heads", 4},
    {"index_head_dim", 128},
    {"index_block_size", 128},
    {"index_topk_blocks", 16},
    {"index_local_blocks", 1},
    {"expert_gating_func", CRIA_SIGMOID_GATING},
    {"expert_weights_scale", 1},
    {0},
};

const cria_architecture cria_minimax_m3[] = {
    {"minimax-m3", "minimax_m3_vl_text", DEFAULTS, import, build},
    {"minimax-m3", "minimax_m3_vl", DEFAULTS, import, build},
    {0},
};
