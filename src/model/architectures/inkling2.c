/* Inkling 2. It has no rope: each query brings a bias for every distance, and a sink. Short convolutions follow the
 * keys, the values and both halves of a layer. Layers are summed only within a block of a few, and each reads its input
 * by attending over those sums. Mini runs its middle layers several times; each pass starts afresh, and is steered by
 * messages from the one before. */
#include "model/experts.h"
#include "model/import/join.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MLP, N_INPUTS };
static const char *const INPUTS[N_INPUTS] = {"q", "k", "v", "ffn"};

/* ---- Attention over depth ---- */

/* The sums of blocks, each normed, side by side. `states` may be none. */
static cria_value with_state(cria_builder *b, cria_value states, cria_value x) {
    x = cria_rms_norm(b->g, x, (cria_norm_options){.epsilon = 1e-6F});
    return states.id ? cria_concat(b->g, states, x) : x;
}

/* What each of n learned queries finds among them. */
static void recall(cria_builder *b, cria_value states, const char *queries, size_t n, cria_value *out) {
    cria_graph *g = b->g;
    size_t n_states = cria_width(g, states) / b->d_model;
    cria_value scores = cria_head_linear(g, states, cria_weight(b, queries, ".weight"));
    if (cria_width(g, scores) != n_states * n)
        cria_graph_fail(g, CRIA_ERR_CORRUPT, "tensor %s must have %zu rows of %zu", queries, n, b->d_model);
    scores = cria_scale(b, scores, 1 / sqrtf((float)b->d_model));
    for (size_t i = 0; i < n; i++) {
        cria_value own = n > 1 ? cria_slice(g, scores, (cria_slice_options){n, i, 1}) : scores;
        out[i] = cria_weighted_sum(g, states, cria_softmax(g, own));
    }
}

/* (1 - forget) x + gain message, with gates that read both. There is no message in the first pass. */
static cria_value steer(cria_builder *b, cria_value x, const cria_value *messages, size_t input) {
    cria_graph *g = b->g;
    if (!messages[input].id) return x;
    cria_value both = cria_norm_heads(b, cria_concat(g, x, messages[input]), b->d_model, NULL);
    cria_value low = cria_dense(b, both, cria_name_of("loop_%s_ctrl_down", INPUTS[input]).text);
    cria_value forget = cria_project(b, low, cria_name_of("loop_%s_ctrl_forget", INPUTS[input]).text, 1, b->d_model);
    cria_value gain = cria_project(b, low, cria_name_of("loop_%s_ctrl_gain", INPUTS[input]).text, 1, b->d_model);
    cria_value kept = cria_mul(g, cria_affine(g, cria_activate(g, forget, CRIA_TANH), -1, 1), x);
    return cria_add(g, kept, cria_gated(b, gain, messages[input], CRIA_TANH));
}

/* ---- Attention over tokens ---- */

/* x plus its convolution, scaled by the number of terms. In global layers `source` gives each row more taps. */
static cria_value short_conv(cria_builder *b, cria_value x, const char *name, cria_value source) {
    const cria_tensor *kernel = cria_weight(b, name, ".weight");
    size_t n_terms = 1 + (kernel ? kernel->shape[0] : 0) * (source.id ? 2 : 1);
    cria_conv_options options = {0};
    if (source.id) options.added_taps = cria_dense(b, source, cria_name_of("%s_proj", name).text);
    return cria_scale(b, cria_add(b->g, x, cria_causal_conv_with(b->g, x, kernel, options)), 1 / sqrtf((float)n_terms));
}

/* Shortens each head that is longer than the setting allows. */
static cria_value clip(cria_builder *b, cria_value x, size_t d_head, const char *longest) {
    cria_graph *g = b->g;
    cria_value lengths = cria_activate(g, cria_sum(g, cria_mul(g, x, x), d_head), CRIA_SIGNED_ROOT);
    cria_value inverses = cria_activate(g, cria_affine(g, lengths, 1, 1e-6F), CRIA_RECIPROCAL);
    return cria_mul_groups(g, x, cria_clamp(g, cria_scale(b, inverses, cria_real(b, longest)), 0, 1));
}

