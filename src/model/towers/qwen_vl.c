/* Qwen2.5-VL (Bai et al. 2025a), and Qwen3-VL (2025b), whose tower Qwen3.5 has too. A picture keeps its size, to the
 * nearest cell. Most of 2.5's layers attend within windows. 3 adds a table of positions, and also projects some of its
 * middle layers, for the language model's first ones. */
#include "model/import/kernel.h"
#include "model/tower_grid.h"

#include <math.h>

/* ---- Sizes ---- */

/* Published configs allow four times this, but attention's time grows with the square, and memory is set aside for the
 * largest image. It is llama.cpp's bound too, and a user can raise it. */
enum { USUAL_MAX_TOKENS = 4096 };

static void read_settings(cria_builder *b, cria_tower_settings *settings) {
    settings->cell_len = cria_count(b, "spatial_merge_size");
    settings->filter = CRIA_FILTER_BICUBIC;
    settings->min_pixels = cria_count(b, "image_min_pixels");
    settings->max_pixels = cria_count_or(b, "image_max_pixels", CRIA_MAX_COUNT);
    double cell = (double)settings->patch_len * settings->cell_len;
    settings->max_tokens = (uint32_t)fmin(fmax(floor(settings->max_pixels / (cell * cell)), 1), USUAL_MAX_TOKENS);
    settings->min_tokens = (uint32_t)fmin(ceil(settings->min_pixels / (cell * cell)), settings->max_tokens);
    settings->window_len = (uint32_t)((double)cria_count_or(b, "window_size", 0) / cell);
}

static cria_status lay_out(const cria_tower_settings *settings, cria_extent picture, cria_image_layout *out,
                           CRIA_UNUSED cria_error *err) {
    double cell = cria_cell_pixels(settings);
    cria_extent nearest = {rint(picture.width / cell), rint(picture.height / cell)}; /* Halves go to even. */
    *out = cria_one_tile(settings, cria_within_bounds(settings, picture, nearest));
    return CRIA_OK;
}

static void spell(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out) {
    cria_spell_tile("<|vision_start|>", placeholder, cria_tile_cells(settings, layout), "<|vision_end|>", out);
}

/* ---- Equations ---- */

/* The kernel spans two frames of a video, and a picture is both. */
static cria_value embed_patches(cria_builder *b) {
    cria_value pixels = cria_patch_pixels(b);
    cria_value first = cria_dense(b, pixels, "v.patch_embd");
    return cria_add(b->g, first, cria_linear(b->g, pixels, cria_weight(b, "v.patch_embd", ".weight.1")));
}

static cria_value attention(cria_builder *b, cria_value x, bool is_windowed) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_grid_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend_tile(b, p, heads, is_windowed), "attn_out");
}

static void encode_2_5(cria_builder *b) {
    cria_value x = embed_patches(b);
    while (cria_next_layer(b, x)) {
        bool is_windowed = (b->layer + 1) % cria_count(b, "n_wa_pattern") != 0;
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "ln1"), is_windowed));
        x = cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ln2"), CRIA_SILU));
    }
    cria_hand_over(b, cria_norm(b, x, "v.post_ln"));
}

/* The square table is stretched over the picture, corner to corner, and read between its rows. */
static void find_position(const cria_tower *tower, cria_extent patches, cria_point patch, cria_position_tap *taps) {
    size_t side = (size_t)sqrt((double)cria_tensor_n_rows(tower->position_table));
    float y = (float)(patch.y * (side - 1)) / (float)cria_max(patches.height - 1, 1), down = y - floorf(y);
    float x = (float)(patch.x * (side - 1)) / (float)cria_max(patches.width - 1, 1), across = x - floorf(x);
    size_t corner = (size_t)y * side + (size_t)x;
    taps[0] = (cria_position_tap){corner, (1 - down) * (1 - across)};
    taps[1] = (cria_position_tap){corner + 1, (1 - down) * across};
    taps[2] = (cria_position_tap){corner + side, down * (1 - across)};
    taps[3] = (cria_position_tap){corner + side + 1, down * across};
}

static cria_name deepstack(size_t layer, const char *part) {
    return cria_name_of("v.deepstack.%zu.%s", layer, part);
}

static bool has_deepstack(const cria_builder *b, size_t layer) {
    return cria_checkpoint_find(b->checkpoint, deepstack(layer, "fc1.weight").text) != NULL;
}

static void encode_3(cria_builder *b) {
    cria_value x = embed_patches(b);
    x = cria_add(b->g, x, cria_patch_position(b));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_centred_norm(b, x, "ln1"), false));
        x = cria_add(b->g, x, cria_mlp(b, cria_centred_norm(b, x, "ln2"), CRIA_GELU_TANH));
        if (has_deepstack(b, b->layer)) cria_hand_over(b, x);
    }
    cria_hand_over(b, cria_centred_norm(b, x, "v.post_ln"));
}

