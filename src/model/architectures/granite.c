/* Granite 3 and 4 (IBM Granite Team 2024). It is Llama, dense or with experts, with four multipliers that carry its
 * training settings from one width to another. In Granite 4's hybrids most layers are Mamba-2, and none has a rope. */
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/import/layers.h"
#include "model/mamba.h"
#include "model/rotary.h"

/* ---- Equations ---- */

/* In GGUF, 0 means that there is none. */
static float multiplier(cria_builder *b, const char *key, float otherwise) {
    float value = cria_real_or(b, key, 0);
    return value > 0 ? value : otherwise;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = multiplier(b, "attention.scale", heads.options.scale);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_project_qkv(b, x, heads);
    /* Despite its name, this key says whether there is a rope. */
    if (cria_flag_or(b, "rope.scaling.finetuned", true)) p = cria_rotate_qk(b, p, &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static cria_value add_branch(cria_builder *b, cria_value x, cria_value branch) {
    return cria_add(b->g, x, cria_scale(b, branch, multiplier(b, "residual_scale", 1)));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    x = cria_scale(b, x, multiplier(b, "embedding_scale", 1));
    while (cria_next_layer(b, x)) {
        cria_value h = cria_norm(b, x, "attn_norm");
        x = add_branch(b, x, cria_is_mamba_layer(b) ? cria_mamba2(b, h) : attention(b, h));
        x = add_branch(b, x, cria_swiglu(b, cria_norm(b, x, "ffn_norm")));
    }
    cria_scaled_language_head(b, cria_norm(b, x, "output_norm"), 1 / multiplier(b, "logit_scale", 1));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name EXPERTS[] = {
    {"blk.#.ffn_gate_inp", "layers.#.block_sparse_moe.router.layer", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.block_sparse_moe.input_linear", cria_first_half},
    {"blk.#.ffn_up_exps", "layers.#.block_sparse_moe.input_linear", cria_second_half},
    {"blk.#.ffn_down_exps", "layers.#.block_sparse_moe.output_linear", NULL},
    /* The same, as transformers names them in memory. */
    {"blk.#.ffn_gate_inp", "layers.#.block_sparse_moe.router", NULL},
    {"blk.#.ffn_gate_exps.weight", "layers.#.block_sparse_moe.experts.gate_up_proj", cria_first_half},
    {"blk.#.ffn_up_exps.weight", "layers.#.block_sparse_moe.experts.gate_up_proj", cria_second_half},
    {"blk.#.ffn_down_exps.weight", "layers.#.block_sparse_moe.experts.down_proj", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.shared_mlp.input_linear", cria_first_half},
    {"blk.#.ffn_up_shexp", "layers.#.shared_mlp.input_linear", cria_second_half},
    {"blk.#.ffn_down_shexp", "layers.#.shared_mlp.output_linear", NULL},
    {0},
};

/* Without other experts, the shared one is an ordinary MLP. */
static const cria_weight_name LONE_EXPERT[] = {
    {"blk.#.ffn_gate", "layers.#.shared_mlp.input_linear", cria_first_half},
    {"blk.#.ffn_up", "layers.#.shared_mlp.input_linear", cria_second_half},
    {"blk.#.ffn_down", "layers.#.shared_mlp.output_linear", NULL},
    {0},
};

static bool has_experts(cria_importer *im) {
    return cria_config_count_or(im, "num_local_experts", 0) > 0;
}

static void import_multiplier(cria_importer *im, const char *key, const char *config_key) {
    double value = cria_config_real_or(im, config_key, 1);
    if (value == 0) cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: %s must be above 0", config_key);
    cria_set_real(im, key, value);
}

static void import_granite3(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu|swish");
    cria_import_decoder_settings(im);
    import_multiplier(im, "embedding_scale", "embedding_multiplier");
    import_multiplier(im, "attention.scale", "attention_multiplier");
    import_multiplier(im, "residual_scale", "residual_multiplier");
    import_multiplier(im, "logit_scale", "logits_scaling");
    size_t d_shared = cria_config_count_or(im, "shared_intermediate_size", 0);
    if (d_shared)
        cria_set_count(im, has_experts(im) ? "expert_shared_feed_forward_length" : "feed_forward_length", d_shared);

    cria_import_weights(im, has_experts(im) ? EXPERTS : LONE_EXPERT);
    cria_import_weights(im, cria_paired_rope_names);
    cria_import_weights(im, cria_decoder_names);
    /* Of Granite Vision and Granite Speech. */
    cria_import_ignore(im, "image_");
    cria_import_ignore(im, "encoder.");
    cria_import_ignore(im, "projector");
}

static cria_layers read_layers(cria_importer *im) {
    const char *key = cria_config_find(im, "layers_block_type") ? "layers_block_type" : "layer_types";
    if (cria_config_find(im, key)) return cria_config_layers(im, key, CRIA_LAYER_FULL | CRIA_LAYER_RECURRENT);
    cria_layers layers = {.len = im->n_blocks};
    memset(layers.kinds, CRIA_LAYER_RECURRENT, layers.len);
    return layers;
}

static void import_granite4(cria_importer *im) {
    im->n_blocks = cria_min(cria_config_count(im, "num_hidden_layers"), CRIA_MAX_LAYERS);
    cria_layers layers = read_layers(im);
    bool is_hybrid = cria_has_layer(&layers, CRIA_LAYER_RECURRENT);
    if (!is_hybrid) cria_import_as(im, has_experts(im) ? "granitemoe" : "granite");
    import_granite3(im);
    cria_str positions = cria_json_str(cria_config_find(im, "position_embedding_type"));
    cria_set_flag(im, "rope.scaling.finetuned", cria_str_is(positions, "rope"));
    if (!is_hybrid) return;

    size_t n_kv = cria_config_count_or(im, "num_key_value_heads", cria_config_count(im, "num_attention_heads"));
    cria_set_for_layers(im, "attention.head_count_kv", &layers, CRIA_LAYER_FULL, n_kv);
    cria_mamba_sizes sizes = {.n_heads = cria_config_count(im, "mamba_n_heads"),
                              .d_state = cria_config_count(im, "mamba_d_state"),
                              .n_taps = cria_config_count(im, "mamba_d_conv"),
                              .d_inner = cria_config_count(im, "mamba_expand") * cria_config_count(im, "hidden_size")};
    cria_import_mamba2(im, sizes);
}

static const cria_default DENSE[] = {
    {"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-6}, {"rope_theta", 1e4}, {0}};
static const cria_default MOE[] = {{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-6},     {"rope_theta", 1e4},
                                   {"num_local_experts", 8},          {"num_experts_per_tok", 2}, {0}};
static const cria_default HYBRID[] = {{"max_position_embeddings", 2048},
                                      {"rms_norm_eps", 1e-6},
                                      {"rope_theta", 1e4},
                                      {"num_local_experts", 8},
                                      {"num_experts_per_tok", 2},
                                      {"shared_intermediate_size", 1024},
                                      {"mamba_n_heads", 128},
                                      {"mamba_d_state", 256},
                                      {"mamba_d_conv", 4},
                                      {"mamba_expand", 2},
                                      {0}};

const cria_architecture cria_granite[] = {
    {"granite", "granite", DENSE, import_granite3, build},
    {"granitemoe", "granitemoe", MOE, import_granite3, build},
    {"granitemoe", "granitemoeshared", MOE, import_granite3, build},
    {"granitehybrid", "granitemoehybrid", HYBRID, import_granite4, build},
    {0},
};