static cria_value sharpen(cria_builder *b, cria_value x) {
    cria_temperature temperature = {.counts_from_one = true, .is_smooth = true};
    temperature.strength = cria_real(b, "attention.log_scale_alpha");
    temperature.period = cria_count(b, "attention.log_scale_floor");
    return cria_position_scale(b->g, x, temperature);
}

static cria_value attention(cria_builder *b, const cria_value *in, cria_heads heads) {
    size_t d = heads.width, d_relative = cria_count(b, "attention.relative_length");
    cria_qkv p;
    p.q = cria_project(b, in[QUERY], "attn_q", heads.n_query, d);
    p.k = cria_project(b, in[KEY], "attn_k", heads.n_kv, d);
    p.v = cria_project(b, in[VALUE], "attn_v", heads.n_kv, d);
    cria_value gate = cria_project(b, in[QUERY], "attn_gate", heads.n_query, d);
    cria_value relative = cria_project(b, in[QUERY], "attn_rel", heads.n_query, d_relative);
    heads.options.row_sinks = cria_project(b, in[QUERY], "attn_sink_proj", heads.n_query, 1);

    const cria_value none = {0};
    p.k = clip(b, short_conv(b, p.k, "attn_k_conv", heads.window ? none : in[KEY]), d, "attention.qk_clip");
    p.v = cria_norm_heads(b, short_conv(b, p.v, "attn_v_conv", heads.window ? none : in[VALUE]), d, NULL);
    p.q = clip(b, cria_scale_by(b, p.q, "attn_q_clip", ".weight"), d, "attention.qk_clip");
    relative = clip(b, cria_scale_by(b, relative, "attn_rel_clip", ".weight"), d_relative, "attention.relative_clip");
    if (!heads.window) {
        p.q = sharpen(b, p.q);
        relative = sharpen(b, relative);
    }
    heads.options.distance_bias = cria_head_linear(b->g, relative, cria_weight(b, "attn_rel_bias", ".weight"));
    cria_value out = cria_dense(b, cria_gated(b, gate, cria_attend(b, p, heads), CRIA_SIGMOID), "attn_output");
    return short_conv(b, out, "attn_post_conv", none);
}

/* ---- The layers ---- */

static cria_value capped_swiglu(cria_builder *b, cria_value gate, cria_value up) {
    gate = cria_gated(b, gate, cria_soft_cap(b, gate, cria_real(b, "activation.situ_beta")), CRIA_SIGMOID);
    return cria_mul(b->g, gate, cria_soft_cap(b, up, cria_real(b, "activation.situ_linear_beta")));
}

typedef struct {
    cria_value finished; /* The states of the embedding and of whole blocks. */
    cria_value sum;      /* Of the current block so far. */
} depth;

/* A global layer finds and norms its query's, key's and value's inputs apart. */
static void read_inputs(cria_builder *b, cria_value sum, cria_value states, const cria_value *messages, bool is_global,
                        cria_value *in) {
    cria_value found[] = {sum, sum, sum};
    if (b->layer > 0) recall(b, states, "attn_res_query", is_global ? 3 : 1, found);
    for (size_t i = QUERY; i <= VALUE; i++) {
        cria_name norm = is_global ? cria_name_of("attn_%s_inp_norm", INPUTS[i]) : cria_name_of("attn_norm");
        bool is_same = i != QUERY && !is_global && !messages[i].id;
        in[i] = is_same ? in[QUERY] : cria_norm(b, steer(b, found[is_global ? i : 0], messages, i), norm.text);
    }
}

static depth layer(cria_builder *b, depth d, cria_value last_pass) {
    cria_heads heads = cria_read_heads(b);
    cria_value messages[N_INPUTS] = {0}, in[N_INPUTS], states = with_state(b, d.finished, d.sum);
    if (last_pass.id) recall(b, last_pass, "loop_msg_query", N_INPUTS, messages);
    read_inputs(b, d.sum, states, messages, !heads.window, in);
    cria_value h = attention(b, in, heads);
    bool starts_block = b->layer % cria_count(b, "attn_res.block_size") == 0;
    d = starts_block ? (depth){states, h} : (depth){d.finished, cria_add(b->g, d.sum, h)};

    recall(b, with_state(b, d.finished, d.sum), "ffn_res_query", 1, &h);
    h = cria_norm(b, steer(b, h, messages, MLP), "ffn_norm");
    h = cria_feed_forward(b, h, cria_read_router(b), capped_swiglu);
    d.sum = cria_add(b->g, d.sum, short_conv(b, h, "ffn_post_conv", (cria_value){0}));
    return d;
}

