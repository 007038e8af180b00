#include "model/latent.h"

#include "model/import/derive.h"

#include <math.h>

/* ---- Equations ---- */

static cria_latent read_sizes(cria_builder *b) {
    size_t d_head = cria_count(b, "attention.key_length_mla"), d_rope = cria_count_or(b, "rope.dimension_count", 0);
    size_t widest = cria_max(d_head, cria_count(b, "attention.kv_lora_rank"));
    if (widest > CRIA_MAX_HEAD_WIDTH)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "a head or its latent is %zu wide; the limit is %d", widest,
                        CRIA_MAX_HEAD_WIDTH);
    if (d_rope >= d_head)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT,
                        "rope.dimension_count is %zu, but must be less than attention.key_length_mla, %zu", d_rope,
                        d_head);
    if (cria_graph_failed(b->g)) d_rope = 0;
    cria_heads heads = {.n_query = cria_count(b, "attention.head_count"), .n_kv = 1, .width = d_rope};
    heads.options.scale = 1 / sqrtf((float)d_head);
    return (cria_latent){heads, .d_plain = d_head - d_rope};
}

static cria_value normalise(cria_builder *b, cria_value x, const char *name, float epsilon) {
    return cria_rms_norm(b->g, x, (cria_norm_options){.weight = cria_weight(b, name, ".weight"), .epsilon = epsilon});
}

cria_latent cria_project_latent(cria_builder *b, cria_value x, float epsilon) {
    cria_latent l = read_sizes(b);
    size_t d_rope = l.heads.width, rank = cria_count(b, "attention.kv_lora_rank");
    if (cria_has_weight(b, "attn_q_a", ".weight")) {
        l.query_latent = normalise(b, cria_dense(b, x, "attn_q_a"), "attn_q_a_norm", epsilon);
        l.q = cria_project(b, l.query_latent, "attn_q_b", l.heads.n_query, l.d_plain + d_rope);
    } else {
        l.q = cria_project(b, x, "attn_q", l.heads.n_query, l.d_plain + d_rope);
    }
    cria_value both = cria_project(b, x, "attn_kv_a_mqa", 1, rank + d_rope);
    l.latent = normalise(b, cria_part(b, both, 0, rank), "attn_kv_a_norm", epsilon);
    if (d_rope) l.k = cria_part(b, both, rank, d_rope);
    return l;
}

static cria_value part_of_queries(cria_builder *b, cria_latent l, size_t first, size_t width) {
    return cria_slice(b->g, l.q, (cria_slice_options){l.d_plain + l.heads.width, first, width});
}

cria_value cria_attend_latent(cria_builder *b, cria_latent l, const cria_rotary *rotary) {
    cria_latent_inputs in = {.latent = l.latent, .key = l.k};
    cria_value plain = part_of_queries(b, l, 0, l.d_plain);
    if (l.heads.width) in.key_queries = part_of_queries(b, l, l.d_plain, l.heads.width);
    if (l.heads.width && rotary) {
        in.key = cria_rotate(b, in.key, rotary);
        in.key_queries = cria_rotate(b, in.key_queries, rotary);
    }
    in.latent_queries = cria_head_linear(b->g, plain, cria_weight(b, "attn_k_b", ".weight"));
    cria_value mean_latents = cria_latent_attention(b->g, in, l.heads.options);
    cria_optional_weight(b, "attn_kv_b", ".weight"); /* Some files keep it. */
    return cria_head_linear(b->g, mean_latents, cria_weight(b, "attn_v_b", ".weight"));
}

/* ---- From Hugging Face ---- */

void cria_import_latent_settings(cria_importer *im) {
    size_t query_rank = cria_config_count_or(im, "q_lora_rank", 0), rank = cria_config_count(im, "kv_lora_rank");
    size_t d_rope = cria_config_count_or(im, "qk_rope_head_dim", 0);
    cria_set_count(im, "attention.q_lora_rank", query_rank);
    cria_set_count(im, "attention.kv_lora_rank", rank);
    cria_set_count(im, "attention.key_length", rank + d_rope);
    cria_set_count(im, "attention.value_length", rank);
    cria_set_count(im, "attention.key_length_mla", cria_config_count(im, "qk_nope_head_dim") + d_rope);
    cria_set_count(im, "attention.value_length_mla", cria_config_count(im, "v_head_dim"));
    cria_set_count(im, "rope.dimension_count", d_rope);
}

/* Each head has the rows of its key and then those of its value. Gives a matrix for each head. */
static const cria_tensor *rows_of_heads(cria_importer *im, const cria_tensor *both, bool takes_values) {
    size_t n_heads = cria_config_count(im, "num_attention_heads");
    size_t d_plain = cria_config_count(im, "qk_nope_head_dim"), d_value = cria_config_count(im, "v_head_dim");
    if (both->rank != 2 || both->shape[1] != n_heads * (d_plain + d_value))
        cria_import_fail(im, CRIA_ERR_CORRUPT,
                         "tensor %.200s has %zu rows, but config.json gives %zu heads of %zu + %zu", both->name,
                         cria_tensor_n_rows(both), n_heads, d_plain, d_value);
    return cria_rows_of_heads(im, both, n_heads, takes_values ? d_plain : 0, takes_values ? d_value : d_plain);
}

static const cria_tensor *key_part(cria_importer *im, const cria_tensor *both) {
    return cria_transpose(im, rows_of_heads(im, both, false));
}

static const cria_tensor *value_part(cria_importer *im, const cria_tensor *both) {
    return rows_of_heads(im, both, true);
}

const cria_weight_name cria_latent_names[] = {
    {"blk.#.attn_q_a", "layers.#.self_attn.q_a_proj", NULL},
    {"blk.#.attn_q_a_norm", "layers.#.self_attn.q_a_layernorm", NULL},
    {"blk.#.attn_q_b", "layers.#.self_attn.q_b_proj", NULL},
    {"blk.#.attn_kv_a_mqa", "layers.#.self_attn.kv_a_proj_with_mqa", NULL},
    {"blk.#.attn_kv_a_norm", "layers.#.self_attn.kv_a_layernorm", NULL},
    {"blk.#.attn_k_b", "layers.#.self_attn.kv_b_proj", key_part},
    {"blk.#.attn_v_b", "layers.#.self_attn.kv_b_proj", value_part},
    {0},
};
