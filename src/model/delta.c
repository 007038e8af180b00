#include "model/delta.h"

#include <float.h>
#include <math.h>

/* length * x / sqrt(|x|^2 + 1e-6) for each head, which is an RMS norm in other units. */
static cria_value with_length(cria_builder *b, cria_value x, size_t d_head, float length) {
    x = cria_rms_norm(b->g, x, (cria_norm_options){.group_width = d_head, .epsilon = 1e-6F / (float)d_head});
    return cria_scale(b, x, length / sqrtf((float)d_head));
}

static cria_delta_inputs with_unit_keys(cria_builder *b, cria_qkv p, size_t n_key_heads, size_t d_key) {
    cria_delta_inputs in = {.value = p.v, .n_key_heads = n_key_heads};
    in.query = with_length(b, p.q, d_key, 1 / sqrtf((float)d_key));
    in.key = with_length(b, p.k, d_key, 1);
    return in;
}

static cria_value convolve(cria_builder *b, cria_value x, const char *kernel) {
    return cria_activate(b->g, cria_causal_conv(b->g, x, cria_weight(b, kernel, ".weight")), CRIA_SILU);
}

static cria_value biased_step(cria_builder *b, cria_value step) {
    return cria_add(b->g, step, cria_constant(b->g, cria_weight(b, "ssm_dt", ".bias")));
}

/* ---- The gated delta net ---- */

/* One of the equal parts, `width` wide, of each key head's share of a projection. */
static cria_value of_each_head(cria_builder *b, cria_value x, size_t n_key_heads, size_t first, size_t width) {
    return cria_slice(b->g, x, (cria_slice_options){cria_width(b->g, x) / n_key_heads, first, width});
}

/* Queries, keys and values together, and the output's gate. The first files of Qwen3-Next have them head by head. */
static cria_pair project_heads(cria_builder *b, cria_value x, size_t n_key_heads, size_t d_key, size_t value_width) {
    size_t width = 2 * n_key_heads * d_key + value_width, d_values = value_width / n_key_heads;
    if (!cria_has_weight(b, "ssm_in", ".weight"))
        return cria_project_pair(b, x, "attn_qkv_gate", "attn_qkv", width, "attn_gate", value_width);
    x = cria_project(b, x, "ssm_in", 1, width + value_width);
    cria_value qkv = of_each_head(b, x, n_key_heads, 0, d_key);
    qkv = cria_concat(b->g, qkv, of_each_head(b, x, n_key_heads, d_key, d_key));
    qkv = cria_concat(b->g, qkv, of_each_head(b, x, n_key_heads, 2 * d_key, d_values));
    return (cria_pair){qkv, of_each_head(b, x, n_key_heads, 2 * d_key + d_values, d_values)};
}

/* Beta and the step. */
static cria_pair project_scalars(cria_builder *b, cria_value x, size_t n_key_heads, size_t n_value_heads) {
    if (!cria_has_weight(b, "ssm_ba", ".weight"))
        return cria_project_pair(b, x, "ssm_beta_alpha", "ssm_beta", n_value_heads, "ssm_alpha", n_value_heads);
    size_t n = n_value_heads / n_key_heads;
    x = cria_project(b, x, "ssm_ba", n_key_heads, 2 * n);
    cria_value beta = of_each_head(b, x, n_key_heads, 0, n);
    return (cria_pair){beta, of_each_head(b, x, n_key_heads, n, n)};
}

