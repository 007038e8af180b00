/* Pixtral (Agrawal et al. 2024): Llama's layers over the patches of a picture in its own shape, with a token after each
 * line of rows. Mistral 3 merges each cell's patches with one more matrix. */
#include "base/elementary.h"
#include "model/tower_grid.h"

#include <math.h>

/* ---- Sizes ---- */

static void read_settings(cria_builder *b, cria_tower_settings *settings) {
    settings->cell_len = cria_count_or(b, "spatial_merge_size", 1);
    settings->filter = CRIA_FILTER_BICUBIC;
    settings->longest_edge = cria_count_or(b, "preproc_image_size", cria_count(b, "image_size"));
    size_t side = cria_ceil_div(settings->longest_edge, (size_t)settings->patch_len * settings->cell_len);
    settings->max_tokens = cria_min(side * side, UINT32_MAX);
}

static cria_status lay_out(const cria_tower_settings *settings, cria_extent picture, cria_image_layout *out,
                           CRIA_UNUSED cria_error *err) {
    double cell = cria_cell_pixels(settings),
           excess = fmax(fmax(picture.width, picture.height) / settings->longest_edge, 1);
    double width = fmax(floor(picture.width / excess), 1), height = fmax(floor(picture.height / excess), 1);
    cria_extent cells = {ceil(width / cell), ceil(height / cell)};
    *out = cria_one_tile(settings, cria_within_bounds(settings, picture, cells));
    return CRIA_OK;
}

static void spell(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out) {
    cria_extent cells = cria_tile_cells(settings, layout);
    for (size_t line = 1; line <= cells.height; line++) {
        cria_spell_rows(placeholder, cells.width, out);
        cria_buffer_printf(out, "%s", line < cells.height ? "[IMG_BREAK]" : "[IMG_END]");
    }
}

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_grid_rotary(b, heads, CRIA_ROPE_ADJACENT);
    /* Of a head's usual frequencies, y has the even ones and x the odd. */
    double step = cria_pow(cria_real(b, "rope.freq_base"), -2 / (double)heads.width);
    for (size_t i = rotary.n_pairs / 2; i < rotary.n_pairs; i++) rotary.frequencies[i] *= step;
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend_tile(b, p, heads, false), "attn_out");
}

static bool merges_patches(const cria_builder *b) {
    return cria_has_weight(b, "mm.patch_merger", ".weight");
}

static void encode(cria_builder *b) {
    bool uses_gelu = false;
    cria_metadata_bool(&b->checkpoint->metadata, "clip.use_gelu", &uses_gelu, NULL);
    cria_value x = cria_norm(b, cria_dense(b, cria_patch_pixels(b), "v.patch_embd"), "v.pre_ln");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "ln1")));
        x = cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ln2"), uses_gelu ? CRIA_GELU_ERF : CRIA_SILU));
    }
    if (merges_patches(b)) {
        cria_norm_options options = {.weight = cria_weight(b, "mm.input_norm", ".weight")};
        options.epsilon = cria_real(b, "projector.norm_epsilon");
        x = cria_rms_norm(b->g, x, options);
    }
    cria_hand_over(b, x);
}

static void project(cria_builder *b) {
    cria_value x = cria_cell(b, 0);
    if (merges_patches(b)) x = cria_dense(b, x, "mm.patch_merger");
    cria_give_rows(b, cria_projector_mlp(b, x, "mm.1", "mm.2"));
}

/* The merger is stored for a cell that goes channel by channel. [IMG_BREAK] is an ordinary token here. */
static const cria_tensor *mend(cria_importer *im, const cria_tensor *tensor) {
    if (strcmp(tensor->name, "v.token_embd.img_break") == 0) return NULL;
    if (strcmp(tensor->name, "mm.patch_merger.weight") != 0) return tensor;
    size_t d_model = cria_max(tensor->shape[1], 1);
    cria_interleaving channels = {.n_groups = d_model, .group_len = tensor->shape[0] / d_model, .item_len = 1};
    return cria_interleave(im, cria_without_blocks(im, tensor), CRIA_ALONG_ROW, channels);
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"v.patch_embd", "vision_tower.patch_conv", NULL},
    {"v.pre_ln", "vision_tower.ln_pre", NULL},
    {"v.blk.#.ln1", "vision_tower.transformer.layers.#.attention_norm", NULL},
    {"v.blk.#.attn_q", "vision_tower.transformer.layers.#.attention.q_proj", cria_pair_neighbours},
    {"v.blk.#.attn_k", "vision_tower.transformer.layers.#.attention.k_proj", cria_pair_neighbours},
    {"v.blk.#.attn_v", "vision_tower.transformer.layers.#.attention.v_proj", NULL},
    {"v.blk.#.attn_out", "vision_tower.transformer.layers.#.attention.o_proj", NULL},
    {"v.blk.#.ln2", "vision_tower.transformer.layers.#.ffn_norm", NULL},
    {"v.blk.#.ffn_gate", "vision_tower.transformer.layers.#.feed_forward.gate_proj", NULL},
    {"v.blk.#.ffn_up", "vision_tower.transformer.layers.#.feed_forward.up_proj", NULL},
    {"v.blk.#.ffn_down", "vision_tower.transformer.layers.#.feed_forward.down_proj", NULL},
    {"mm.input_norm", "multi_modal_projector.norm", NULL},
    {"mm.patch_merger", "multi_modal_projector.patch_merger.merging_layer", NULL},
    {"mm.1", "multi_modal_projector.linear_1", NULL},
    {"mm.2", "multi_modal_projector.linear_2", NULL},
    {0},
};

static void import(cria_importer *im, const json_t *processor) {
    cria_config_expect(im, "model_type", "pixtral"); /* Other LLaVAs have other towers. */
    cria_import_tower_sizes(im);
    cria_import_tower_activation(im, "hidden_act", "gelu|silu");
    cria_import_grid_rope(im);
    cria_import_weights(im, NAMES);

    im->config = im->root;
    cria_config_expect(im, "projector_hidden_act", "gelu");
    cria_config_expect(im, "vision_feature_layer", "-1");
    cria_config_expect(im, "vision_feature_select_strategy", "full");
    if (cria_checkpoint_find(im->out, "mm.patch_merger.weight")) {
        cria_set_count(im, "spatial_merge_size", cria_config_count_or(im, "spatial_merge_size", 2));
        cria_set_real(im, "projector.norm_epsilon", cria_config_real_or(im, "text_config.rms_norm_eps", 1e-5));
    }
    cria_turn_to_processor(im, processor);
    cria_config_expect(im, "size.height", "");
    cria_set_count(im, "preproc_image_size", cria_config_count_or(im, "size.longest_edge", 1024));
}

static const cria_default DEFAULTS[] = {{"hidden_size", 1024},     {"intermediate_size", 4096},
                                        {"num_hidden_layers", 24}, {"num_attention_heads", 16},
                                        {"image_size", 1024},      {"patch_size", 16},
                                        {"layer_norm_eps", 1e-5},  {"projector.norm_epsilon", 1e-5},
                                        {"rope.freq_base", 1e4},   {0}};

#define PIXTRAL(type)                                                                                                  \
    {                                                                                                                  \
        "pixtral", type, DEFAULTS, .marker = "[IMG]", .placeholders = "[IMG]", .breaks_lines = true, .import = import, \
                                   .mend = mend, .read_settings = read_settings, .lay_out = lay_out, .spell = spell,   \
                                   .encode = encode, .project = project                                                \
    }

const cria_tower_family cria_pixtral_towers[] = {PIXTRAL("mistral3"), PIXTRAL("llava"), {0}};