/* The tables are padded with rows that were never trained. */
static cria_value without_padding(cria_builder *b, cria_value logits) {
    size_t n_tokens = cria_count_or(b, "vocab_size_unpadded", b->n_vocab);
    if (n_tokens >= b->n_vocab) return logits;
    uint32_t *tokens = cria_calloc(n_tokens, sizeof *tokens);
    if (!tokens) return cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
    for (uint32_t i = 0; i < n_tokens; i++) tokens[i] = i;
    logits = cria_spread(b->g, cria_part(b, logits, 0, n_tokens), tokens, b->n_vocab);
    cria_free(tokens);
    return logits;
}

static void build(cria_builder *b) {
    cria_graph *g = b->g;
    depth d = {.sum = cria_norm(b, cria_look_up(b, "token_embd"), "token_embd_norm")}, before_loop = d;
    cria_value last_pass = {0}, hidden;
    size_t block_len = cria_count(b, "attn_res.block_size");
    if (b->loop.start % block_len || b->loop.end % block_len)
        cria_graph_fail(g, CRIA_ERR_CORRUPT, "the loop must hold whole blocks of %zu layers", block_len);
    while (cria_next_layer(b, d.sum)) {
        if (b->pass == 0) {
            if (b->layer == b->loop.start) before_loop = d;
            last_pass = (cria_value){0};
        } else if (b->layer == b->loop.start) { /* The messages come from the states that the loop itself made. */
            cria_value states = with_state(b, d.finished, d.sum);
            size_t first = cria_width(g, before_loop.finished) + b->d_model;
            last_pass = cria_part(b, states, first, cria_width(g, states) - first);
            d = before_loop;
        }
        d = layer(b, d, last_pass);
    }
    recall(b, with_state(b, d.finished, d.sum), "output_res_query", 1, &hidden);
    hidden = cria_norm(b, hidden, "output_norm");
    cria_graph_declare(g, CRIA_OUTPUT_HIDDEN, hidden);
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, without_padding(b, cria_logits(b, hidden)));
}

/* ---- From Hugging Face ---- */

/* There it is a row of channels for each tap, newest first. */
static const cria_tensor *as_kernel(cria_importer *im, const cria_tensor *by_lag) {
    size_t n_taps = by_lag->shape[1], *taps = cria_import_alloc(im, n_taps, sizeof *taps);
    for (size_t i = 0; taps && i < n_taps; i++) taps[i] = n_taps - 1 - i;
    return cria_gather(im, cria_transpose(im, by_lag), CRIA_ALONG_ROW, taps, n_taps);
}

/* There the rows of gate and up alternate. */
static const cria_tensor *gate_then_up(cria_importer *im, const cria_tensor *both) {
    cria_interleaving pattern = {.n_groups = both->shape[1] / 2, .group_len = 2, .item_len = 1};
    return cria_interleave(im, both, CRIA_ACROSS_ROWS, pattern);
}

