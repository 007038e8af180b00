/* Qwen3.5 and 3.6, dense or with experts. Most layers are gated delta nets (Yang et al. 2024), which keep a matrix of
 * fixed size in place of a cache; the others are attention with a gate on its output. */
#include "base/elementary.h"
#include "model/experts.h"
#include "model/import/derive.h"
#include "model/mtp.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

static cria_value gated_attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    size_t d = heads.width;
    cria_value q_and_gate = cria_project(b, x, "attn_q", heads.n_query, 2 * d);
    cria_qkv p;
    p.k = cria_project(b, x, "attn_k", heads.n_kv, d);
    p.v = cria_project(b, x, "attn_v", heads.n_kv, d);
    p.q = cria_slice(b->g, q_and_gate, (cria_slice_options){.group_width = 2 * d, .first = 0, .width = d});
    p.q = cria_rotate(b, cria_norm_heads(b, p.q, d, "attn_q_norm"), &rotary);
    p.k = cria_rotate(b, cria_norm_heads(b, p.k, d, "attn_k_norm"), &rotary);
    cria_value out = cria_attend(b, p, heads);
    cria_value gate = cria_slice(b->g, q_and_gate, (cria_slice_options){.group_width = 2 * d, .first = d, .width = d});
    return cria_dense(b, cria_gated(b, gate, out, CRIA_SIGMOID), "attn_output");
}

/* length * x / sqrt(|x|^2 + 1e-6) for each head, which is an RMS norm in other units. */
static cria_value with_length(cria_builder *b, cria_value x, size_t d_head, float length) {
    x = cria_rms_norm(b->g, x, (cria_norm_options){.group_width = d_head, .epsilon = 1e-6F / (float)d_head});
    return cria_scale(b, x, length / sqrtf((float)d_head));
}

static cria_value gated_delta_net(cria_builder *b, cria_value x) {
    cria_graph *g = b->g;
    size_t n_key_heads = cria_count(b, "ssm.group_count"), n_value_heads = cria_count(b, "ssm.time_step_rank");
    size_t d_key = cria_count(b, "ssm.state_size"), d_value = cria_count(b, "ssm.inner_size") / n_value_heads;
    size_t key_width = n_key_heads * d_key, value_width = n_value_heads * d_value;

    cria_delta_inputs in = {.n_key_heads = n_key_heads};
    cria_value qkv = cria_project(b, x, "attn_qkv", 1, 2 * key_width + value_width);
    cria_value gate = cria_project(b, x, "attn_gate", n_value_heads, d_value);
    cria_value beta = cria_project(b, x, "ssm_beta", n_value_heads, 1);
    cria_value step = cria_project(b, x, "ssm_alpha", n_value_heads, 1);

    qkv = cria_activate(g, cria_causal_conv(g, qkv, cria_weight(b, "ssm_conv1d", ".weight")), CRIA_SILU);
    in.query = with_length(b, cria_part(b, qkv, 0, key_width), d_key, 1 / sqrtf((float)d_key));
    in.key = with_length(b, cria_part(b, qkv, key_width, key_width), d_key, 1);
    in.value = cria_part(b, qkv, 2 * key_width, value_width);
    in.beta = cria_activate(g, beta, CRIA_SIGMOID);
    step = cria_add(g, step, cria_constant(g, cria_weight(b, "ssm_dt", ".bias")));
    in.log_decay = cria_scale_by(b, cria_activate(g, step, CRIA_SOFTPLUS), "ssm_a", "");

    cria_value out = cria_norm_heads(b, cria_delta_rule(g, in), d_value, "ssm_norm");
    return cria_dense(b, cria_gated(b, gate, out, CRIA_SILU), "ssm_out");
}

static cria_value mixer(cria_builder *b, cria_value x) {
    bool by_interval = (b->layer + 1) % cria_count(b, "full_attention_interval") != 0;
    return cria_flag_or(b, "attention.recurrent_layers", by_interval) ? gated_delta_net(b, x) : gated_attention(b, x);
}

static cria_value layer(cria_builder *b, cria_value x, cria_value (*mix)(cria_builder *, cria_value)) {
    x = cria_add(b->g, x, mix(b, cria_norm(b, x, "attn_norm")));
    return cria_add(b->g, x, cria_swiglu(b, cria_norm(b, x, "post_attention_norm")));
}

static cria_value attention_layer(cria_builder *b, cria_value x) {
    return layer(b, x, gated_attention);
}

static const cria_mtp MTP = {.layer = attention_layer};

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) x = layer(b, x, mixer);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

/* There the value heads of one key head lie together; in GGUF, value head h belongs to key head h % n_key_heads.
 * They are the last entries of the axis, each d_head long. */