cria_value cria_gated_delta_net(cria_builder *b, cria_value x, cria_activation output_gate) {
    cria_graph *g = b->g;
    size_t n_key_heads = cria_count(b, "ssm.group_count"), n_value_heads = cria_count(b, "ssm.time_step_rank");
    size_t d_key = cria_count(b, "ssm.state_size"), d_value = cria_count(b, "ssm.inner_size") / n_value_heads;
    size_t key_width = n_key_heads * d_key, value_width = n_value_heads * d_value;
    cria_pair heads = project_heads(b, x, n_key_heads, d_key, value_width);
    cria_pair scalars = project_scalars(b, x, n_key_heads, n_value_heads);

    cria_value qkv = convolve(b, heads.first, "ssm_conv1d");
    cria_qkv p;
    p.q = cria_part(b, qkv, 0, key_width);
    p.k = cria_part(b, qkv, key_width, key_width);
    p.v = cria_part(b, qkv, 2 * key_width, value_width);
    cria_delta_inputs in = with_unit_keys(b, p, n_key_heads, d_key);
    in.beta = cria_activate(g, scalars.first, CRIA_SIGMOID);
    in.log_decay = cria_scale_by(b, cria_activate(g, biased_step(b, scalars.second), CRIA_SOFTPLUS), "ssm_a", "");
    if (cria_has_weight(b, "ssm_ba", ".weight")) { /* Qwen3-Next: the value heads of one key head lie together. */
        in.query = cria_repeat(g, in.query, d_key, n_value_heads / n_key_heads);
        in.key = cria_repeat(g, in.key, d_key, n_value_heads / n_key_heads);
        in.n_key_heads = n_value_heads;
    }
    cria_value out = cria_norm_heads(b, cria_delta_rule(g, in), d_value, "ssm_norm");
    return cria_dense(b, cria_gated(b, heads.second, out, output_gate), "ssm_out");
}

/* ---- Kimi delta attention ---- */

/* Through a low rank, if the layer has the second matrix. */
static cria_value project_gate(cria_builder *b, cria_value x, const char *first, const char *second, cria_heads heads) {
    if (!cria_has_weight(b, second, ".weight")) return cria_project(b, x, first, heads.n_query, heads.width);
    return cria_project(b, cria_dense(b, x, first), second, heads.n_query, heads.width);
}

/* -rate softplus(step), or where it has a bound, bound sigmoid(rate step). */
static cria_value log_decay(cria_builder *b, cria_value step, float sign) {
    cria_graph *g = b->g;
    cria_value rates = cria_constant(g, cria_weight(b, "ssm_a", ""));
    const cria_meta_entry *key = cria_setting(b, "kda.gate_lower_bound");
    if (!key) return cria_scale(b, cria_mul_groups(g, cria_activate(g, step, CRIA_SOFTPLUS), rates), -sign);
    double bound;
    if (key->len != 1 || !cria_meta_entry_real(key, 0, &bound) || !(bound <= 0 && bound > -FLT_MAX))
        return cria_graph_fail(g, CRIA_ERR_CORRUPT, "%s must be a number that is not positive", key->key);
    step = cria_scale(b, cria_mul_groups(g, step, rates), sign);
    return cria_scale(b, cria_activate(g, step, CRIA_SIGMOID), (float)bound);
}

cria_value cria_kimi_delta_attention(cria_builder *b, cria_value x, float sign) {
    cria_value beta = cria_dense(b, x, "ssm_beta");
    size_t n_heads = cria_width(b->g, beta);
    cria_heads heads = {.n_query = n_heads, .n_kv = n_heads, .width = cria_count(b, "kda.head_dim")};
    cria_qkv p = cria_project_qkv(b, x, heads);
    cria_value step = project_gate(b, x, "ssm_f_a", "ssm_f_b", heads);
    cria_value gate = project_gate(b, x, "ssm_g_a", "ssm_g_b", heads);

    p.q = convolve(b, p.q, "ssm_conv1d_q");
    p.k = convolve(b, p.k, "ssm_conv1d_k");
    p.v = convolve(b, p.v, "ssm_conv1d_v");
    cria_delta_inputs in = with_unit_keys(b, p, n_heads, heads.width);
    in.beta = cria_activate(b->g, beta, CRIA_SIGMOID);
    in.log_decay = log_decay(b, biased_step(b, step), sign);
    cria_value out = cria_norm_heads(b, cria_delta_rule(b->g, in), heads.width, "ssm_norm");
    return cria_dense(b, cria_gated(b, gate, out, CRIA_SIGMOID), "attn_output");
}