static const cria_weight_name NAMES[] = {
    {"token_embd", "llm.embed", NULL},
    {"token_embd_norm", "llm.embed_norm", NULL},
    {"blk.#.attn_norm", "llm.layers.#.attn_norm", NULL},
    {"blk.#.attn_q_inp_norm", "llm.layers.#.q_input_norm", NULL},
    {"blk.#.attn_k_inp_norm", "llm.layers.#.k_input_norm", NULL},
    {"blk.#.attn_v_inp_norm", "llm.layers.#.v_input_norm", NULL},
    {"blk.#.attn_q", "llm.layers.#.attn.wq_du", NULL},
    {"blk.#.attn_k", "llm.layers.#.attn.wk_dv", NULL},
    {"blk.#.attn_v", "llm.layers.#.attn.wv_dv", NULL},
    {"blk.#.attn_gate", "llm.layers.#.attn.gate_attn", NULL},
    {"blk.#.attn_rel", "llm.layers.#.attn.wr_du", NULL},
    {"blk.#.attn_sink_proj", "llm.layers.#.attn.attn_sink_proj", NULL},
    {"blk.#.attn_q_clip.weight", "llm.layers.#.attn.q_l2_clip.scale", NULL},
    {"blk.#.attn_rel_clip.weight", "llm.layers.#.attn.rel_l2_clip.scale", NULL},
    {"blk.#.attn_rel_bias.weight", "llm.layers.#.attn.rel_logits_proj.proj", cria_transpose},
    {"blk.#.attn_k_conv", "llm.layers.#.attn.k_sconv", cria_squeeze},
    {"blk.#.attn_v_conv", "llm.layers.#.attn.v_sconv", cria_squeeze},
    {"blk.#.attn_k_conv.weight", "llm.layers.#.attn.k_sconv.static_w", as_kernel},
    {"blk.#.attn_v_conv.weight", "llm.layers.#.attn.v_sconv.static_w", as_kernel},
    {"blk.#.attn_k_conv_proj.weight", "llm.layers.#.attn.k_sconv.weight_proj", NULL},
    {"blk.#.attn_v_conv_proj.weight", "llm.layers.#.attn.v_sconv.weight_proj", NULL},
    {"blk.#.attn_output", "llm.layers.#.attn.wo_ud", NULL},
    {"blk.#.attn_post_conv", "llm.layers.#.attn_sconv", cria_squeeze},
    {"blk.#.ffn_res_query.weight", "llm.attn_res.mlp_queries.#", NULL},
    {"blk.#.ffn_norm", "llm.layers.#.mlp_norm", NULL},
    {"blk.#.ffn_gate_inp.weight", "llm.layers.#.mlp.gate.weight", NULL},
    {"blk.#.exp_probs_b.bias", "llm.layers.#.mlp.gate.bias", NULL},
    {"blk.#.ffn_gate_up_exps.weight", "llm.layers.#.mlp.experts.w13_weight", gate_then_up},
    {"blk.#.ffn_down_exps.weight", "llm.layers.#.mlp.experts.w2_weight", NULL},
    {"blk.#.ffn_post_conv", "llm.layers.#.mlp_sconv", cria_squeeze},
    {"output_res_query.weight", "llm.attn_res.output_query", NULL},
    {"output_norm", "llm.norm", NULL},
    {"output", "llm.unembed", NULL},
    {0},
};

/* NVFP4 experts have a factor each, which is stored as a fraction. */
static void import_expert_scales(cria_importer *im, size_t block, const char *gguf, const char *stored) {
    cria_name name = cria_name_of("llm.layers.%zu.mlp.experts.%s", block, stored);
    if (!cria_stored_weight(im, cria_name_of("%s_amax", name.text).text)) return;
    const cria_tensor *above = cria_import_claim(im, cria_name_of("%s_amax", name.text).text);
    const cria_tensor *below = cria_import_claim(im, cria_name_of("%s_outer_scale_denominator", name.text).text);
    float divisor, *scales = above && below ? cria_import_alloc(im, above->shape[0], sizeof *scales) : NULL;
    if (!scales) return;
    cria_tensor_decode(above, 0, 0, above->shape[0], scales);
    cria_tensor_decode(below, 0, 0, 1, &divisor);
    im->error.status = cria_tensor_check(above, &im->error);
    if (!cria_import_failed(im)) im->error.status = cria_tensor_check(below, &im->error);
    for (size_t i = 0; i < above->shape[0]; i++) scales[i] /= divisor;
    cria_import_put(im, cria_name_of("blk.%zu.%s.scale", block, gguf).text,
                    cria_vector_of(im, scales, above->shape[0]));
}

/* A layer slides unless it has a norm for each of attention's inputs. */
static void import_heads(cria_importer *im) {
    bool slides[CRIA_MAX_LAYERS] = {0};
    int32_t n_query[CRIA_MAX_LAYERS] = {0}, n_kv[CRIA_MAX_LAYERS] = {0};
    for (size_t block = 0; block < im->n_blocks; block++) {
        slides[block] = cria_stored_weight(im, cria_name_of("llm.layers.%zu.attn_norm.weight", block).text) != NULL;
        size_t queries = cria_config_count(im, "num_attention_heads"),
               kv = cria_config_count(im, "num_key_value_heads");
        n_query[block] =
            (int32_t)(slides[block] ? cria_config_count_or(im, "swa_num_attention_heads", queries) : queries);
        n_kv[block] = (int32_t)(slides[block] ? cria_config_count_or(im, "swa_num_key_value_heads", kv) : kv);
    }
    cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, im->n_blocks);
    cria_set_array(im, "attention.head_count", CRIA_META_I32, n_query, im->n_blocks);
    cria_set_array(im, "attention.head_count_kv", CRIA_META_I32, n_kv, im->n_blocks);
}

