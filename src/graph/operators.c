/* The builder's operators. Each checks its shapes, which come from a stranger's file, so back ends need not. */
#include "graph/checks.h"

#include "base/span.h"

#include <math.h>

static bool is_within(cria_graph *g, size_t count, size_t limit, const char *what) {
    if (count > limit) cria_graph_fail(g, CRIA_ERR_LIMIT, "the model has %zu %s; the limit is %zu", count, what, limit);
    return count <= limit;
}

static cria_value map(cria_graph *g, cria_value x, cria_node node) {
    return apply(g, x, cria_width(g, x), node);
}

/* ---- Inputs and weights ---- */

cria_value cria_embed(cria_graph *g, const cria_tensor *table, cria_row_index index) {
    if (!is_given(g, table) || !has_shape(g, table, table->shape[0], table->shape[1], 1)) return NONE;
    size_t *limit = index == CRIA_BY_TOKEN      ? &g->n_tokens
                    : index == CRIA_BY_POSITION ? &g->max_positions
                                                : &g->n_segments;
    *limit = cria_min(*limit, table->shape[1]);
    return cria_graph_append(
        g, (cria_node){.op = CRIA_OP_EMBED, .width = table->shape[0], .weight = table, .index = index});
}

cria_value cria_embed_ngram(cria_graph *g, const cria_tensor *table, cria_value recent_tokens, cria_ngram_hash hash) {
    if (!is_given(g, table) || !has_shape(g, table, table->shape[0], table->shape[1], 1)) return NONE;
    size_t len = 0;
    while (len < CRIA_MAX_NGRAM_LEN && hash.multipliers[len]) len++;
    bool has_tokens =
        cria_graph_node(g, recent_tokens)->op == CRIA_OP_RECENT_TOKENS && len <= cria_width(g, recent_tokens);
    size_t end = (size_t)hash.first_row + hash.n_rows;
    if (!fits(g, has_tokens && hash.n_rows > 0 && end <= cria_min(table->shape[1], UINT32_MAX), "the table of n-grams"))
        return NONE;
    return apply(g, recent_tokens, table->shape[0],
                 (cria_node){.op = CRIA_OP_EMBED_NGRAM, .weight = table, .ngram = hash});
}

cria_value cria_constant(cria_graph *g, const cria_tensor *vector) {
    if (!is_given(g, vector) || !has_shape(g, vector, vector->shape[0], vector->shape[1], 1)) return NONE;
    size_t width = vector->shape[0] * vector->shape[1];
    return cria_graph_append(g, (cria_node){.op = CRIA_OP_CONSTANT, .width = width, .weight = vector});
}

cria_value cria_import(cria_graph *g, size_t width) {
    if (!fits(g, width > 0, "an input")) return NONE;
    cria_value x =
        cria_graph_append(g, (cria_node){.op = CRIA_OP_IMPORT, .width = width, .import_index = g->imports.len});
    return cria_array_push(&g->imports, x) ? x : cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
}

cria_value cria_linear(cria_graph *g, cria_value x, const cria_tensor *weight) {
    if (!is_given(g, weight) || !has_shape(g, weight, cria_width(g, x), weight->shape[1], 1)) return NONE;
    return apply(g, x, weight->shape[1], (cria_node){.op = CRIA_OP_LINEAR, .weight = weight});
}

/* ---- Within a row ---- */

static cria_value norm(cria_graph *g, cria_op op, cria_value x, cria_norm_options options) {
    size_t group_width = options.group_width ? options.group_width : cria_width(g, x);
    if (!fits(g, divides(group_width, cria_width(g, x)) && options.epsilon >= 0, "a norm") ||
        !is_absent_or_vector(g, options.weight, group_width) || !is_absent_or_vector(g, options.bias, group_width))
        return NONE;
    return map(
        g, x,
        (cria_node){.op = op, .weight = options.weight, .bias = options.bias, .norm = {group_width, options.epsilon}});
}

cria_value cria_rms_norm(cria_graph *g, cria_value x, cria_norm_options options) {
    return norm(g, CRIA_OP_RMS_NORM, x, options);
}

cria_value cria_layer_norm(cria_graph *g, cria_value x, cria_norm_options options) {
    return norm(g, CRIA_OP_LAYER_NORM, x, options);
}

