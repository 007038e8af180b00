#include "model/mamba.h"

#include "base/elementary.h"
#include "model/import/join.h"

/* ---- Equations ---- */

/* For each head:  S = exp(step A) S + step B x^T;  y = S^T C + D x. */
cria_value cria_mamba2(cria_builder *b, cria_value input) {
    cria_graph *g = b->g;
    size_t n_heads = cria_count(b, "ssm.time_step_rank"), n_groups = cria_count(b, "ssm.group_count");
    size_t d_inner = cria_count(b, "ssm.inner_size"), d_keys = n_groups * cria_count(b, "ssm.state_size");
    size_t n_channels = d_inner + 2 * d_keys;

    cria_value all = cria_project(b, input, "ssm_in", 1, d_inner + n_channels + n_heads);
    cria_value xbc =
        cria_activate(g, cria_convolve(b, cria_part(b, all, d_inner, n_channels), "ssm_conv1d"), CRIA_SILU);
    cria_value step = cria_part(b, all, d_inner + n_channels, n_heads);
    step = cria_activate(g, cria_add(g, step, cria_constant(g, cria_weight(b, "ssm_dt", ".bias"))), CRIA_SOFTPLUS);

    cria_delta_inputs in = {.beta = step, .n_key_heads = n_groups};
    in.log_decay = cria_scale_by(b, step, "ssm_a", "");
    in.value = cria_part(b, xbc, 0, d_inner);
    in.key = cria_part(b, xbc, d_inner, d_keys);
    in.query = cria_part(b, xbc, d_inner + d_keys, d_keys);
    cria_value y = cria_state_space(g, in);
    y = cria_add(g, y, cria_mul_groups(g, in.value, cria_constant(g, cria_weight(b, "ssm_d", ""))));

    y = cria_gated(b, cria_part(b, all, 0, d_inner), y, CRIA_SILU);
    y = cria_scale_by(b, cria_norm_heads(b, y, d_inner / n_groups, NULL), "ssm_norm", ".weight");
    return cria_dense(b, y, "ssm_out");
}

/* ---- From Hugging Face ---- */

static const cria_tensor *cut_into_rows(cria_importer *im, const cria_tensor *vector, size_t n_rows) {
    if (vector->rank != 1 || vector->shape[0] % n_rows)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s must be a vector of %zu equal parts", vector->name,
                         n_rows);
    return cria_reshape(im, vector, 2, (size_t[]){vector->shape[0] / n_rows, n_rows});
}

static const cria_tensor *row_per_head(cria_importer *im, const cria_tensor *vector) {
    return cut_into_rows(im, vector, vector->shape[0]);
}

/* Granite's key, or Nemotron's. */
static size_t count_groups(cria_importer *im) {
    return cria_config_count_or(im, "mamba_n_groups", cria_config_count_or(im, "n_groups", 1));
}

static const cria_tensor *row_per_group(cria_importer *im, const cria_tensor *vector) {
    return cut_into_rows(im, vector, count_groups(im));
}

static float minus_exp(float x) {
    return (float)-cria_exp(x);
}

const cria_tensor *cria_decay_rates(cria_importer *im, const cria_tensor *logarithms) {
    return cria_map_values(im, logarithms, minus_exp);
}

static const cria_tensor *rate_per_head(cria_importer *im, const cria_tensor *logarithms) {
    return cria_decay_rates(im, row_per_head(im, logarithms));
}

/* transformers clamps the step in prompts but not in generation, so a limit has no one meaning. It writes infinity as
 * an object. */
static void expect_no_step_limit(cria_importer *im, const char *key) {
    const json_t *limit = cria_config_find(im, key), *high = json_array_get(limit, 1);
    if (json_number_value(json_array_get(limit, 0)) > 0 || (json_is_number(high) && json_number_value(high) < 1e9))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: cria supports only a %s from 0 to infinity", key);
}

void cria_import_mamba2(cria_importer *im, cria_mamba_sizes sizes) {
    static const cria_weight_name names[] = {
        {"blk.#.ssm_in", "layers.#.mamba.in_proj", NULL},
        {"blk.#.ssm_conv1d.weight", "layers.#.mamba.conv1d.weight", cria_squeeze},
        {"blk.#.ssm_conv1d.bias", "layers.#.mamba.conv1d.bias", NULL},
        {"blk.#.ssm_dt.bias", "layers.#.mamba.dt_bias", NULL},
        {"blk.#.ssm_a", "layers.#.mamba.A_log", rate_per_head},
        {"blk.#.ssm_d", "layers.#.mamba.D", row_per_head},
        {"blk.#.ssm_norm", "layers.#.mamba.norm", row_per_group},
        {"blk.#.ssm_out", "layers.#.mamba.out_proj", NULL},
        {0},
    };
    expect_no_step_limit(im, "time_step_limit");
    expect_no_step_limit(im, "mamba_dt_limit");
    cria_set_count(im, "ssm.time_step_rank", sizes.n_heads);
    cria_set_count(im, "ssm.group_count", count_groups(im));
    cria_set_count(im, "ssm.inner_size", sizes.d_inner);
    cria_set_count(im, "ssm.state_size", sizes.d_state);
    cria_set_count(im, "ssm.conv_kernel", sizes.n_taps);
    cria_import_weights(im, names);
}