static void project(cria_builder *b) {
    size_t n_deep = 0;
    for (size_t layer = 0; layer < b->n_layers; layer++) n_deep += has_deepstack(b, layer);
    cria_give_rows(b, cria_projector_mlp(b, cria_cell(b, n_deep), "mm.0", "mm.2"));
    for (size_t layer = 0, i = 0; layer < b->n_layers; layer++) {
        if (!has_deepstack(b, layer)) continue;
        cria_value cell = cria_centred_norm(b, cria_cell(b, i++), deepstack(layer, "norm").text);
        cria_give_rows(b, cria_projector_mlp(b, cell, deepstack(layer, "fc1").text, deepstack(layer, "fc2").text));
    }
}

/* ---- From Hugging Face ---- */

static const cria_tensor *queries(cria_importer *im, const cria_tensor *all) {
    return cria_equal_part(im, all, cria_output_axis(all), 0, 3);
}

static const cria_tensor *keys(cria_importer *im, const cria_tensor *all) {
    return cria_equal_part(im, all, cria_output_axis(all), 1, 3);
}

static const cria_tensor *values(cria_importer *im, const cria_tensor *all) {
    return cria_equal_part(im, all, cria_output_axis(all), 2, 3);
}

static const cria_weight_name SHARED_NAMES[] = {
    {"v.patch_embd.weight", "visual.patch_embed.proj.weight", cria_first_frame},
    {"v.patch_embd.weight.1", "visual.patch_embed.proj.weight", cria_second_frame},
    {"v.blk.#.ln1", "visual.blocks.#.norm1", NULL},
    {"v.blk.#.attn_out", "visual.blocks.#.attn.proj", NULL},
    {"v.blk.#.ln2", "visual.blocks.#.norm2", NULL},
    {0},
};

static const cria_weight_name NAMES_2_5[] = {
    {"v.blk.#.attn_q", "visual.blocks.#.attn.qkv", queries},
    {"v.blk.#.attn_k", "visual.blocks.#.attn.qkv", keys},
    {"v.blk.#.attn_v", "visual.blocks.#.attn.qkv", values},
    {"v.blk.#.ffn_gate", "visual.blocks.#.mlp.gate_proj", NULL},
    {"v.blk.#.ffn_up", "visual.blocks.#.mlp.up_proj", NULL},
    {"v.blk.#.ffn_down", "visual.blocks.#.mlp.down_proj", NULL},
    {"v.post_ln", "visual.merger.ln_q", NULL},
    {"mm.0", "visual.merger.mlp.0", NULL},
    {"mm.2", "visual.merger.mlp.2", NULL},
    {0},
};

static const cria_weight_name NAMES_3[] = {
    {"v.patch_embd.bias", "visual.patch_embed.proj.bias", NULL},
    {"v.position_embd", "visual.pos_embed", NULL},
    {"v.blk.#.attn_qkv", "visual.blocks.#.attn.qkv", NULL},
    {"v.blk.#.ffn_up", "visual.blocks.#.mlp.linear_fc1", NULL},
    {"v.blk.#.ffn_down", "visual.blocks.#.mlp.linear_fc2", NULL},
    {"v.post_ln", "visual.merger.norm", NULL},
    {"mm.0", "visual.merger.linear_fc1", NULL},
    {"mm.2", "visual.merger.linear_fc2", NULL},
    {"v.deepstack.#.norm", "deepstack.#.norm", NULL},
    {"v.deepstack.#.fc1", "deepstack.#.linear_fc1", NULL},
    {"v.deepstack.#.fc2", "deepstack.#.linear_fc2", NULL},
    {0},
};

static void import_either(cria_importer *im, const char *activation) {
    static const cria_config_alias aliases[] = {
        {"num_hidden_layers", "depth"}, {"num_attention_heads", "num_heads"}, {0}};
    im->aliases = aliases;
    cria_config_expect(im, "temporal_patch_size", "2");
    cria_import_tower_sizes(im);
    cria_import_tower_activation(im, "hidden_act", activation);
    cria_import_grid_rope(im);
    cria_import_weights(im, SHARED_NAMES);
}