static const cria_tensor *deal_heads(cria_importer *im, const cria_tensor *tensor, cria_axis axis, size_t d_head) {
    size_t n_key_heads = cria_config_count(im, "linear_num_key_heads");
    size_t n_value_heads = cria_config_count(im, "linear_num_value_heads");
    return cria_interleave(im, tensor, axis,
                           (cria_interleaving){.first = tensor->shape[axis] - n_value_heads * d_head,
                                               .n_groups = n_key_heads,
                                               .group_len = n_value_heads / n_key_heads,
                                               .item_len = d_head});
}

static const cria_tensor *deal_rows(cria_importer *im, const cria_tensor *tensor) {
    return deal_heads(im, cria_squeeze(im, tensor), CRIA_ACROSS_ROWS, cria_config_count(im, "linear_value_head_dim"));
}

static const cria_tensor *deal_columns(cria_importer *im, const cria_tensor *tensor) {
    return deal_heads(im, tensor, CRIA_ALONG_ROW, cria_config_count(im, "linear_value_head_dim"));
}

static const cria_tensor *deal_scalars(cria_importer *im, const cria_tensor *tensor) {
    return deal_heads(im, tensor, cria_output_axis(tensor), 1);
}

static float minus_exp(float x) {
    return (float)-cria_exp(x);
}

static const cria_tensor *decay_rates(cria_importer *im, const cria_tensor *logarithms) {
    return cria_map_values(im, deal_scalars(im, logarithms), minus_exp);
}

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", cria_plus_one},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", cria_plus_one},
    {"blk.#.attn_qkv", "layers.#.linear_attn.in_proj_qkv", deal_rows},
    {"blk.#.attn_gate", "layers.#.linear_attn.in_proj_z", deal_rows},
    {"blk.#.ssm_conv1d", "layers.#.linear_attn.conv1d", deal_rows},
    {"blk.#.ssm_alpha", "layers.#.linear_attn.in_proj_a", deal_scalars},
    {"blk.#.ssm_beta", "layers.#.linear_attn.in_proj_b", deal_scalars},
    {"blk.#.ssm_dt.bias", "layers.#.linear_attn.dt_bias", deal_scalars},
    {"blk.#.ssm_a", "layers.#.linear_attn.A_log", decay_rates},
    {"blk.#.ssm_norm", "layers.#.linear_attn.norm", NULL},
    {"blk.#.ssm_out", "layers.#.linear_attn.out_proj", deal_columns},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"output_norm", "norm", cria_plus_one},
    {0},
};

/* How the rope's pairs are shared between time, height and width. For text all three are the position. */
static void import_rope_sections(cria_importer *im) {
    const json_t *given = cria_config_find(im, "mrope_section");
    int32_t sections[] = {11, 11, 10, 0};
    for (size_t i = 0; given && i < CRIA_COUNT(sections); i++)
        sections[i] = (int32_t)json_integer_value(json_array_get(given, i));
    cria_set_array(im, "rope.dimension_sections", CRIA_META_I32, sections, CRIA_COUNT(sections));
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_config_expect(im, "attn_output_gate", "true");
    cria_import_decoder_settings(im);
    import_rope_sections(im);
    cria_import_mtp(im, cria_plus_one);

    size_t n_value_heads = cria_config_count(im, "linear_num_value_heads");
    size_t d_shared_expert = cria_config_count_or(im, "shared_expert_intermediate_size", 0);
    bool recurrent[CRIA_MAX_LAYERS] = {0};
    cria_set_count(im, "ssm.conv_kernel", cria_config_count(im, "linear_conv_kernel_dim"));
    cria_set_count(im, "ssm.state_size", cria_config_count(im, "linear_key_head_dim"));
    cria_set_count(im, "ssm.group_count", cria_config_count(im, "linear_num_key_heads"));
    cria_set_count(im, "ssm.time_step_rank", n_value_heads);
    cria_set_count(im, "ssm.inner_size", n_value_heads * cria_config_count(im, "linear_value_head_dim"));
    cria_set_count(im, "full_attention_interval", cria_config_count(im, "full_attention_interval"));
    if (cria_config_layers_of_type(im, "linear_attention", recurrent))
        cria_set_array(im, "attention.recurrent_layers", CRIA_META_BOOL, recurrent, im->n_blocks);
    if (d_shared_expert) cria_set_count(im, "expert_shared_feed_forward_length", d_shared_expert);

    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {{"head_dim", 256},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 1e4},
                                        {"partial_rotary_factor", 0.25},
                                        {"full_attention_interval", 4},
                                        {"nextn_predict_layers", 0},
                                        {0}};

const cria_architecture cria_qwen35[] = {
    {"qwen35", "qwen3_5_text", DEFAULTS, import, build, &MTP},
    {"qwen35moe", "qwen3_5_moe_text", DEFAULTS, import, build, &MTP},
    {0},
};