typedef struct {
    const char *gguf, *config;
} key_name;

static const key_name COUNTS[] = {
    {"vocab_size", "vocab_size"},
    {"vocab_size_unpadded", "unpadded_vocab_size"},
    {"feed_forward_length", "moe_intermediate_size"},
    {"attention.key_length", "head_dim"},
    {"attention.value_length", "head_dim"},
    {"attention.key_length_swa", "swa_head_dim"},
    {"attention.value_length_swa", "swa_head_dim"},
    {"attention.sliding_window", "sliding_window_size"},
    {"attention.relative_length", "d_rel"},
    {"attention.relative_extent", "rel_extent"},
    {"attn_res.block_size", "n_layers_per_attn_res_block"},
    {"shortconv.l_cache", "conv_kernel_size"},
};

static const key_name REALS[] = {
    {"attention.log_scale_alpha", "log_scaling_alpha"},     {"attention.qk_clip", "qk_l2_clip_threshold"},
    {"attention.relative_clip", "rel_l2_clip_threshold"},   {"activation.situ_beta", "mlp_gate_softcap"},
    {"activation.situ_linear_beta", "mlp_up_softcap"},      {"expert_weights_scale", "route_scale"},
    {"final_logit_softcapping", "final_logit_softcapping"},
};

static const cria_config_alias ALIASES[] = {
    {"max_position_embeddings", "model_max_length"},  {"moe_intermediate_size", "intermediate_size"},
    {"conv_kernel_size", "sconv_kernel_size"},        {"sliding_window_size", "sliding_window"},
    {"route_scale", "routed_scaling_factor"},         {"loop_layer_index_start", "loop_config.core_start"},
    {"loop_layer_index_end", "loop_config.core_end"}, {"loop_num_passes", "loop_config.num_passes"},
    {"loop_gate_rank", "loop_config.gate_rank"},      {0},
};

static void import(cria_importer *im) {
    im->aliases = ALIASES;
    cria_config_expect(im, "scoring_func", "sigmoid");
    cria_import_decoder_sizes(im);
    import_heads(im);
    cria_set_count(im, "rope.dimension_count", 0);
    cria_set_count(im, "attention.log_scale_floor", cria_config_count_or(im, "log_scaling_n_floor", 128000));
    for (size_t i = 0; i < CRIA_COUNT(COUNTS); i++)
        cria_set_count(im, COUNTS[i].gguf, cria_config_count(im, COUNTS[i].config));
    for (size_t i = 0; i < CRIA_COUNT(REALS); i++)
        cria_set_real(im, REALS[i].gguf, cria_config_real(im, REALS[i].config));

    cria_import_weights(im, NAMES);
    for (size_t block = 1; block < im->n_blocks; block++) /* The first layer has only the embedding to read. */
        cria_import_put(im, cria_name_of("blk.%zu.attn_res_query.weight", block).text,
                        cria_import_claim(im, cria_name_of("llm.attn_res.attn_queries.%zu", block - 1).text));
    for (size_t block = 0; block < im->n_blocks; block++) {
        import_expert_scales(im, block, "ffn_gate_up_exps", "w13_weight");
        import_expert_scales(im, block, "ffn_down_exps", "w2_weight");
    }
    cria_import_ignore(im, "mtp.");
}

/* Two tensors hold the queries of all looped layers: one those of each query and MLP, one those of each key and
 * value. */
static void import_message_queries(cria_importer *im, size_t start, size_t end) {
    const cria_tensor *halves[2];
    halves[0] = cria_import_claim(im, "llm.middle_cycle_cross_pass_queries");
    halves[1] = cria_import_claim(im, "llm.middle_cycle_cross_pass_kv_queries");
    const cria_tensor *all = cria_join(im, halves, CRIA_COUNT(halves), CRIA_ACROSS_ROWS);
    for (size_t block = start; block < cria_min(end, im->n_blocks); block++) {
        size_t *rows = cria_import_alloc(im, N_INPUTS, sizeof *rows), first = 2 * (block - start);
        if (!rows) return;
        rows[QUERY] = first;
        rows[MLP] = first + 1;
        rows[KEY] = halves[0]->shape[1] + first;
        rows[VALUE] = rows[KEY] + 1;
        cria_import_put(im, cria_name_of("blk.%zu.loop_msg_query.weight", block).text,
                        cria_gather(im, all, CRIA_ACROSS_ROWS, rows, N_INPUTS));
    }
}