const float *cria_graph_intern_frequencies(cria_graph *g, const float *frequencies, size_t len) {
    for (size_t id = g->nodes.len - 1; id > 0; id--) {
        const cria_node *node = &g->nodes.data[id];
        if (node->op == CRIA_OP_ROPE && cria_rope_n_frequencies(&node->rope) == len &&
            memcmp(node->rope.frequencies, frequencies, len * sizeof *frequencies) == 0)
            return node->rope.frequencies;
    }
    return cria_arena_copy(&g->arena, frequencies, len, sizeof *frequencies);
}

cria_value cria_rope(cria_graph *g, cria_value x, cria_rope_options options) {
    enum { MAX_FREQUENCY = 64 }; /* Keeps the angles of any real context within cria_sincos's range. */
    bool has_pairs = options.frequencies && options.n_pairs > 0 && options.n_pairs <= options.d_head / 2;
    if (!fits(g, has_pairs && divides(options.d_head, cria_width(g, x)), "a rope")) return NONE;
    for (size_t i = 0; i < cria_rope_n_frequencies(&options); i++)
        if (!(fabsf(options.frequencies[i]) <= MAX_FREQUENCY))
            return cria_graph_fail(g, CRIA_ERR_CORRUPT, "the rope's settings give a frequency of %g",
                                   options.frequencies[i]);
    if (options.long_after) g->long_after = options.long_after;
    options.frequencies = cria_graph_intern_frequencies(g, options.frequencies, cria_rope_n_frequencies(&options));
    if (!options.frequencies) return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    return map(g, x, (cria_node){.op = CRIA_OP_ROPE, .rope = options});
}

cria_value cria_slice(cria_graph *g, cria_value x, cria_slice_options options) {
    size_t width = cria_width(g, x);
    if (options.group_width == 0) options.group_width = width;
    bool is_inside = options.first < options.group_width && options.width <= options.group_width - options.first;
    if (!fits(g, divides(options.group_width, width) && options.width > 0 && is_inside, "a slice")) return NONE;
    return apply(g, x, width / options.group_width * options.width, (cria_node){.op = CRIA_OP_SLICE, .slice = options});
}

cria_value cria_concat(cria_graph *g, cria_value a, cria_value b) {
    if (!fits(g, is_rows(g, b), "a concatenation")) return NONE;
    return apply(g, a, cria_width(g, a) + cria_width(g, b), (cria_node){.op = CRIA_OP_CONCAT, .inputs[1] = b});
}

cria_value cria_repeat(cria_graph *g, cria_value x, size_t group_width, size_t n_times) {
    size_t width = cria_width(g, x);
    if (group_width == 0) group_width = width;
    if (!fits(g, divides(group_width, width) && n_times > 0 && n_times <= CRIA_MAX_WIDTH, "a repetition")) return NONE;
    return cria_graph_append(
        g, (cria_node){.op = CRIA_OP_REPEAT, .width = width * n_times, .inputs = {x}, .groups.width = group_width});
}

cria_value cria_sum(cria_graph *g, cria_value x, size_t group_width) {
    size_t width = cria_width(g, x);
    if (group_width == 0) group_width = width;
    if (!fits(g, divides(group_width, width), "a sum over groups")) return NONE;
    return apply(g, x, width / group_width, (cria_node){.op = CRIA_OP_SUM, .groups.width = group_width});
}

cria_value cria_spread(cria_graph *g, cria_value x, const uint32_t *targets, size_t width) {
    size_t len = cria_width(g, x), n_distinct = 0;
    if (!fits(g, width <= CRIA_MAX_WIDTH, "the map between two vocabularies")) return NONE;
    bool *is_taken = cria_arena_alloc(&g->arena, width, sizeof *is_taken);
    targets = cria_arena_copy(&g->arena, targets, len, sizeof *targets);
    if (!is_taken || !targets) return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    for (; n_distinct < len && targets[n_distinct] < width && !is_taken[targets[n_distinct]]; n_distinct++)
        is_taken[targets[n_distinct]] = true;
    if (!fits(g, n_distinct == len, "the map between two vocabularies")) return NONE;
    return apply(g, x, width, (cria_node){.op = CRIA_OP_SPREAD, .targets = targets});
}

