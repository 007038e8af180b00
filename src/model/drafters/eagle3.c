/* EAGLE-3 (Li et al. 2025): a decoder layer that reads a token's embedding beside the target's features at the position
 * before it, and guesses the token after it. For further guesses its own output stands in for the features.
 * EAGLE 3.1 norms each tap, and feeds its output back after the final norm. */
#include "model/drafters/kit.h"

/* ---- Equations ---- */

static cria_value norm_each_tap(cria_draft_builder *d, cria_value features) {
    cria_builder *b = &d->own;
    size_t width = d->target.d_model;
    cria_value all = {0};
    for (size_t i = 0; i < d->out->n_taps; i++) {
        cria_name name = cria_name_of("fc_norm.%zu", i);
        cria_value normed = cria_norm_heads(b, cria_part(b, features, i * width, width), width, name.text);
        all = i ? cria_concat(b->g, all, normed) : normed;
    }
    return all;
}

static void fuse_features(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    int64_t n_layers = (int64_t)cria_depth(&d->target), usual[] = {2, n_layers / 2, n_layers - 3};
    cria_value features = cria_draft_import_taps(d, usual, CRIA_COUNT(usual));
    if (cria_flag_or(b, "fc_norm", false)) features = norm_each_tap(d, features);
    if (cria_flag_or(b, "norm_before_fc", false))
        features = cria_norm_heads(b, features, cria_width(b->g, features), "enc.output_norm");
    cria_graph_export(b->g, cria_project(b, features, "fc", 1, b->d_model), CRIA_ROWS_ALL);
}

static cria_value layer(cria_builder *b, cria_value embedding, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    bool reads_token = cria_has_weight(b, "attn_norm_2", ".weight"); /* In speculators' files only the first does. */
    cria_value h = cria_norm(b, x, reads_token ? "attn_norm_2" : "attn_norm");
    if (reads_token && cria_flag_or(b, "norm_before_residual", false)) x = h;
    if (reads_token) h = cria_concat(b->g, cria_norm(b, embedding, "attn_norm"), h);
    cria_qkv p = cria_draft_place_qk(b, cria_project_qkv(b, h, heads), heads);
    x = cria_add(b->g, x, cria_dense(b, cria_attend(b, p, heads), "attn_output"));
    return cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU));
}

static void build(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    *d->out = (cria_draft_graphs){.type = "draft-eagle3", .method = CRIA_DRAFT_BY_FEATURES};
    fuse_features(d);
    cria_draft_next_graph(d, CRIA_DRAFT_ENCODER);

    cria_value embedding = cria_draft_embed(d), x = cria_import(b->g, b->d_model);
    while (cria_next_layer(b, x)) x = layer(b, embedding, x);
    cria_value hidden = cria_norm(b, x, "output_norm");
    cria_graph_export(b->g, cria_flag_or(b, "norm_output", false) ? hidden : x, CRIA_ROWS_OUTPUT);
    cria_draft_declare_logits(d, cria_draft_logits(d, hidden));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"enc.output_norm", "input_norm", NULL},
    {"blk.#.attn_norm_2", "layers.#.hidden_norm", NULL},
    {0},
};

static void import_tap_norms(cria_importer *im) {
    for (size_t i = 0; i < CRIA_MAX_TAPS; i++) {
        cria_name name = cria_name_of("fc_norm.%zu", i);
        cria_import_weights(im, (const cria_weight_name[]){{name.text, name.text, NULL}, {0}});
    }
}

static void import(cria_importer *im) {
    static const char *const switches[] = {"fc_norm", "norm_before_fc", "norm_before_residual", "norm_output"};
    cria_config_expect(im, "use_aux_hidden_state", "true");
    cria_import_decoder_settings(im);
    /* Only speculators trains with a window. Other configs may have kept their target's keys. */
    if (json_array_size(cria_config_find(im, "layer_types")) == im->n_blocks) cria_import_qwen_window(im);
    for (size_t i = 0; i < CRIA_COUNT(switches); i++)
        cria_set_flag(im, switches[i], cria_config_flag_or(im, switches[i], false));
    if (!cria_import_taps(im, "target_layer_ids", 1)) cria_import_taps(im, "eagle_aux_hidden_state_layer_ids", 0);
    cria_import_alias(im, "midlayer.", "layers.0.");
    import_tap_norms(im);
    cria_import_weights(im, NAMES);
    cria_import_drafter(im);
}

/* llama.cpp's converter reorders queries and keys as it does Llama's. */
static const cria_default DEFAULTS[] = {{"rope.pairs_neighbours", 1},
                                        {"max_position_embeddings", 2048},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 1e4},
                                        {"partial_rotary_factor", 1},
                                        {"attention.sliding_window", 0},
                                        {0}};

const cria_drafter_kind cria_eagle3 = {
    {"eagle3", .defaults = DEFAULTS, .import = import},
    {"LlamaForCausalLMEagle3", "Eagle3LlamaForCausalLM", "Eagle3Speculator", "Eagle3DraftModel", "Qwen3Eagle3Model"},
    build,
};
