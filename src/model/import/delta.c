#include "model/delta.h"

#include "model/import/derive.h"
#include "model/mamba.h"

/* NULL if the block lacks it. */
static const cria_tensor *translated(const cria_importer *im, size_t block, const char *name) {
    return cria_checkpoint_find(im->out, cria_name_of("blk.%zu.%s", block, name).text);
}

/* ---- Gated delta nets ---- */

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

static const cria_tensor *deal_rates(cria_importer *im, const cria_tensor *logarithms) {
    return cria_decay_rates(im, deal_scalars(im, logarithms));
}

const cria_weight_name cria_delta_net_names[] = {
    {"blk.#.attn_qkv", "layers.#.linear_attn.in_proj_qkv", deal_rows},
    {"blk.#.attn_gate", "layers.#.linear_attn.in_proj_z", deal_rows},
    {"blk.#.ssm_conv1d", "layers.#.linear_attn.conv1d", deal_rows},
    {"blk.#.ssm_alpha", "layers.#.linear_attn.in_proj_a", deal_scalars},
    {"blk.#.ssm_beta", "layers.#.linear_attn.in_proj_b", deal_scalars},
    {"blk.#.ssm_dt.bias", "layers.#.linear_attn.dt_bias", deal_scalars},
    {"blk.#.ssm_a", "layers.#.linear_attn.A_log", deal_rates},
    {"blk.#.ssm_norm", "layers.#.linear_attn.norm", NULL},
    {"blk.#.ssm_out", "layers.#.linear_attn.out_proj", deal_columns},
    {0},
};

/* Each key head has the rows of its query, its key, its values and their gates. This takes some of those four parts,
 * each for all the heads. */
static const cria_tensor *take_parts(cria_importer *im, const cria_tensor *fused, size_t first_part, size_t end_part) {
    size_t n_heads = cria_config_count(im, "linear_num_key_heads"),
           d_key = cria_config_count(im, "linear_key_head_dim");
    size_t per_head = fused->shape[1] / n_heads, n_rows = 0;
    if (fused->shape[1] % (2 * n_heads) != 0 || per_head <= 2 * d_key)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s does not fit config.json", fused->name);
    size_t starts[] = {0, d_key, 2 * d_key, d_key + per_head / 2, per_head};
    size_t *rows = cria_import_alloc(im, fused->shape[1], sizeof *rows);
    for (size_t part = first_part; rows && part < end_part; part++)
        for (size_t head = 0; head < n_heads; head++)
            for (size_t i = starts[part]; i < starts[part + 1]; i++) rows[n_rows++] = head * per_head + i;
    return cria_gather(im, fused, CRIA_ACROSS_ROWS, rows, n_rows);
}

static const cria_tensor *take_qkv(cria_importer *im, const cria_tensor *fused) {
    return take_parts(im, fused, 0, 3);
}

static const cria_tensor *take_gates(cria_importer *im, const cria_tensor *fused) {
    return take_parts(im, fused, 3, 4);
}

const cria_weight_name cria_fused_delta_net_names[] = {
    {"blk.#.attn_qkv", "layers.#.linear_attn.in_proj_qkvz", take_qkv},
    {"blk.#.attn_gate", "layers.#.linear_attn.in_proj_qkvz", take_gates},
    {"blk.#.ssm_conv1d", "layers.#.linear_attn.conv1d", cria_squeeze},
    {"blk.#.ssm_ba", "layers.#.linear_attn.in_proj_ba", NULL},
    {"blk.#.ssm_dt.bias", "layers.#.linear_attn.dt_bias", NULL},
    {"blk.#.ssm_a", "layers.#.linear_attn.A_log", cria_decay_rates},
    {"blk.#.ssm_norm", "layers.#.linear_attn.norm", NULL},
    {"blk.#.ssm_out", "layers.#.linear_attn.out_proj", NULL},
    {0},
};