static void import_cells(cria_importer *im, const json_t *processor) {
    size_t patch_len = cria_config_count(im, "patch_size"), cell_len = cria_config_count(im, "spatial_merge_size");
    cria_set_count(im, "spatial_merge_size", cell_len);
    cria_turn_to_processor(im, processor);
    cria_config_expect_count(im, "patch_size", patch_len);
    cria_config_expect_count(im, "merge_size", cell_len);
    /* Whatever their names say, the edges are areas. The older keys go first. */
    size_t least = cria_config_count_or(im, "size.shortest_edge", (size_t)56 * 56);
    size_t most = cria_config_count_or(im, "size.longest_edge", (size_t)1280 * 28 * 28);
    cria_set_count(im, "image_min_pixels", cria_config_count_or(im, "min_pixels", least));
    cria_set_count(im, "image_max_pixels", cria_config_count_or(im, "max_pixels", most));
}

static void import_2_5(cria_importer *im, const json_t *processor) {
    import_either(im, "silu");
    const json_t *unwindowed = cria_config_find(im, "fullatt_block_indexes");
    size_t period = unwindowed ? (size_t)json_integer_value(json_array_get(unwindowed, 0)) + 1 : 8;
    bool is_regular = period > 0 && (!unwindowed || json_array_size(unwindowed) >= cria_max(im->n_blocks / period, 1));
    for (size_t i = 0; i < json_array_size(unwindowed); i++)
        is_regular &= (size_t)json_integer_value(json_array_get(unwindowed, i)) + 1 == (i + 1) * period;
    if (!is_regular)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: fullatt_block_indexes must list every nth layer");
    cria_set_count(im, "n_wa_pattern", period);
    cria_set_count(im, "window_size", cria_config_count(im, "window_size"));
    cria_import_weights(im, NAMES_2_5);
    import_cells(im, processor);
}

static void import_3(cria_importer *im, const json_t *processor) {
    import_either(im, "gelu_pytorch_tanh");
    size_t side = (size_t)sqrt((double)cria_config_count(im, "num_position_embeddings"));
    cria_set_count(im, "image_size", side * cria_config_count(im, "patch_size"));

    /* A folder numbers these mergers in the list's order, and GGUF by their layers. */
    const json_t *layers = cria_config_find(im, "deepstack_visual_indexes");
    bool is_deep[CRIA_MAX_LAYERS] = {0};
    for (size_t i = 0; i < cria_min(json_array_size(layers), im->n_blocks); i++) {
        size_t layer = (size_t)json_integer_value(json_array_get(layers, i));
        if (layer < im->n_blocks) is_deep[layer] = true;
        cria_import_alias(im, cria_name_of("visual.deepstack_merger_list.%zu.", i).text,
                          cria_name_of("deepstack.%zu.", layer).text);
    }
    cria_set_array(im, "is_deepstack_layers", CRIA_META_BOOL, is_deep, im->n_blocks);
    cria_import_weights(im, NAMES_3);
    import_cells(im, processor);
}

/* llama.cpp's converter leaves out the least area, so those here are the published ones. */
static const cria_default DEFAULTS_2_5[] = {{"num_hidden_layers", 32},
                                            {"num_attention_heads", 16},
                                            {"intermediate_size", 3420},
                                            {"patch_size", 14},
                                            {"image_size", 560},
                                            {"spatial_merge_size", 2},
                                            {"window_size", 112},
                                            {"layer_norm_eps", 1e-6},
                                            {"rope.freq_base", 1e4},
                                            {"image_min_pixels", 3136},
                                            {0}};
static const cria_default DEFAULTS_3[] = {{"num_hidden_layers", 27},   {"num_attention_heads", 16},
                                          {"hidden_size", 1152},       {"intermediate_size", 4304},
                                          {"patch_size", 16},          {"image_size", 768},
                                          {"spatial_merge_size", 2},   {"num_position_embeddings", 2304},
                                          {"layer_norm_eps", 1e-6},    {"rope.freq_base", 1e4},
                                          {"image_min_pixels", 65536}, {0}};

#define ALL                                                                                                            \
    .marker = "<|vision_start|><|image_pad|><|vision_end|>", .placeholders = "<|image_pad|>",                          \
    .read_settings = read_settings, .lay_out = lay_out, .spell = spell, .project = project
#define QWEN3 DEFAULTS_3, ALL, .import = import_3, .find_position = find_position, .encode = encode_3

const cria_tower_family cria_qwen_vl_towers[] = {
    {"qwen2.5vl_merger", "qwen2_5_vl", DEFAULTS_2_5, ALL, .import = import_2_5, .encode = encode_2_5},
    {"qwen3vl_merger", "qwen3_vl", QWEN3},
    {"qwen3vl_merger", "qwen3_vl_moe", QWEN3},
    {"qwen3vl_merger", "qwen3_5", QWEN3},
    {"qwen3vl_merger", "qwen3_5_moe", QWEN3},
    {0},
};