cria_value cria_merge_rows(cria_graph *g, cria_value for_outputs, cria_value for_others) {
    bool agree = is_rows(g, for_others) && cria_width(g, for_others) == cria_width(g, for_outputs);
    if (!fits(g, agree, "a block and its context")) return NONE;
    return map(g, for_outputs, (cria_node){.op = CRIA_OP_MERGE_ROWS, .inputs[1] = for_others});
}

cria_value cria_overlay(cria_graph *g, cria_value for_text, cria_value for_images) {
    bool agree = is_rows(g, for_images) && cria_width(g, for_images) == cria_width(g, for_text);
    if (!fits(g, agree, "the rows of text and of images")) return NONE;
    return map(g, for_text, (cria_node){.op = CRIA_OP_OVERLAY, .inputs[1] = for_images});
}

cria_value cria_previous_row(cria_graph *g, cria_value x) {
    return map(g, x, (cria_node){.op = CRIA_OP_PREVIOUS_ROW});
}

static cria_value combine(cria_graph *g, cria_op op, cria_value a, cria_value b) {
    const cria_node *second = cria_graph_node(g, b);
    bool agree = second->width == 1 || second->width == cria_width(g, a);
    if (!agree && second->op == CRIA_OP_CONSTANT && !has_shape(g, second->weight, cria_width(g, a), 1, 1)) return NONE;
    if (!fits(g, agree, op == CRIA_OP_ADD ? "a sum" : "a product")) return NONE;
    return map(g, a, (cria_node){.op = op, .inputs[1] = b});
}

cria_value cria_add(cria_graph *g, cria_value a, cria_value b) {
    return combine(g, CRIA_OP_ADD, a, b);
}

cria_value cria_mul(cria_graph *g, cria_value a, cria_value b) {
    return combine(g, CRIA_OP_MUL, a, b);
}

cria_value cria_mul_groups(cria_graph *g, cria_value a, cria_value b) {
    size_t n_groups = cria_width(g, b);
    if (!fits(g, divides(n_groups, cria_width(g, a)), "a product")) return NONE;
    return cria_mul(g, a, cria_repeat(g, b, 1, cria_width(g, a) / n_groups));
}

cria_value cria_affine(cria_graph *g, cria_value x, float scale, float offset) {
    return map(g, x, (cria_node){.op = CRIA_OP_AFFINE, .affine = {scale, offset}});
}

cria_value cria_clamp(cria_graph *g, cria_value x, float low, float high) {
    return map(g, x, (cria_node){.op = CRIA_OP_CLAMP, .clamp = {low, high}});
}

cria_value cria_activate(cria_graph *g, cria_value x, cria_activation function) {
    return map(g, x, (cria_node){.op = CRIA_OP_ACTIVATE, .activation = function});
}

cria_value cria_softmax_groups(cria_graph *g, cria_value x, size_t group_width) {
    if (!fits(g, divides(group_width, cria_width(g, x)), "a softmax")) return NONE;
    return map(g, x, (cria_node){.op = CRIA_OP_SOFTMAX, .groups.width = group_width});
}

cria_value cria_softmax(cria_graph *g, cria_value x) {
    return cria_softmax_groups(g, x, cria_width(g, x));
}

cria_value cria_position_scale(cria_graph *g, cria_value x, cria_temperature temperature) {
    if (!fits(g, temperature.period > 0, "the attention's temperature")) return NONE;
    return map(g, x, (cria_node){.op = CRIA_OP_POSITION_SCALE, .temperature = temperature});
}

cria_value cria_sinkhorn(cria_graph *g, cria_value x, size_t n_rounds, float epsilon) {
    enum { MAX_ROUNDS = 1000 };
    size_t side = (size_t)sqrt((double)cria_width(g, x));
    if (!is_within(g, n_rounds, MAX_ROUNDS, "rounds of balancing its streams") ||
        !fits(g, side * side == cria_width(g, x) && n_rounds > 0, "the mixing of streams"))
        return NONE;
    return map(g, x, (cria_node){.op = CRIA_OP_SINKHORN, .sinkhorn = {n_rounds, side, epsilon}});
}

/* ---- Experts ---- */

