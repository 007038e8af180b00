/* DeepSeek V3 (DeepSeek-AI 2024) and R1, GLM-4.7-Flash and Mistral 4. Attention caches one small latent in place of
 * keys and values. After a few dense layers, each token uses a shared expert and some of many routed ones. */
#include "model/architectures/deepseek2.h"

#include "model/experts.h"
#include "model/import/derive.h"
#include "model/mtp.h"

/* ---- Equations ---- */

cria_latent cria_deepseek_project(cria_builder *b, cria_value x, cria_rotary *rotary) {
    cria_latent l = cria_project_latent(b, x, 1e-6F);
    *rotary = cria_read_rotary(b, l.heads, CRIA_ROPE_ADJACENT);
    /* YaRN's magnitude is for the whole of a query and a key here, and not only for the pairs that turn. */
    double strength = 10.0 * cria_real_or(b, "rope.scaling.yarn_log_multiplier", 0);
    if (strength > 0 && !cria_str_is(cria_word_or(b, "rope.scaling.type", "yarn"), "none")) {
        double magnitude = cria_yarn_magnitude(cria_real_or(b, "rope.scaling.factor", 1), strength);
        l.heads.options.scale *= (float)(magnitude * magnitude);
        rotary->magnitude = cria_real_or(b, "rope.scaling.yarn_attn_factor", 1);
        rotary->magnitude *= cria_real_or(b, "rope.scaling.extra_magnitude", 1);
    }
    return l;
}

static cria_value attention(cria_builder *b, cria_value x) {
    cria_rotary rotary;
    cria_latent l = cria_deepseek_project(b, x, &rotary);
    /* Mistral sharpens attention a little more for each length of its original context. */
    cria_temperature sharpening = {.strength = cria_real_or(b, "attention.temperature_scale", 0)};
    sharpening.period = cria_count_or(b, "attention.temperature_length", cria_original_context(b));
    if (sharpening.strength > 0) l.q = cria_position_scale(b->g, l.q, sharpening);
    return cria_dense(b, cria_attend_latent(b, l, &rotary), "attn_output");
}

/* llama.cpp's converter leaves out GLM-4.7-Flash's sigmoid, and at first it left out DeepSeek V3's groups. */
static cria_router read_router(cria_builder *b) {
    cria_router router = cria_read_router(b);
    size_t n_experts = cria_count_or(b, "expert_count", 0);
    if (cria_may_be_lost(b, "expert_gating_func") && cria_has_weight(b, "exp_probs_b", ".bias"))
        router.gating = CRIA_SIGMOID_GATING;
    if (cria_may_be_lost(b, "expert_group_count") && b->n_layers == 61 && n_experts == 256) {
        router.n_groups = 8;
        router.n_groups_used = 4;
    }
    if (router.gating == CRIA_SOFTMAX_GATING && !router.normalises && n_experts == 160)
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "cria lacks DeepSeek V2's routing, group_limited_greedy");
    return router;
}

static cria_value layer(cria_builder *b, cria_value x) {
    x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
    cria_value h = cria_norm(b, x, "ffn_norm");
    return cria_add(b->g, x, cria_feed_forward(b, h, read_router(b), cria_silu_gate));
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_look_up(b, "token_embd"));
    while (cria_next_layer(b, x)) x = layer(b, x);
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

static const cria_mtp MTP = {.layer = layer};

/* ---- From Hugging Face ---- */

static void import_rope(cria_importer *im) {
    cria_import_rope_as(im, (cria_rope_form){.d_head = cria_config_count(im, "qk_rope_head_dim"),
                                             .base = cria_config_real(im, "rope_theta"),
                                             .share = 1});
    double factor = cria_config_real_or(im, "factor", 1), of_all = cria_config_real_or(im, "mscale_all_dim", 0);
    if (factor == 1 || of_all == 0) return;
    cria_config_expect(im, cria_config_find(im, "rope_type") ? "rope_type" : "type", "yarn");
    double of_pairs = cria_config_real_or(im, "mscale", 0), magnitude = cria_yarn_magnitude(factor, 1);
    if (of_pairs > 0) magnitude = cria_yarn_magnitude(factor, of_pairs) / cria_yarn_magnitude(factor, of_all);
    magnitude = cria_config_real_or(im, "attention_factor", magnitude);
    cria_set_real(im, "rope.scaling.yarn_log_multiplier", of_all / 10);
    cria_set_real(im, "rope.scaling.attn_factor", 1);
    if (magnitude != 1) cria_set_real(im, "rope.scaling.yarn_attn_factor", magnitude);
}

