#include "model/blocks.h"

#include <math.h>

/* ---- Layers ---- */

cria_value cria_scale_by(cria_builder *b, cria_value x, const char *name, const char *suffix) {
    return cria_mul(b->g, x, cria_constant(b->g, cria_weight(b, name, suffix)));
}

static cria_value add_any_bias(cria_builder *b, cria_value x, const char *name) {
    const cria_tensor *bias = cria_optional_weight(b, name, ".bias");
    return bias ? cria_add(b->g, x, cria_constant(b->g, bias)) : x;
}

cria_value cria_dense(cria_builder *b, cria_value x, const char *name) {
    const cria_tensor *weight = cria_weight(b, name, ".weight");
    /* GPTQ's act-order groups columns from all over a row, so its codes fit into blocks only in another order. */
    if (weight && weight->reordered && cria_width(b->g, x) == weight->shape[0]) {
        x = cria_spread(b->g, x, weight->places, weight->shape[0]);
        weight = weight->reordered;
    }
    x = cria_linear(b->g, x, weight);
    /* NVFP4 files scale each matrix as a whole. Their input scale is for 4-bit activations, which we never make. */
    if (cria_has_weight(b, name, ".scale")) x = cria_scale_by(b, x, name, ".scale");
    cria_optional_weight(b, name, ".input_scale");
    return add_any_bias(b, x, name);
}

cria_value cria_convolve(cria_builder *b, cria_value x, const char *name) {
    return add_any_bias(b, cria_causal_conv(b->g, x, cria_weight(b, name, ".weight")), name);
}

cria_value cria_norm_heads(cria_builder *b, cria_value x, size_t d_head, const char *name) {
    cria_norm_options options = {.group_width = d_head, .epsilon = cria_real(b, "attention.layer_norm_rms_epsilon")};
    if (name) options.weight = cria_weight(b, name, ".weight");
    return cria_rms_norm(b->g, x, options);
}

cria_value cria_norm(cria_builder *b, cria_value x, const char *name) {
    return cria_norm_heads(b, x, b->d_model, name);
}

cria_value cria_centred_norm(cria_builder *b, cria_value x, const char *name) {
    cria_norm_options options = {.epsilon = cria_real(b, "attention.layer_norm_epsilon")};
    options.weight = cria_weight(b, name, ".weight");
    options.bias = cria_optional_weight(b, name, ".bias");
    return cria_layer_norm(b->g, x, options);
}

cria_value cria_soft_cap(cria_builder *b, cria_value x, float cap) {
    return cap > 0 ? cria_scale(b, cria_activate(b->g, cria_scale(b, x, 1 / cap), CRIA_TANH), cap) : x;
}

/* ---- The two ends ---- */

static void expect_row_per_token(cria_builder *b, const cria_tensor *table) {
    if (table && table->shape[1] != b->n_vocab)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s has %zu rows, but the vocabulary has %zu tokens",
                        table->name, table->shape[1], b->n_vocab);
}

cria_value cria_look_up(cria_builder *b, const char *table) {
    const cria_tensor *rows = cria_weight(b, table, ".weight");
    expect_row_per_token(b, rows);
    return cria_embed(b->g, rows, CRIA_BY_TOKEN);
}

cria_value cria_see(cria_builder *b, cria_value x) {
    return b->n_image_parts ? cria_overlay(b->g, x, cria_import(b->g, b->d_model)) : x;
}

cria_value cria_add_deepstack(cria_builder *b, cria_value x) {
    if (b->layer + 1 >= b->n_image_parts) return x;
    return cria_overlay(b->g, x, cria_add(b->g, x, cria_import(b->g, b->d_model)));
}

static cria_value scaled_logits(cria_builder *b, cria_value hidden, float factor) {
    const char *name = cria_has_weight(b, "output", ".weight") ? "output" : "token_embd";
    expect_row_per_token(b, cria_weight(b, name, ".weight"));
    cria_value logits = cria_dense(b, hidden, name);
    if (factor != 1) logits = cria_scale(b, logits, factor);
    return cria_soft_cap(b, logits, cria_real_or(b, "final_logit_softcapping", 0));
}

cria_value cria_logits(cria_builder *b, cria_value hidden) {
    return scaled_logits(b, hidden, 1);
}

void cria_scaled_language_head(cria_builder *b, cria_value hidden, float factor) {
    cria_value logits = scaled_logits(b, hidden, factor);
    cria_graph_declare(b->g, CRIA_OUTPUT_HIDDEN, hidden);
    if (!b->g->is_encoder) cria_graph_declare(b->g, CRIA_OUTPUT_LOGITS, logits);
}

void cria_language_head(cria_builder *b, cria_value hidden) {
    cria_scaled_language_head(b, hidden, 1);
}

/* ---- Attention ---- */

/* The pattern is a flag for each layer, or a period whose last layer is global, or in some families its first. With
 * neither, every layer slides. */
static bool layer_slides(cria_builder *b) {
    static const char key[] = "attention.sliding_window_pattern";
    /* A list may end before the blocks that only a drafter runs, which are then global. */
    if (cria_is_per_layer(b, key)) return b->layer < cria_setting(b, key)->len && cria_flag_or(b, key, false);
    size_t period = cria_count_or(b, key, 0);
    return period == 0 || (b->layer + !cria_flag_or(b, "attention.global_layer_first", false)) % period != 0;
}