cria_value cria_keep_best_groups(cria_graph *g, cria_value x, size_t n_groups, size_t n_kept) {
    size_t width = cria_width(g, x);
    bool agree = divides(n_groups, width) && width >= 2 * n_groups && n_kept > 0 && n_kept <= n_groups;
    if (!is_within(g, n_groups, CRIA_MAX_GROUPS, "groups of experts")) return NONE;
    if (!fits(g, agree, "the groups of experts")) return NONE;
    return map(g, x, (cria_node){.op = CRIA_OP_BEST_GROUPS, .groups = {width / n_groups, n_kept}});
}

cria_value cria_top_k(cria_graph *g, cria_value x, size_t k) {
    if (!fits(g, k > 0 && k <= cria_width(g, x), "the number of experts used")) return NONE;
    return apply(g, x, k, (cria_node){.op = CRIA_OP_TOP_K});
}

/* How many there were to choose from; 0 unless `indices` is a choice. */
static size_t n_candidates(const cria_graph *g, cria_value indices) {
    return gives(g, indices, CRIA_GIVES_INDICES) ? cria_width(g, cria_graph_node(g, indices)->inputs[0]) : 0;
}

cria_value cria_pick(cria_graph *g, cria_value x, cria_value indices) {
    if (!fits(g, cria_width(g, x) > 0 && cria_width(g, x) == n_candidates(g, indices), "the router")) return NONE;
    return cria_graph_append(g,
                             (cria_node){.op = CRIA_OP_PICK, .width = cria_width(g, indices), .inputs = {x, indices}});
}

cria_value cria_expert_linear(cria_graph *g, cria_value x, cria_value experts, const cria_tensor *weight,
                              const cria_tensor *bias) {
    if (!is_given(g, weight)) return NONE;
    size_t k = cria_width(g, experts), n_experts = n_candidates(g, experts), n_outputs = weight->shape[1];
    size_t n_inputs = cria_width(g, x) == k * weight->shape[0] ? weight->shape[0] : cria_width(g, x);
    if (!has_shape(g, weight, n_inputs, n_outputs, n_experts) || (bias && !has_shape(g, bias, n_outputs, n_experts, 1)))
        return NONE;
    return apply(g, x, k * n_outputs,
                 (cria_node){.op = CRIA_OP_EXPERT_LINEAR, .inputs[1] = experts, .weight = weight, .bias = bias});
}

cria_value cria_weighted_sums(cria_graph *g, cria_value x, cria_value weights, size_t n_parts) {
    bool agree = is_rows(g, weights) && divides(n_parts, cria_width(g, x)) && divides(n_parts, cria_width(g, weights));
    if (!fits(g, agree, "a weighted sum")) return NONE;
    size_t part_width = cria_width(g, x) / n_parts;
    return apply(g, x, cria_width(g, weights) / n_parts * part_width,
                 (cria_node){.op = CRIA_OP_WEIGHTED_SUM, .inputs[1] = weights, .groups.width = part_width});
}

cria_value cria_weighted_sum(cria_graph *g, cria_value x, cria_value weights) {
    return cria_weighted_sums(g, x, weights, cria_width(g, weights));
}

cria_value cria_add_parts(cria_graph *g, cria_value x, size_t n_parts) {
    cria_value ones = cria_affine(g, cria_slice(g, x, (cria_slice_options){.width = n_parts}), 0, 1);
    return cria_weighted_sum(g, x, ones);
}

/* ---- Recurrence ---- */

size_t cria_graph_add_state(cria_graph *g, size_t len) {
    enum { FLOATS_PER_CACHE_LINE = 16 };
    size_t offset = g->state_len;
    g->state_len += cria_round_up(len, FLOATS_PER_CACHE_LINE);
    return offset;
}

/* Gives the node `len` floats of each sequence's state. */
static cria_node with_state(cria_graph *g, size_t len, cria_node node) {
    node.state.offset = cria_graph_add_state(g, len);
    node.state.len = len;
    return node;
}

static cria_value apply_with_state(cria_graph *g, cria_value x, size_t width, size_t len, cria_node node) {
    if (!fits(g, len <= CRIA_MAX_WIDTH, "the recurrent state")) return NONE;
    return apply(g, x, width, with_state(g, len, node));
}

