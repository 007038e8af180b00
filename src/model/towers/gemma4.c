/* Gemma 4. A picture keeps its shape, and is scaled up or down to a budget of cells. The encoder's layers are the
 * language model's, with a rope over y and x. The unified 12B has no layers: each cell is one large patch. */
#include "model/import/kernel.h"
#include "model/tower_grid.h"

#include <math.h>

/* ---- Sizes ---- */

static void read_settings(cria_builder *b, cria_tower_settings *settings) {
    settings->cell_len = cria_count(b, "projector.scale_factor");
    settings->filter = CRIA_FILTER_BICUBIC;
    settings->max_tokens = cria_count(b, "image_max_tokens");
    if (b->n_layers == 0) {
        settings->patch_len *= settings->cell_len;
        settings->cell_len = 1;
    }
    const cria_tensor *tables = cria_weight(b, "v.position_embd", ".weight");
    if (tables && (tables->shape[2] != 2 || tables->shape[1] < settings->cell_len))
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s must be a table for x and one for y", tables->name);
    if (tables) settings->longest_edge = cria_min(tables->shape[1] * settings->patch_len, CRIA_TOWER_MAX_SIDE);
}

static cria_status lay_out(const cria_tower_settings *settings, cria_extent picture, cria_image_layout *out,
                           CRIA_UNUSED cria_error *err) {
    double cell = cria_cell_pixels(settings),
           longest = fmin(floor(settings->longest_edge / cell), settings->max_tokens);
    double scale = sqrt(settings->max_tokens * cell * cell / (double)cria_area(picture));
    double width = floor(scale * picture.width / cell), height = floor(scale * picture.height / cell);
    /* A side of less than a cell gets one, and the other then has all the budget. */
    *out = cria_one_tile(settings, (cria_extent){fmin(fmax(width, 1), longest), fmin(fmax(height, 1), longest)});
    return CRIA_OK;
}

static void spell(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out) {
    cria_spell_tile("<|image>", placeholder, cria_tile_cells(settings, layout), "<image|>", out);
}

/* ---- Equations ---- */

static void find_position(const cria_tower *tower, CRIA_UNUSED cria_extent patches, cria_point patch,
                          cria_position_tap *taps) {
    taps[0] = (cria_position_tap){patch.x, 1};
    taps[1] = (cria_position_tap){tower->position_table->shape[1] + patch.y, 1};
}

static float limit_or(cria_builder *b, const char *name, const char *suffix, float limit) {
    const cria_tensor *scalar = cria_optional_weight(b, name, suffix);
    if (scalar && scalar->shape[0] == 1 && cria_tensor_n_rows(scalar) == 1)
        cria_read_vector(b, scalar, &limit);
    else if (scalar)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s must be one number", scalar->name);
    return limit;
}

static cria_value clip(cria_builder *b, cria_value x, const char *name, const char *low_name, const char *high_name) {
    float low = limit_or(b, name, low_name, -INFINITY), high = limit_or(b, name, high_name, INFINITY);
    return isinf(low) && isinf(high) ? x : cria_clamp(b->g, x, low, high);
}

/* E2B and E4B were trained with limits on both sides of each matrix. */
static cria_value clipped(cria_builder *b, cria_value x, const char *name) {
    x = cria_dense(b, clip(b, x, name, ".input_min", ".input_max"), name);
    return clip(b, x, name, ".output_min", ".output_max");
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = 1;
    cria_rotary rotary = cria_read_grid_rotary(b, heads, CRIA_ROPE_HALVES);
    cria_qkv p;
    p.q = cria_norm_heads(b, clipped(b, x, "attn_q"), heads.width, "attn_q_norm");
    p.k = cria_norm_heads(b, clipped(b, x, "attn_k"), heads.width, "attn_k_norm");
    p.v = cria_norm_heads(b, clipped(b, x, "attn_v"), heads.width, NULL);
    return clipped(b, cria_attend_tile(b, cria_rotate_qk(b, p, &rotary), heads, false), "attn_out");
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    cria_value gate = clipped(b, x, "ffn_gate");
    cria_value up = clipped(b, x, "ffn_up");
    return clipped(b, cria_gated(b, gate, up, CRIA_GELU_TANH), "ffn_down");
}

static void encode(cria_builder *b) {
    cria_value x = cria_dense(b, cria_affine(b->g, cria_patch_pixels(b), 2, -1), "v.patch_embd");
    x = cria_add(b->g, x, cria_patch_position(b));
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, cria_norm(b, attention(b, cria_norm(b, x, "ln1")), "attn_post_norm"));
        x = cria_add(b->g, x, cria_norm(b, feed_forward(b, cria_norm(b, x, "ln2")), "ffn_post_norm"));
        if (cria_has_weight(b, "out_scale", ".weight")) x = cria_scale_by(b, x, "out_scale", ".weight");
    }
    cria_hand_over(b, x);
}

static void embed(cria_builder *b, cria_value x) {
    cria_give_rows(b, clipped(b, cria_norm(b, x, NULL), "mm.input_projection"));
}

