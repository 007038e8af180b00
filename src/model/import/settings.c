/* The settings that most decoders share. */
#include "model/experts.h"
#include "model/import/importer.h"

size_t cria_config_head_width(cria_importer *im) {
    size_t share = cria_config_count(im, "hidden_size") / cria_config_count(im, "num_attention_heads");
    return cria_config_count_or(im, "head_dim", cria_max(share, 1));
}

static void import_experts(cria_importer *im) {
    size_t n_experts = cria_config_count_or(im, "n_routed_experts", 0);
    if (n_experts == 0 || cria_config_find(im, "num_local_experts"))
        n_experts = cria_config_count_or(im, "num_local_experts", cria_config_count_or(im, "num_experts", 0));
    if (n_experts == 0) return;
    const char *used = cria_config_find(im, "top_k_experts") ? "top_k_experts" : "num_experts_per_tok";
    cria_set_count(im, "expert_count", n_experts);
    cria_set_count(im, "expert_used_count", cria_config_count(im, used));
    size_t width = cria_config_count_or(im, "moe_intermediate_size", 0);
    if (width) cria_set_count(im, "expert_feed_forward_length", width);
}

void cria_import_sigmoid_routing(cria_importer *im) {
    size_t n_groups = cria_config_count_or(im, "n_group", 1);
    cria_set_count(im, "expert_gating_func", CRIA_SIGMOID_GATING);
    cria_set_flag(im, "expert_weights_norm", cria_config_flag_or(im, "norm_topk_prob", true));
    cria_set_real(im, "expert_weights_scale", cria_config_real_or(im, "routed_scaling_factor", 1));
    cria_set_count(im, "expert_group_count", n_groups);
    cria_set_count(im, "expert_group_used_count", cria_config_count_or(im, "topk_group", n_groups));
}

void cria_import_dense_layer_count(cria_importer *im) {
    size_t n_dense = 0;
    while (n_dense < im->n_blocks &&
           !cria_checkpoint_find(im->out, cria_name_of("blk.%zu.ffn_gate_inp.weight", n_dense).text))
        n_dense++;
    cria_set_count(im, "leading_dense_block_count", n_dense);
}

/* A default of 0 marks a family that has another norm where the key is absent or null. */
static double rms_epsilon(cria_importer *im) {
    const double *by_default = cria_architecture_default(im->architecture, "rms_norm_eps");
    bool is_optional = by_default && *by_default == 0;
    return is_optional ? cria_config_real_or(im, "rms_norm_eps", 0) : cria_config_real(im, "rms_norm_eps");
}

void cria_import_decoder_sizes(cria_importer *im) {
    size_t d_feed_forward = cria_config_count_or(im, "intermediate_size", 0);
    cria_set_block_count(im, cria_config_count(im, "num_hidden_layers"));
    cria_set_count(im, "context_length", cria_config_count(im, "max_position_embeddings"));
    cria_set_count(im, "embedding_length", cria_config_count(im, "hidden_size"));
    if (d_feed_forward) cria_set_count(im, "feed_forward_length", d_feed_forward);
    cria_set_real(im, "attention.layer_norm_rms_epsilon", rms_epsilon(im));
    import_experts(im);
}

void cria_import_heads(cria_importer *im, size_t d_head) {
    size_t n_heads = cria_config_count(im, "num_attention_heads");
    cria_set_count(im, "attention.head_count", n_heads);
    cria_set_count(im, "attention.head_count_kv", cria_config_count_or(im, "num_key_value_heads", n_heads));
    cria_set_count(im, "attention.key_length", d_head);
    cria_set_count(im, "attention.value_length", d_head);
    if (!cria_config_flag_or(im, "is_causal", true)) cria_set_flag(im, "attention.causal", false);
}

void cria_import_heads_and_rope(cria_importer *im, size_t d_head) {
    cria_import_heads(im, d_head);
    cria_import_rope(im, d_head);
}

void cria_import_decoder_settings(cria_importer *im) {
    cria_import_decoder_sizes(im);
    cria_import_heads_and_rope(im, cria_config_head_width(im));
}

bool cria_config_layers_of_type(cria_importer *im, const char *type, bool flags[CRIA_MAX_LAYERS]) {
    const json_t *types = cria_config_find(im, "layer_types");
    size_t n_layers = cria_min(cria_config_count(im, "num_hidden_layers"), CRIA_MAX_LAYERS);
    if (!types) return false;
    size_t n_listed = json_array_size(types);
    if (n_listed != n_layers && n_listed != n_layers + cria_config_count_or(im, "num_nextn_predict_layers", 0))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: layer_types must list %zu layers", n_layers);
    for (size_t layer = 0; layer < cria_min(n_listed, CRIA_MAX_LAYERS); layer++) {
        cria_str given = cria_json_str(json_array_get(types, layer));
        flags[layer] = cria_str_is(given, type);
        if (!flags[layer] && !cria_str_is(given, "full_attention"))
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: layer_types has \"%.*s\", which cria's %s lacks",
                             CRIA_STR_ARG(given), im->architecture->name);
    }
    return true;
}

bool cria_import_window(cria_importer *im) {
    size_t window = cria_config_count_or(im, "sliding_window", 0);
    if (window) cria_set_count(im, "attention.sliding_window", window);
    return window > 0;
}

static void set_sliding_layers(cria_importer *im, const bool *slides) {
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, im->n_blocks);
}

bool cria_import_sliding_layers(cria_importer *im) {
    bool slides[CRIA_MAX_LAYERS] = {0};
    bool is_listed = cria_config_layers_of_type(im, "sliding_attention", slides);
    if (is_listed) set_sliding_layers(im, slides);
    return is_listed;
}

void cria_import_qwen_window(cria_importer *im) {
    if (!cria_config_flag_or(im, "use_sliding_window", true) || !cria_import_window(im) ||
        cria_import_sliding_layers(im))
        return;
    bool slides[CRIA_MAX_LAYERS] = {0};
    size_t first = cria_config_count_or(im, "max_window_layers", 0);
    for (size_t layer = first; layer < im->n_blocks; layer++) slides[layer] = true;
    if (first > 0) set_sliding_layers(im, slides);
}

void cria_import_labels(cria_importer *im) {
    const cria_tensor *classifier = cria_checkpoint_find(im->out, "cls.output.weight");
    cria_str *labels = classifier ? cria_import_alloc(im, classifier->shape[1], sizeof *labels) : NULL;
    if (!labels) return;
    for (size_t i = 0; i < classifier->shape[1]; i++)
        labels[i] = cria_json_str(json_object_get(cria_config_find(im, "id2label"), cria_name_of("%zu", i).text));
    cria_set_array(im, "classifier.output_labels", CRIA_META_STRING, labels, classifier->shape[1]);
}