cria_value cria_causal_conv_with(cria_graph *g, cria_value x, const cria_tensor *kernel, cria_conv_options options) {
    size_t n_channels = cria_width(g, x), dilation = cria_max(1, options.dilation);
    if (!is_given(g, kernel)) return NONE;
    bool is_stacked = kernel->shape[1] == 1; /* Some files keep PyTorch's axis of one input channel. */
    if (!has_shape(g, kernel, kernel->shape[0], is_stacked ? 1 : n_channels, is_stacked ? n_channels : 1)) return NONE;
    size_t n_taps = kernel->shape[0], n_added = cria_width(g, options.added_taps);
    bool taps_agree = !options.added_taps.id || (is_rows(g, options.added_taps) && divides(n_taps, n_added) &&
                                                 divides(n_added / n_taps, n_channels));
    if (!fits(g, taps_agree && dilation <= CRIA_MAX_WIDTH / n_taps, "a convolution")) return NONE;
    return apply_with_state(g, x, n_channels, (n_taps - 1) * dilation * n_channels,
                            (cria_node){.op = CRIA_OP_CAUSAL_CONV,
                                        .inputs[1] = options.added_taps,
                                        .weight = kernel,
                                        .state = {.n_taps = (uint32_t)n_taps, .dilation = (uint32_t)dilation}});
}

cria_value cria_causal_conv(cria_graph *g, cria_value x, const cria_tensor *kernel) {
    return cria_causal_conv_with(g, x, kernel, (cria_conv_options){0});
}

cria_value cria_recent_rows(cria_graph *g, cria_value x, size_t n_rows) {
    size_t width = cria_width(g, x);
    if (!fits(g, n_rows > 0 && n_rows <= CRIA_MAX_WIDTH, "the pooling of keys")) return NONE;
    return apply_with_state(g, x, n_rows * width, (n_rows - 1) * width, (cria_node){.op = CRIA_OP_RECENT_ROWS});
}

static cria_value matrix_rule(cria_graph *g, cria_op op, cria_delta_inputs inputs) {
    size_t key_width = cria_width(g, inputs.key), value_width = cria_width(g, inputs.value);
    size_t n_value_heads = cria_width(g, inputs.beta), n_decays = cria_width(g, inputs.log_decay);
    bool agree = cria_width(g, inputs.query) == key_width && divides(inputs.n_key_heads, key_width) &&
                 divides(n_value_heads, value_width) && divides(inputs.n_key_heads, n_value_heads);
    if (!fits(g, agree, "the recurrent heads")) return NONE;
    size_t d_key = key_width / inputs.n_key_heads;
    agree = n_decays == n_value_heads || (op == CRIA_OP_DELTA_RULE && n_decays == n_value_heads * d_key);
    /* Kernels get the decay itself, which many parts of a state share. */
    cria_value decay = cria_activate(g, inputs.log_decay, CRIA_EXP);
    cria_node node = {.op = op,
                      .inputs = {inputs.query, inputs.key, inputs.value, inputs.beta, decay},
                      .state.n_key_heads = (uint32_t)inputs.n_key_heads};
    agree = agree && is_rows(g, inputs.key) && is_rows(g, inputs.value) && is_rows(g, inputs.beta);
    if (!fits(g, agree, "the recurrent heads")) return NONE;
    return apply_with_state(g, inputs.query, value_width, d_key * value_width, node);
}

cria_value cria_delta_rule(cria_graph *g, cria_delta_inputs inputs) {
    return matrix_rule(g, CRIA_OP_DELTA_RULE, inputs);
}

cria_value cria_state_space(cria_graph *g, cria_delta_inputs inputs) {
    return matrix_rule(g, CRIA_OP_STATE_SPACE, inputs);
}

cria_value cria_recent_tokens(cria_graph *g, size_t n_tokens, cria_token boundary) {
    enum { EXACT_IN_A_FLOAT = 1 << 24 };
    bool are_exact = g->n_tokens <= EXACT_IN_A_FLOAT && boundary < EXACT_IN_A_FLOAT;
    if (!is_within(g, n_tokens, CRIA_MAX_NGRAM_LEN, "tokens in an n-gram")) return NONE;
    if (!fits(g, are_exact && n_tokens > 1, "the n-grams")) return NONE;
    cria_node node = {.op = CRIA_OP_RECENT_TOKENS, .width = n_tokens, .state.boundary = boundary};
    return cria_graph_append(g, with_state(g, n_tokens - 1, node));
}