static const cria_weight_name LOOP_NAMES[] = {
    {"blk.#.loop_q_ctrl_down.weight", "llm.layers.#.controllers.attn.down_weight", NULL},
    {"blk.#.loop_q_ctrl_gain.weight", "llm.layers.#.controllers.attn.gain_weight", NULL},
    {"blk.#.loop_q_ctrl_forget.weight", "llm.layers.#.controllers.attn.forget_weight", NULL},
    {"blk.#.loop_k_ctrl_down.weight", "llm.layers.#.controllers.k.down_weight", NULL},
    {"blk.#.loop_k_ctrl_gain.weight", "llm.layers.#.controllers.k.gain_weight", NULL},
    {"blk.#.loop_k_ctrl_forget.weight", "llm.layers.#.controllers.k.forget_weight", NULL},
    {"blk.#.loop_v_ctrl_down.weight", "llm.layers.#.controllers.v.down_weight", NULL},
    {"blk.#.loop_v_ctrl_gain.weight", "llm.layers.#.controllers.v.gain_weight", NULL},
    {"blk.#.loop_v_ctrl_forget.weight", "llm.layers.#.controllers.v.forget_weight", NULL},
    {"blk.#.loop_ffn_ctrl_down.weight", "llm.layers.#.controllers.mlp.down_weight", NULL},
    {"blk.#.loop_ffn_ctrl_gain.weight", "llm.layers.#.controllers.mlp.gain_weight", NULL},
    {"blk.#.loop_ffn_ctrl_forget.weight", "llm.layers.#.controllers.mlp.forget_weight", NULL},
    {0},
};

static void import_looped(cria_importer *im) {
    import(im);
    size_t start = cria_config_count_or(im, "loop_layer_index_start", 6);
    size_t end = cria_config_count_or(im, "loop_layer_index_end", 18);
    cria_set_count(im, "attention.log_scale_floor", cria_config_count_or(im, "log_scaling_n_floor", 8192));
    cria_set_count(im, "loop.start", start);
    cria_set_count(im, "loop.end", end);
    cria_set_count(im, "loop.count", cria_config_count_or(im, "loop_num_passes", 3));
    cria_set_count(im, "loop.gate_rank", cria_config_count_or(im, "loop_gate_rank", 64));
    import_message_queries(im, start, end);
    cria_import_weights(im, LOOP_NAMES);
}

static const cria_default DEFAULTS[] = {{"max_position_embeddings", 1 << 20},
                                        {"rms_norm_eps", 1e-6},
                                        {"unpadded_vocab_size", 200058},
                                        {"head_dim", 128},
                                        {"swa_head_dim", 128},
                                        {"sliding_window_size", 1024},
                                        {"d_rel", 16},
                                        {"rel_extent", 1024},
                                        {"log_scaling_alpha", 0.1},
                                        {"qk_l2_clip_threshold", 22.627416997969522},
                                        {"rel_l2_clip_threshold", 8},
                                        {"n_layers_per_attn_res_block", 6},
                                        {"conv_kernel_size", 4},
                                        {"mlp_gate_softcap", 4},
                                        {"mlp_up_softcap", 25},
                                        {"route_scale", 8},
                                        {"final_logit_softcapping", 30},
                                        {"attention.sliding_window", 1024},
                                        {"expert_gating_func", CRIA_SIGMOID_GATING},
                                        {"expert_weights_scale", 8},
                                        {"loop.count", 1},
                                        {0}};

const cria_architecture cria_inkling2[] = {
    {"inkling2", "inkling2_text", DEFAULTS, import, build},
    {"inkling2", "inkling2", DEFAULTS, import, build},
    {"inkling2_loop", "inkling2_loop_text", DEFAULTS, import_looped, build},
    {"inkling2_loop", "inkling2_loop", DEFAULTS, import_looped, build},
    {0},
};
