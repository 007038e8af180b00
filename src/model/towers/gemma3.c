/* Gemma 3 (Gemma Team 2025). SigLIP reads the picture stretched to a square, and each cell's patches are averaged. */
#include "model/tower_blocks.h"

#include <math.h>

/* ---- Sizes ---- */

static void read_settings(cria_builder *b, cria_tower_settings *settings) {
    settings->tile_len = cria_count(b, "image_size");
    settings->cell_len = cria_count(b, "projector.scale_factor");
    settings->filter = CRIA_FILTER_BILINEAR;
}

static cria_status lay_out(const cria_tower_settings *settings, CRIA_UNUSED cria_extent picture, cria_image_layout *out,
                           CRIA_UNUSED cria_error *err) {
    cria_extent square = {settings->tile_len, settings->tile_len};
    *out = (cria_image_layout){.resized = square, .tile = square};
    return CRIA_OK;
}

static void spell(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out) {
    cria_spell_tile("\n\n<start_of_image>", placeholder, cria_tile_cells(settings, layout), "<end_of_image>\n\n", out);
}

/* ---- Equations ---- */

static void project(cria_builder *b) {
    cria_give_rows(b, cria_dense(b, cria_norm(b, cria_cell_mean(b, 0), "mm.soft_emb_norm"), "mm.input_projection"));
}

/* Files keep this matrix as transformers does, which multiplies it from the other side. */
static const cria_tensor *mend(cria_importer *im, const cria_tensor *tensor) {
    if (strcmp(tensor->name, "mm.input_projection.weight") != 0) return tensor;
    return cria_transpose(im, cria_without_blocks(im, tensor));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm", cria_plus_one},
    {"mm.input_projection.weight", "multi_modal_projector.mm_input_projection_weight", NULL},
    {0},
};

static void import(cria_importer *im, const json_t *processor) {
    cria_import_tower_sizes(im);
    cria_import_tower_activation(im, "hidden_act", "gelu_pytorch_tanh");
    size_t side = cria_config_count(im, "image_size"), n_patches = side / cria_config_count(im, "patch_size");
    cria_import_alias(im, "vision_tower.", "vision_model."); /* As transformers 5 names them. */
    cria_import_alias(im, "vision_tower.vision_model.", "vision_model.");
    cria_import_weights(im, cria_siglip_names);
    cria_import_weights(im, NAMES);
    cria_import_ignore(im, ".head."); /* SigLIP's own pooling. */

    im->config = im->root;
    size_t n_cells = (size_t)sqrt((double)cria_config_count_or(im, "mm_tokens_per_image", 256));
    cria_set_count(im, "projector.scale_factor", n_patches / n_cells);
    cria_turn_to_processor(im, processor);
    cria_config_expect(im, "do_pan_and_scan", "false");
    cria_config_expect_count(im, "size.height", side);
    cria_config_expect_count(im, "size.width", side);
}

static const cria_default DEFAULTS[] = {
    {"hidden_size", 768},        {"intermediate_size", 3072},   {"num_hidden_layers", 12},
    {"num_attention_heads", 12}, {"image_size", 224},           {"patch_size", 16},
    {"layer_norm_eps", 1e-6},    {"projector.scale_factor", 4}, {0}};

const cria_tower_family cria_gemma3_towers[] = {
    {
        .name = "gemma3",
        .model_type = "gemma3",
        .defaults = DEFAULTS,
        .marker = "<start_of_image>",
        .placeholders = "<image_soft_token> <pad>", /* The first lies past the vocabulary of older files. */
        .import = import,
        .mend = mend,
        .read_settings = read_settings,
        .lay_out = lay_out,
        .spell = spell,
        .find_position = cria_siglip_position,
        .encode = cria_siglip,
        .project = project,
    },
    {0},
};