cria_heads cria_read_heads(cria_builder *b) {
    cria_heads heads = {.n_query = cria_count(b, "attention.head_count")};
    heads.n_kv = cria_count_or(b, "attention.head_count_kv", heads.n_query);
    heads.window = cria_count_or(b, "attention.sliding_window", 0);
    if (heads.window && !layer_slides(b)) heads.window = 0;
    heads.width = cria_count_or(b, "attention.key_length", cria_max(1, b->d_model / heads.n_query));
    if (heads.window) heads.width = cria_count_or(b, "attention.key_length_swa", heads.width);
    if (heads.width > CRIA_MAX_HEAD_WIDTH) {
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "a head is %zu wide; the limit is %d", heads.width, CRIA_MAX_HEAD_WIDTH);
        heads.width = 1;
    }
    heads.options.scale = 1 / sqrtf((float)heads.width);
    if (heads.window && b->g->is_encoder) { /* The setting is then the distance from one end to the other. */
        heads.window = heads.window / 2 + 1;
        heads.options.window_shape = CRIA_WINDOW_AROUND;
    }
    return heads;
}

cria_value cria_project(cria_builder *b, cria_value x, const char *name, size_t n_heads, size_t d_head) {
    x = cria_dense(b, x, name);
    if (cria_width(b->g, x) == n_heads * d_head) return x;
    return cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s has %zu rows, but the settings give %zu heads of %zu",
                           name, cria_width(b->g, x), n_heads, d_head);
}

cria_pair cria_project_pair(cria_builder *b, cria_value x, const char *both, const char *first, size_t first_width,
                            const char *second, size_t second_width) {
    cria_pair p;
    if (cria_has_weight(b, both, ".weight")) {
        x = cria_project(b, x, both, 1, first_width + second_width);
        p.first = cria_part(b, x, 0, first_width);
        p.second = cria_part(b, x, first_width, second_width);
    } else {
        p.first = cria_project(b, x, first, 1, first_width);
        p.second = cria_project(b, x, second, 1, second_width);
    }
    return p;
}

cria_qkv cria_project_qkv(cria_builder *b, cria_value x, cria_heads heads) {
    cria_qkv p;
    if (cria_has_weight(b, "attn_qkv", ".weight")) {
        cria_value all = cria_project(b, x, "attn_qkv", heads.n_query + 2 * heads.n_kv, heads.width);
        size_t q_width = heads.n_query * heads.width, kv_width = heads.n_kv * heads.width;
        p.q = cria_part(b, all, 0, q_width);
        p.k = cria_part(b, all, q_width, kv_width);
        p.v = cria_part(b, all, q_width + kv_width, kv_width);
    } else {
        p.q = cria_project(b, x, "attn_q", heads.n_query, heads.width);
        p.k = cria_project(b, x, "attn_k", heads.n_kv, heads.width);
        p.v = cria_project(b, x, "attn_v", heads.n_kv, heads.width);
    }
    return p;
}

cria_value cria_attend(cria_builder *b, cria_qkv p, cria_heads heads) {
    /* Phi-3's long models declare a window that no sequence can fill. A plain cache is smaller and easier to reuse. */
    size_t window = heads.window < cria_count(b, "context_length") ? heads.window : 0;
    cria_value cache = cria_cache_store(b->g, p.k, p.v, heads.n_kv, window);
    return cria_attention(b->g, p.q, cache, heads.options);
}

/* ---- Feed-forward ---- */

cria_value cria_gated(cria_builder *b, cria_value gate, cria_value up, cria_activation activation) {
    return cria_mul(b->g, cria_activate(b->g, gate, activation), up);
}

cria_value cria_mlp(cria_builder *b, cria_value x, cria_activation activation) {
    return cria_dense(b, cria_activate(b->g, cria_dense(b, x, "ffn_up"), activation), "ffn_down");
}

cria_value cria_gated_mlp(cria_builder *b, cria_value x, cria_activation activation) {
    cria_value gate = cria_dense(b, x, "ffn_gate");
    cria_value up = cria_dense(b, x, "ffn_up");
    return cria_dense(b, cria_gated(b, gate, up, activation), "ffn_down");
}

cria_value cria_fused_gated_mlp(cria_builder *b, cria_value x, cria_activation activation) {
    size_t width = cria_count(b, "feed_forward_length");
    cria_value both = cria_project(b, x, "ffn_up", 2, width);
    cria_value gate = cria_part(b, both, 0, width);
    cria_value up = cria_part(b, both, width, width);
    return cria_dense(b, cria_gated(b, gate, up, activation), "ffn_down");
}

cria_value cria_clamped_swiglu(cria_builder *b, cria_value gate, cria_value up) {
    const float alpha = 1.702F, limit = 7;
    gate = cria_clamp(b->g, gate, -INFINITY, limit);
    gate = cria_gated(b, cria_scale(b, gate, alpha), gate, CRIA_SIGMOID);
    return cria_mul(b->g, gate, cria_affine(b->g, cria_clamp(b->g, up, -limit, limit), 1, 1));
}