void cria_import_delta_net_settings(cria_importer *im) {
    size_t n_value_heads = cria_config_count(im, "linear_num_value_heads");
    cria_set_count(im, "ssm.conv_kernel", cria_config_count(im, "linear_conv_kernel_dim"));
    cria_set_count(im, "ssm.state_size", cria_config_count(im, "linear_key_head_dim"));
    cria_set_count(im, "ssm.group_count", cria_config_count(im, "linear_num_key_heads"));
    cria_set_count(im, "ssm.time_step_rank", n_value_heads);
    cria_set_count(im, "ssm.inner_size", n_value_heads * cria_config_count(im, "linear_value_head_dim"));
    cria_set_count(im, "full_attention_interval", cria_config_count_or(im, "full_attention_interval", 4));
    bool recurrent[CRIA_MAX_LAYERS] = {0};
    for (size_t block = 0; block < im->n_blocks; block++) recurrent[block] = translated(im, block, "ssm_a") != NULL;
    cria_set_array(im, "attention.recurrent_layers", CRIA_META_BOOL, recurrent, im->n_blocks);
}

/* ---- Kimi delta attention ---- */

const cria_config_alias cria_kimi_aliases[] = {
    {"max_position_embeddings", "model_max_length"}, {"num_experts_per_tok", "num_experts_per_token"},
    {"n_shared_experts", "num_shared_experts"},      {"n_group", "num_expert_group"},
    {"norm_topk_prob", "moe_renormalize"},           {0},
};

/* The converter gives kernels a fourth axis. */
static const cria_tensor *as_kernel(cria_importer *im, const cria_tensor *stored) {
    return cria_reshape(im, stored, 4, (size_t[]){stored->shape[0], 1, cria_tensor_n_rows(stored), 1});
}

static const cria_weight_name KDA_NAMES[] = {
    {"blk.#.ssm_conv1d_q", "layers.#.self_attn.q_conv1d", as_kernel},
    {"blk.#.ssm_conv1d_k", "layers.#.self_attn.k_conv1d", as_kernel},
    {"blk.#.ssm_conv1d_v", "layers.#.self_attn.v_conv1d", as_kernel},
    {"blk.#.ssm_f_a", "layers.#.self_attn.f_a_proj", NULL},
    {"blk.#.ssm_f_b", "layers.#.self_attn.f_b_proj", NULL},
    {"blk.#.ssm_g_a", "layers.#.self_attn.g_a_proj", NULL},
    {"blk.#.ssm_g_b", "layers.#.self_attn.g_b_proj", NULL},
    {"blk.#.ssm_beta", "layers.#.self_attn.b_proj", NULL},
    {"blk.#.ssm_dt.bias", "layers.#.self_attn.dt_bias", NULL},
    {"blk.#.ssm_a", "layers.#.self_attn.A_log", cria_decay_rates},
    {"blk.#.ssm_norm", "layers.#.self_attn.o_norm", NULL},
    {0},
};

void cria_import_kimi_delta_attention(cria_importer *im) {
    cria_import_weights(im, KDA_NAMES);
    int32_t n_kv_heads[CRIA_MAX_LAYERS] = {0};
    for (size_t block = 0; block < im->n_blocks; block++) {
        const cria_tensor *norm = translated(im, block, "ssm_norm.weight");
        const cria_tensor *kernel = translated(im, block, "ssm_conv1d_q.weight");
        n_kv_heads[block] = !norm;
        if (norm) cria_set_count(im, "kda.head_dim", norm->shape[0]);
        if (kernel) cria_set_count(im, "ssm.conv_kernel", kernel->shape[0]);
    }
    cria_set_count(im, "attention.head_count", cria_config_count(im, "num_attention_heads"));
    cria_set_array(im, "attention.head_count_kv", CRIA_META_I32, n_kv_heads, im->n_blocks);
}

void cria_import_decay_bound(cria_importer *im, const char *key) {
    const json_t *bound = cria_config_find(im, key);
    if (bound && !(json_number_value(bound) < 0))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: %s must be a negative number", key);
    cria_set_real(im, "kda.gate_lower_bound", bound ? json_number_value(bound) : -5);
}
