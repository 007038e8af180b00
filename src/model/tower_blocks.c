#include "model/tower_blocks.h"

/* ---- The encoder ---- */

cria_value cria_patch_pixels(cria_builder *b) {
    size_t side = b->tower->settings.patch_len;
    return b->tower->pixels = cria_import(b->g, 3 * side * side);
}

cria_value cria_patch_position(cria_builder *b) {
    const cria_tensor *table = cria_weight(b, "v.position_embd", ".weight");
    if (table && !cria_type_is_float(table->type) && cria_type_describe(table->type)->block_len == 1)
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "tensor %s must be floats or quantised", table->name);
    b->tower->position_table = table;
    return b->tower->positions = cria_import(b->g, table ? table->shape[0] : 0);
}

static void describe_keeper(cria_builder *b, cria_qkv p, size_t n_heads) {
    cria_error err;
    if (cria_graph_create(&b->tower->keeper, &err) == CRIA_OK) {
        cria_graph *g = b->tower->keeper;
        cria_value keys = cria_import(g, cria_width(b->g, p.k));
        cria_cache_store(g, keys, cria_import(g, cria_width(b->g, p.v)), n_heads, 0);
        if (cria_graph_finish(g, &err) == CRIA_OK) return;
    }
    cria_graph_fail(b->g, err.status, "%s", err.message);
}

cria_value cria_attend_tile(cria_builder *b, cria_qkv p, cria_heads heads, bool is_windowed) {
    cria_tower *tower = b->tower;
    if (!tower->keeper && !cria_graph_failed(b->g)) describe_keeper(b, p, heads.n_kv);
    if (!tower->keeper || cria_graph_failed(b->g)) return (cria_value){0};
    cria_cache_layer kept = tower->keeper->cache_layers.data[0];
    if (kept.n_heads != heads.n_kv || cria_width(b->g, p.k) != kept.n_heads * kept.d_key ||
        cria_width(b->g, p.v) != kept.n_heads * kept.d_value)
        return cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "the tower's layers differ in their heads");

    cria_graph_export(b->g, p.k, CRIA_ROWS_ALL);
    cria_graph_export(b->g, p.v, CRIA_ROWS_ALL);
    cria_value result = cria_attention(b->g, p.q, cria_cache_borrow(b->g, tower->keeper, 0), heads.options);
    if (cria_array_push(&tower->attentions, (cria_tower_attention){p.k, p.v, result, is_windowed})) return result;
    return cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
}

void cria_hand_over(cria_builder *b, cria_value x) {
    cria_graph_export(b->g, x, CRIA_ROWS_ALL);
    if (!cria_array_push(&b->tower->handed_over, x)) cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
}

void cria_siglip(cria_builder *b) {
    cria_value x = cria_dense(b, cria_patch_pixels(b), "v.patch_embd");
    x = cria_add(b->g, x, cria_patch_position(b));
    while (cria_next_layer(b, x)) {
        cria_heads heads = cria_read_heads(b);
        cria_qkv p = cria_project_qkv(b, cria_centred_norm(b, x, "ln1"), heads);
        x = cria_add(b->g, x, cria_dense(b, cria_attend_tile(b, p, heads, false), "attn_out"));
        x = cria_add(b->g, x, cria_mlp(b, cria_centred_norm(b, x, "ln2"), CRIA_GELU_TANH));
    }
    cria_hand_over(b, cria_centred_norm(b, x, "v.post_ln"));
}

void cria_siglip_position(const cria_tower *tower, cria_extent patches, cria_point patch, cria_position_tap *taps) {
    (void)patches;
    size_t side = tower->settings.tile_len / tower->settings.patch_len;
    taps[0] = (cria_position_tap){patch.y * side + patch.x, 1};
}

/* ---- The projector ---- */

cria_value cria_cell(cria_builder *b, size_t index) {
    if (index < b->g->imports.len) return b->g->imports.data[index];
    return cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "the tower's projector lacks an input");
}

cria_value cria_cell_mean(cria_builder *b, size_t index) {
    size_t n_patches = (size_t)b->tower->settings.cell_len * b->tower->settings.cell_len;
    return cria_scale(b, cria_add_parts(b->g, cria_cell(b, index), n_patches), 1 / (float)n_patches);
}

cria_value cria_projector_mlp(cria_builder *b, cria_value x, const char *up, const char *down) {
    return cria_dense(b, cria_activate(b->g, cria_dense(b, x, up), CRIA_GELU_ERF), down);
}

void cria_give_rows(cria_builder *b, cria_value x) {
    cria_graph_export(b->g, x, CRIA_ROWS_ALL);
}

/* ---- Prompts ---- */

void cria_spell_rows(cria_str placeholder, size_t n_rows, cria_buffer *out) {
    for (size_t i = 0; i < n_rows; i++) cria_buffer_append(out, placeholder);
}

void cria_spell_tile(const char *before, cria_str placeholder, cria_extent cells, const char *after, cria_buffer *out) {
    cria_buffer_append(out, cria_str_of(before));
    cria_spell_rows(placeholder, cria_area(cells), out);
    cria_buffer_append(out, cria_str_of(after));
}