static cria_value minus(cria_builder *b, cria_value x, const char *vector) {
    x = cria_scale(b, x, -1);
    return cria_scale(b, cria_add(b->g, x, cria_constant(b->g, cria_weight(b, vector, ""))), -1);
}

static void project(cria_builder *b) {
    cria_value x = cria_scale(b, cria_cell_mean(b, 0), sqrtf((float)b->d_model));
    if (cria_has_weight(b, "v.std_bias", "")) x = cria_scale_by(b, minus(b, x, "v.std_bias"), "v.std_scale", "");
    embed(b, x);
}

/* The epsilon is PyTorch's default, and not the config's. */
static cria_value patch_norm(cria_builder *b, cria_value x, const char *name) {
    cria_norm_options options = {.weight = cria_weight(b, name, ".weight"), .epsilon = 1e-5F};
    options.bias = cria_weight(b, name, ".bias");
    return cria_layer_norm(b->g, x, options);
}

static void encode_unified(cria_builder *b) {
    cria_value x = patch_norm(b, cria_patch_pixels(b), "v.patch_norm.1");
    x = patch_norm(b, cria_dense(b, x, "v.patch_embd"), "v.patch_norm.2");
    cria_hand_over(b, patch_norm(b, cria_add(b->g, x, cria_patch_position(b)), "v.patch_norm.3"));
}

static void project_unified(cria_builder *b) {
    embed(b, cria_cell(b, 0));
}

/* A stored head's quarters are x, x, y, y, and each half has a rope of its own. As y, x, y, x they share one. */
static const cria_tensor *mend(cria_importer *im, const cria_tensor *tensor) {
    static const size_t quarters[] = {2, 0, 3, 1};
    const cria_tensor *head = cria_checkpoint_find(im->stored, "v.blk.0.attn_q_norm.weight");
    bool turns = strstr(tensor->name, ".attn_q") || strstr(tensor->name, ".attn_k");
    if (!turns || !strstr(tensor->name, ".weight") || !head || head->shape[0] < 4) return tensor;

    cria_axis axis = cria_output_axis(tensor);
    size_t len = tensor->shape[axis], quarter = head->shape[0] / 4;
    size_t *order = cria_import_alloc(im, len, sizeof *order);
    for (size_t i = 0; order && i < len; i++)
        order[i] = i - i % (4 * quarter) + quarters[i / quarter % 4] * quarter + i % quarter;
    return cria_gather(im, tensor, axis, order, len);
}

/* ---- From Hugging Face ---- */

/* In a folder a patch's channels come last. */
static const cria_tensor *channels_first(cria_importer *im, const cria_tensor *tensor) {
    cria_interleaving pixels = {.n_groups = tensor->shape[0] / 3, .group_len = 3, .item_len = 1};
    return cria_interleave(im, tensor, CRIA_ALONG_ROW, pixels);
}

static const cria_tensor *as_kernel(cria_importer *im, const cria_tensor *matrix) {
    size_t side = cria_config_count(im, "patch_size");
    return cria_recut(im, channels_first(im, matrix), 4, (size_t[]){side, side, 3, matrix->shape[1]});
}

/* The unified model stores each position's x and y side by side. */
static const cria_tensor *table_by_table(cria_importer *im, const cria_tensor *pairs) {
    cria_interleaving positions = {.n_groups = pairs->shape[2], .group_len = 2, .item_len = 1};
    const cria_tensor *rows = cria_interleave(im, cria_squeeze(im, pairs), CRIA_ACROSS_ROWS, positions);
    return cria_reshape(im, rows, 3, (size_t[]){pairs->shape[0], pairs->shape[2], 2});
}

static const cria_weight_name NAMES[] = {
    {"v.patch_embd", "vision_tower.patch_embedder.input_proj", as_kernel},
    {"v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table", NULL},
    {"v.blk.#.ln1", "vision_tower.encoder.layers.#.input_layernorm", NULL},
    {"v.blk.#.attn_q_norm", "vision_tower.encoder.layers.#.self_attn.q_norm", NULL},
    {"v.blk.#.attn_k_norm", "vision_tower.encoder.layers.#.self_attn.k_norm", NULL},
    {"v.blk.#.attn_post_norm", "vision_tower.encoder.layers.#.post_attention_layernorm", NULL},
    {"v.blk.#.ln2", "vision_tower.encoder.layers.#.pre_feedforward_layernorm", NULL},
    {"v.blk.#.ffn_post_norm", "vision_tower.encoder.layers.#.post_feedforward_layernorm", NULL},
    {"v.blk.#.out_scale.weight", "vision_tower.encoder.layers.#.layer_scalar", NULL},
    {"v.std_bias", "vision_tower.std_bias", NULL},
    {"v.std_scale", "vision_tower.std_scale", NULL},
    {"mm.input_projection", "embed_vision.embedding_projection", NULL},
    {0},
};