void cria_deepseek_import(cria_importer *im, const cria_weight_name *names) {
    cria_config_expect(im, "hidden_act", "silu");
    cria_import_decoder_sizes(im);
    cria_import_heads(im, cria_config_count(im, "qk_rope_head_dim"));
    cria_set_count(im, "attention.head_count_kv", 1);
    import_rope(im);
    cria_import_latent_settings(im);
    cria_import_sigmoid_routing(im);
    cria_set_count(im, "expert_shared_count", cria_config_count_or(im, "n_shared_experts", 0));
    cria_import_mtp(im, NULL);
    cria_import_weights(im, names);
    cria_import_weights(im, cria_latent_names);
    cria_import_weights(im, cria_decoder_names);
    cria_import_dense_layer_count(im);
}

/* A head ends with the part that turns. Without rope_interleave that pairs its halves, and in GGUF neighbours. */
static const cria_tensor *pair_neighbours_after(cria_importer *im, const cria_tensor *tensor, const char *plain_key) {
    if (cria_config_flag_or(im, "rope_interleave", true)) return tensor;
    size_t d_plain = cria_config_count(im, plain_key), d_rope = cria_config_count(im, "qk_rope_head_dim");
    cria_axis axis = cria_output_axis(tensor);
    size_t len = tensor->shape[axis], *order = cria_import_alloc(im, len, sizeof *order);
    for (size_t i = 0; order && i < len; i++) {
        size_t at = i % (d_plain + d_rope), turned = at - cria_min(at, d_plain);
        order[i] = i - turned + turned % 2 * (d_rope / 2) + turned / 2;
    }
    return cria_gather(im, tensor, axis, order, len);
}

static const cria_tensor *queries(cria_importer *im, const cria_tensor *tensor) {
    return pair_neighbours_after(im, tensor, "qk_nope_head_dim");
}

static const cria_tensor *latent_and_key(cria_importer *im, const cria_tensor *tensor) {
    return pair_neighbours_after(im, tensor, "kv_lora_rank");
}

static const cria_weight_name NAMES[] = {
    {"blk.#.attn_q", "layers.#.self_attn.q_proj", queries},
    {"blk.#.attn_q_b", "layers.#.self_attn.q_b_proj", queries},
    {"blk.#.attn_kv_a_mqa", "layers.#.self_attn.kv_a_proj_with_mqa", latent_and_key},
    {"blk.#.ffn_gate_up_exps.weight", "layers.#.mlp.experts.gate_up_proj", NULL},
    {0},
};

static void import(cria_importer *im) {
    cria_deepseek_import(im, NAMES);
}

static void import_mistral4(cria_importer *im) {
    import(im);
    cria_set_count(im, "expert_gating_func", CRIA_SOFTMAX_GATING);
    cria_set_real(im, "attention.temperature_scale", cria_config_real(im, "llama_4_scaling_beta"));
    cria_set_count(im, "attention.temperature_length", cria_config_count(im, "original_max_position_embeddings"));
}

static const cria_default DEEPSEEK[] = {
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 1e4},
    {"q_lora_rank", 1536},
    {"n_shared_experts", 1},
    {"n_group", 8},
    {"topk_group", 4},
    {"routed_scaling_factor", 2.5},
    {"attention.temperature_scale", 0},
    {"rope.scaling.yarn_log_multiplier", 0},
    {"expert_gating_func", CRIA_SOFTMAX_GATING},
    {"expert_weights_norm", false},
    {"expert_weights_scale", 1},
    {"nextn_predict_layers", 0},
    {0},
};
static const cria_default GLM[] = {{"rms_norm_eps", 1e-5},         {"rope_theta", 1e4},
                                   {"q_lora_rank", 768},           {"n_shared_experts", 1},
                                   {"routed_scaling_factor", 1.8}, {0}};
static const cria_default MISTRAL[] = {
    {"rms_norm_eps", 1e-6},
    {"rope_theta", 1e4},
    {"q_lora_rank", 1024},
    {"n_shared_experts", 1},
    {"attention.temperature_scale", 0.1}, /* As published; llama.cpp's files do not say. */
    {"rope.scaling.yarn_log_multiplier", 0},
    {"expert_weights_norm", false},
    {"expert_weights_scale", 1},
    {0},
};

const cria_architecture cria_deepseek2[] = {
    {"deepseek2", "deepseek_v3", DEEPSEEK, import, build, &MTP},
    {"deepseek2", "kimi_k2", DEEPSEEK, import, build, &MTP},
    {"deepseek2", "glm4_moe_lite", GLM, import, build, &MTP},
    {"mistral4", "mistral4", MISTRAL, import_mistral4, build},
    {0},
};
