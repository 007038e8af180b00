/* GLM-4 (GLM Team 2024) and the language model of GLM-OCR. There is a norm on each side of attention and of the MLP,
 * and the gate and the up projection are one matrix. */
#include "model/import/derive.h"
#include "model/mtp.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    /* The rope pairs neighbours, but GGUF reorders the heads of a model that shares its pairs out among axes. */
    bool has_axes = cria_is_per_layer(b, "rope.dimension_sections");
    cria_rotary rotary = cria_read_rotary(b, heads, has_axes ? CRIA_ROPE_HALVES : CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_rotate_qk(b, cria_project_qkv(b, x, heads), &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static cria_value layer(cria_builder *b, cria_value x) {
    cria_value h = attention(b, cria_norm(b, x, "attn_norm"));
    x = cria_add(b->g, x, cria_norm(b, h, "post_attention_norm"));
    h = cria_fused_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU);
    return cria_add(b->g, x, cria_norm(b, h, "post_ffw_norm"));
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static const cria_mtp MTP = {.layer = layer};

/* ---- From Hugging Face ---- */

/* In each head, the first numbers of all pairs, then their second numbers, then those that do not turn. */
static const cria_tensor *pair_halves(cria_importer *im, const cria_tensor *tensor) {
    if (!cria_config_find(im, "mrope_section")) return tensor;
    cria_axis axis = cria_output_axis(tensor);
    size_t len = tensor->shape[axis], d_head = cria_config_head_width(im);
    size_t *order = cria_import_alloc(im, len, sizeof *order);
    if (!order || len % d_head) return tensor;
    size_t n_pairs = (size_t)((double)d_head * cria_config_real(im, "partial_rotary_factor")) / 2;
    for (size_t i = 0; i < len; i++) {
        size_t at = i % d_head;
        order[i] = at < 2 * n_pairs ? i - at + 2 * (at % n_pairs) + at / n_pairs : i;
    }
    return cria_gather(im, tensor, axis, order, len);
}

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_q", "layers.#.self_attn.q_proj", pair_halves},
    {"blk.#.attn_k", "layers.#.self_attn.k_proj", pair_halves},
    {"blk.#.post_attention_norm", "layers.#.post_self_attn_layernorm", NULL},
    {"blk.#.ffn_up", "layers.#.mlp.gate_up_proj", NULL},
    {"blk.#.post_ffw_norm", "layers.#.post_mlp_layernorm", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_settings(im);
    cria_import_rope_sections(im);
    cria_import_mtp(im, NULL);
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default GLM4[] = {{"num_key_value_heads", 2},
                                    {"head_dim", 128},
                                    {"rms_norm_eps", 1.5625e-7},
                                    {"rope_theta", 1e4},
                                    {"partial_rotary_factor", 0.5},
                                    {"nextn_predict_layers", 0},
                                    {0}};
static const cria_default OCR[] = {
    {"num_key_value_heads", 8}, {"rms_norm_eps", 1e-5}, {"rope_theta", 1e4}, {"partial_rotary_factor", 1}, {0}};

const cria_architecture cria_glm4[] = {
    {"glm4", "glm4", GLM4, import, build, &MTP},
    {"glm4", "glm_ocr_text", OCR, import, build, &MTP},
    {0},
};