static const cria_weight_name UNIFIED_NAMES[] = {
    {"v.patch_norm.1", "vision_embedder.patch_ln1", channels_first},
    {"v.patch_embd.weight", "vision_embedder.patch_dense.weight", channels_first},
    {"v.patch_embd.bias", "vision_embedder.patch_dense.bias", NULL},
    {"v.patch_norm.2", "vision_embedder.patch_ln2", NULL},
    {"v.position_embd.weight", "vision_embedder.pos_embedding", table_by_table},
    {"v.patch_norm.3", "vision_embedder.pos_norm", NULL},
    {"mm.input_projection", "embed_vision.embedding_projection", NULL},
    {"mm.input_projection", "embed_vision.multimodal_embedder.embedding_projection", NULL},
    {0},
};

static void import_clipped(cria_importer *im, const char *gguf, const char *stored) {
    static const char *const parts[][2] = {{"weight", "linear.weight"},
                                           {"input_min", "input_min"},
                                           {"input_max", "input_max"},
                                           {"output_min", "output_min"},
                                           {"output_max", "output_max"}};
    for (size_t i = 0; i < CRIA_COUNT(parts); i++) {
        cria_name ours = cria_name_of("v.blk.#.%s.%s", gguf, parts[i][0]);
        cria_name theirs = cria_name_of("vision_tower.encoder.layers.#.%s.%s", stored, parts[i][1]);
        cria_import_weights(im, (cria_weight_name[]){{ours.text, theirs.text, NULL}, {0}});
    }
}

static void import_cells(cria_importer *im, const json_t *processor) {
    size_t patch_len = cria_config_count(im, "patch_size"), cell_len = cria_config_count(im, "pooling_kernel_size");
    cria_set_count(im, "patch_size", patch_len);
    cria_set_count(im, "image_size", cria_config_count(im, "image_size")); /* llama.cpp needs some number here. */
    cria_set_count(im, "projector.scale_factor", cell_len);
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "rms_norm_eps"));
    cria_turn_to_processor(im, processor);
    cria_config_expect_count(im, "patch_size", patch_len);
    cria_config_expect_count(im, "pooling_kernel_size", cell_len);
    cria_set_count(im, "image_max_tokens", cria_config_count_or(im, "max_soft_tokens", 280));
}

static void import(cria_importer *im, const json_t *processor) {
    cria_import_tower_sizes(im);
    cria_import_tower_activation(im, "hidden_activation", "gelu_pytorch_tanh");
    cria_set_count(im, "attention.head_count_kv", cria_config_count(im, "num_key_value_heads"));
    cria_set_count(im, "attention.key_length", cria_config_count(im, "head_dim"));
    cria_import_grid_rope(im);
    cria_import_weights(im, NAMES);
    import_clipped(im, "attn_q", "self_attn.q_proj");
    import_clipped(im, "attn_k", "self_attn.k_proj");
    import_clipped(im, "attn_v", "self_attn.v_proj");
    import_clipped(im, "attn_out", "self_attn.o_proj");
    import_clipped(im, "ffn_gate", "mlp.gate_proj");
    import_clipped(im, "ffn_up", "mlp.up_proj");
    import_clipped(im, "ffn_down", "mlp.down_proj");
    const json_t *text = json_object_get(im->root, "text_config");
    if (json_integer_value(json_object_get(text, "pad_token_id")) != 0) /* Images look up its per-layer embeddings. */
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: pad_token_id must be 0, as in published models");
    import_cells(im, processor);
}

static void import_unified(cria_importer *im, const json_t *processor) {
    cria_set_count(im, "embedding_length", cria_config_count(im, "mm_embed_dim"));
    cria_set_count(im, "block_count", 0);
    cria_set_count(im, "feed_forward_length", 0);
    cria_set_count(im, "attention.head_count", 0);
    cria_import_alias(im, "embed_vision.", "vision_embedder."); /* As transformers holds them. */
    cria_import_weights(im, UNIFIED_NAMES);
    import_cells(im, processor);
}

static const cria_default DEFAULTS[] = {
    {"hidden_size", 768},          {"intermediate_size", 3072},
    {"num_hidden_layers", 16},     {"num_attention_heads", 12},
    {"num_key_value_heads", 12},   {"head_dim", 64},
    {"mm_embed_dim", 3840},        {"patch_size", 16},
    {"pooling_kernel_size", 3},    {"rms_norm_eps", 1e-6},
    {"projector.scale_factor", 3}, {"image_max_tokens", 280},
    {"rope.freq_base", 100},       {"image_size", 224},
    {"layer_norm_eps", 1e-6},      {0},
};

#define BOTH                                                                                                           \
    .defaults = DEFAULTS, .marker = "<|image|>", .placeholders = "<|image|>", .read_settings = read_settings,          \
    .lay_out = lay_out, .spell = spell, .find_position = find_position

const cria_tower_family cria_gemma4_towers[] = {
    {"gemma4v", "gemma4", BOTH, .import = import, .mend = mend, .encode = encode, .project = project},
    {"gemma4uv", "gemma4_unified", BOTH, .import = import_unified, .encode = encode_unified,
     .project = project_unified},
    {0},
};
