/* The folders of the DFlash family. Qwen3's layers come in the dialects of z-lab, DeepSpec, speculators and Meta, and
 * Gemma 4's in DeepSpec's. All become GGUF's dflash. */
#include "model/drafters/dflash.h"

#include <math.h>

static const cria_weight_name NAMES[] = {
    {"enc.output_norm", "hidden_norm", NULL},
    {"enc.output_norm", "encoder.output_norm_enc", NULL},
    {"fc", "encoder.fc", NULL},
    {"markov_w1", "markov_head.markov_w1", NULL},
    {"markov_w2", "markov_head.markov_w2", NULL},
    {"conf_proj", "confidence_head.proj", NULL},
    {0},
};

static void import_block(cria_importer *im) {
    cria_config_expect(im, "markov_head_type", "vanilla");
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

/* ---- Qwen3's layers ---- */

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
}

static void import_scales(cria_importer *im) {
    static const struct {
        const char *gguf, *stored;
    } keys[] = {{"embedding_scale", "input_embedding_scale"},
                {"logit_scale", "output_multiplier"},
                {"final_logit_softcapping", "final_logit_softcapping"}};
    for (size_t i = 0; i < CRIA_COUNT(keys); i++)
        if (cria_config_find(im, keys[i].stored)) cria_set_real(im, keys[i].gguf, cria_config_real(im, keys[i].stored));
}

static void import_dflash2(cria_importer *im) {
    static const char *const keys[] = {"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"};
    static const cria_weight_name names[] = {
        {"blk.#.attn_conv_base", "layers.#.attention_conv.base_kernel", NULL},
        {"blk.#.attn_conv_proj", "layers.#.attention_conv.kernel_projection", NULL},
        {"blk.#.ffn_conv_base", "layers.#.mlp_conv.base_kernel", NULL},
        {"blk.#.ffn_conv_proj", "layers.#.mlp_conv.kernel_projection", NULL},
        {"selector_hidden", "candidate_selector.hidden_projection", NULL},
        {"selector_predecessor.weight", "candidate_selector.predecessor_codebook.weight", NULL},
        {"selector_successor.weight", "candidate_selector.successor_codebook.weight", NULL},
        {0},
    };
    /* The published files have no suffix on these. */
    static const cria_weight_name bare_names[] = {
        {"selector_predecessor.weight", "candidate_selector.predecessor_codebook", NULL},
        {"selector_successor.weight", "candidate_selector.successor_codebook", NULL},
        {0},
    };
    for (size_t i = 0; i < CRIA_COUNT(keys); i++)
        if (cria_config_count_or(im, keys[i], 0)) cria_set_count(im, keys[i], cria_config_count(im, keys[i]));
    cria_import_weights(im, names);
    cria_import_weights(im, bare_names);
}

static void import_qwen3(cria_importer *im) {
    cria_import_decoder_settings(im);
    import_attention(im);
    import_scales(im);
    import_dflash2(im);
    import_block(im);
}

static const cria_default DEFAULTS[] = {{"block_size", 16},
                                        {"max_position_embeddings", 32768},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 1e4},
                                        {"partial_rotary_factor", 1},
                                        {"attention.sliding_window", 0},
                                        {"embedding_scale", 0},
                                        {"logit_scale", 0},
                                        {"final_logit_softcapping", 0},
                                        {0}};

const cria_drafter_kind cria_dflash = {
    {"dflash", .defaults = DEFAULTS, .import = import_qwen3},
    {"DFlashDraftModel", "DFlashSpeculator", "DFlash2DraftModel", "Qwen3DSparkModel", "DSparkDraftModel",
     "DSparkSpeculator"},
    cria_build_dflash,
};

/* Muse Glimmer's config leaves out what others must say. */
static const cria_default MUSE_DEFAULTS[] = {{"vocab_size", 202048},
                                             {"max_position_embeddings", 131072},
                                             {"head_dim", 128},
                                             {"rms_norm_eps", 1e-5},
                                             {"rope_theta", 5e5},
                                             {"sample_from_anchor", 0},
                                             {"sliding_window_non_causal", 1},
                                             {0}};

const cria_drafter_kind cria_muse_glimmer_assistant = {
    {"dflash", .defaults = MUSE_DEFAULTS, .import = import_qwen3},
    {"MuseGlimmerAssistantModel"},
    cria_build_dflash,
};

/* ---- Gemma 4's layers, all of them global ---- */

extern const cria_architecture cria_gemma4[];

static void import_gemma4(cria_importer *im) {
    bool is_global[CRIA_MAX_LAYERS];
    cria_config_layers_of_type(im, "full_attention", is_global); /* It refuses any other kind. */
    cria_gemma4->import(im);
    cria_set_real(im, "embedding_scale", sqrt((double)cria_config_count(im, "hidden_size")));
    cria_set_real(im, "attention.scale", 1);
    cria_set_word(im, "hidden_activation", "gelu_pytorch_tanh");
    import_block(im);
}

static const cria_default GEMMA4_DEFAULTS[] = {
    {"head_dim", 256}, {"global_head_dim", 512}, {"rms_norm_eps", 1e-6}, {"partial_rotary_factor", 1}, {0}};

const cria_drafter_kind cria_gemma4_dspark = {
    {"dflash", .defaults = GEMMA4_DEFAULTS, .import = import_gemma4},
    {"Gemma4DSparkModel"},
    cria_build_dflash,
};
