/* test_operators [gpu [PATTERN]]: each operator, alone and fused. graph_check.h says what is checked. */
#include "support/graph_check.h"

#include <math.h>

/* Around the lengths of a vector, of a tile's columns and of a strip. */
static const size_t WIDTHS[] = {1, 7, 16, 50, 129, 2100};

static void check_at_each_width(const char *name, cria_value (*build)(test_graph *t, size_t width)) {
    for (size_t i = 0; i < CRIA_COUNT(WIDTHS); i++) {
        test_graph t = test_graph_begin(i);
        check_graph(&t, build(&t, WIDTHS[i]), (graph_check_options){name, .len = WIDTHS[i] > 1000 ? 6 : 20});
    }
}

/* ---- Within a row ---- */

static cria_value embeddings(test_graph *t, size_t width) {
    cria_value x = test_input(t, width);
    x = cria_add(t->g, x, cria_embed(t->g, test_tensor(t, CRIA_TYPE_F16, 1, width, 20, 1), CRIA_BY_POSITION));
    return cria_add(t->g, x, cria_embed(t->g, test_tensor(t, CRIA_TYPE_BF16, 1, width, 2, 1), CRIA_BY_SEGMENT));
}

static cria_value arithmetic(test_graph *t, size_t width) {
    cria_value x = cria_mul(t->g, test_input(t, width), test_input(t, width));
    x = cria_add(t->g, cria_mul(t->g, x, test_input(t, 1)), test_input(t, 1));
    x = cria_mul(t->g, x, cria_constant(t->g, test_vector(t, width)));
    x = cria_add(t->g, x, cria_constant(t->g, test_vector(t, 1)));
    x = cria_clamp(t->g, cria_affine(t->g, x, 3, 0.25F), -2, 2.5F);
    x = cria_position_scale(t->g, x, (cria_temperature){0.1F, 3, .counts_from_one = false});
    x = cria_position_scale(t->g, x, (cria_temperature){0.2F, 4, .counts_from_one = true});
    return cria_position_scale(t->g, x, (cria_temperature){0.3F, 5, .counts_from_one = true, .is_smooth = true});
}

static cria_value rms_norms(test_graph *t, size_t width) {
    cria_norm_options by_head = {.group_width = width, .weight = test_vector(t, width), .epsilon = 1e-2F};
    cria_value x = cria_rms_norm(t->g, test_input(t, 3 * width), by_head);
    return cria_rms_norm(t->g, x, (cria_norm_options){.epsilon = 1e-6F});
}

static cria_value layer_norm(test_graph *t, size_t width) {
    cria_norm_options options = {width, test_vector(t, width), test_vector(t, width), 1e-3F};
    return cria_layer_norm(t->g, cria_affine(t->g, test_input(t, 2 * width), 1, 2), options);
}

static cria_value slices(test_graph *t, size_t width) {
    cria_value x = cria_slice(t->g, test_input(t, 4 * (width + 5)), (cria_slice_options){width + 5, 3, width});
    return cria_slice(t->g, x, (cria_slice_options){.first = 1, .width = 3 * width});
}

static cria_value concat_and_spread(test_graph *t, size_t width) {
    static const uint32_t targets[] = {17, 0, 4};
    cria_value spread = cria_clamp(t->g, cria_spread(t->g, test_input(t, 3), targets, 18), -2, 2);
    return cria_add(t->g, cria_concat(t->g, test_input(t, width), spread), test_input(t, 1));
}

static cria_value softmax(test_graph *t, size_t width) {
    return cria_softmax(t->g, cria_affine(t->g, test_input(t, cria_min(width, 300)), 128, 0));
}

static cria_value groups(test_graph *t, size_t width) {
    cria_value tiled = cria_repeat(t->g, test_input(t, width), 0, 6);
    cria_value paired = cria_repeat(t->g, test_input(t, 3 * width), width, 2);
    cria_value means = cria_affine(t->g, cria_sum(t->g, cria_mul(t->g, tiled, paired), width), 1 / (float)width, 0);
    return cria_add(t->g, paired, cria_repeat(t->g, cria_softmax_groups(t->g, means, 3), 1, width));
}

static cria_value mixed_streams(test_graph *t, size_t width) {
    cria_value matrix = cria_sinkhorn(t->g, cria_affine(t->g, test_input(t, 9), 1, 1.1F), 1 + width % 3, 0.01F);
    cria_value streams = cria_weighted_sums(t->g, test_input(t, 3 * width), matrix, 3);
    return cria_weighted_sums(t->g, streams, test_input(t, 6), 3);
}

TEST(rows_are_computed) {
    check_at_each_width("embeddings", embeddings);
    check_at_each_width("arithmetic", arithmetic);
    check_at_each_width("rms norms", rms_norms);
    check_at_each_width("layer norm", layer_norm);
    check_at_each_width("slices", slices);
    check_at_each_width("concat and spread", concat_and_spread);
    check_at_each_width("softmax", softmax);
    check_at_each_width("groups", groups);
    check_at_each_width("mixed streams", mixed_streams);
}

TEST(activations_are_computed) {
    for (cria_activation function = CRIA_SILU; function <= CRIA_SIGNED_ROOT; function++)
        for (int range = 4; range <= (function == CRIA_EXP ? 4 : 128); range *= 32) {
            test_graph t = test_graph_begin(function);
            cria_value x = cria_activate(t.g, cria_affine(t.g, test_input(&t, 100), (float)range, 0), function);
            check_graph(&t, x, (graph_check_options){"activation", .len = 30, .tolerance = 4e-7});
        }
}

TEST(ropes_turn_pairs) {
    const size_t shapes[][2] = {{2, 1}, {8, 4}, {64, 32}, {80, 20}, {100, 50}, {256, 32}};
    float frequencies[64];
    for (size_t i = 0; i < CRIA_COUNT(frequencies); i++) frequencies[i] = powf(10000, -(float)i / 32);
    for (size_t i = 0; i < CRIA_COUNT(shapes); i++) {
        test_graph t = test_graph_begin(i);
        /* Each differs from the one before in one setting, and so must not share its angles. */
        cria_rope_options rope = {shapes[i][0], shapes[i][1], frequencies, CRIA_ROPE_HALVES, .magnitude = 1};
        cria_value x = cria_rope(t.g, test_input(&t, 3 * rope.d_head), rope);
        rope.pairing = CRIA_ROPE_ADJACENT;
        x = cria_rope(t.g, x, rope);
        rope.magnitude = 1.35F;
        x = cria_rope(t.g, x, rope);
        rope.lag = 3;
        x = cria_rope(t.g, x, rope);
        rope.frequencies++;
        x = cria_rope(t.g, cria_rope(t.g, x, rope), rope);
        check_graph(&t, cria_add(t.g, x, test_input(&t, 1)), (graph_check_options){"rope", .len = 70});
    }
}

/* ---- Products ---- */

static cria_value linear(test_graph *t, cria_value x, cria_type type, size_t n_outputs) {
    return cria_linear(t->g, x, test_matrix(t, type, cria_width(t->g, x), n_outputs, 1));
}

/* Products of three widths in one task, with biases, a gate, a broadcast and a residual. */
static cria_value feed_forward(test_graph *t, cria_type type, size_t d_model, size_t d_hidden) {
    cria_graph *g = t->g;
    cria_value x = test_input(t, d_model);
    cria_value gate = cria_add(g, linear(t, x, type, d_hidden), cria_constant(g, test_vector(t, d_hidden)));
    cria_value hidden = cria_mul(g, cria_activate(g, gate, CRIA_SILU), linear(t, x, type, d_hidden));
    cria_value share = cria_activate(g, linear(t, x, CRIA_TYPE_F32, 1), CRIA_SIGMOID);
    cria_value side = cria_mul(g, linear(t, x, CRIA_TYPE_F16, d_model), share);
    return cria_add(g, side, cria_mul(g, linear(t, hidden, type, d_model), share));
}

TEST(products_are_fused) {
    const struct {
        cria_type type;
        size_t d_model, d_hidden, len;
        double tolerance; /* Quantised products round their inputs to 8 bits. */
    } cases[] = {
        {CRIA_TYPE_F32, 5, 3, 20, 0},         {CRIA_TYPE_F32, 20, 150, 700, 0},
        {CRIA_TYPE_BF16, 16, 2200, 40, 5e-6}, {CRIA_TYPE_Q4_0, 96, 288, 150, 0.02},
        {CRIA_TYPE_Q4_K, 256, 512, 40, 0.02},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        test_graph t = test_graph_begin(i);
        check_graph(&t, feed_forward(&t, cases[i].type, cases[i].d_model, cases[i].d_hidden),
                    (graph_check_options){"feed-forward", cases[i].len, .tolerance = cases[i].tolerance});
    }
}

TEST(tied_embeddings_come_from_panels) {
    test_graph t = test_graph_begin(1);
    const cria_tensor *table = test_matrix(&t, CRIA_TYPE_Q8_0, 64, TEST_VOCAB, 1);
    cria_value x = cria_add(t.g, cria_embed(t.g, table, CRIA_BY_TOKEN), cria_affine(t.g, test_input(&t, 1), 0, 0));
    check_graph(&t, cria_linear(t.g, x, table), (graph_check_options){"tied", .len = 40, .tolerance = 0.01});
}

/* ---- Experts ---- */

TEST(top_k_prefers_the_lower_index) {
    test_graph t = test_graph_begin(1);
    cria_value with_ties = cria_clamp(t.g, test_input(&t, 20), -0.8F, 0.6F);
    cria_value picked = cria_pick(t.g, test_input(&t, 20), cria_top_k(t.g, with_ties, 19));
    check_graph(&t, picked, (graph_check_options){"top-k", .len = 30});
}

TEST(the_best_groups_are_kept) {
    const size_t shapes[][3] = {{1, 2, 1}, {4, 2, 3}, {8, 32, 4}, {40, 3, 7}};
    for (size_t i = 0; i < CRIA_COUNT(shapes); i++) {
        test_graph t = test_graph_begin(i);
        cria_value with_ties = cria_clamp(t.g, test_input(&t, shapes[i][0] * shapes[i][1]), -0.8F, 0.875F);
        cria_value kept = cria_keep_best_groups(t.g, with_ties, shapes[i][0], shapes[i][2]);
        check_graph(&t, cria_clamp(t.g, kept, -2, 2), (graph_check_options){"best groups", .len = 8});
    }
}

typedef struct {
    cria_type type;
    bool has_bias;
    size_t d_model, d_hidden, n_experts, k, len;
} expert_case;

static cria_value expert_linear(test_graph *t, expert_case shape, cria_value x, cria_value experts, size_t n_inputs,
                                size_t n_outputs) {
    const cria_tensor *bias = shape.has_bias ? test_tensor(t, CRIA_TYPE_F32, 1, n_outputs, shape.n_experts, 1) : NULL;
    return cria_expert_linear(t->g, x, experts, test_matrix(t, shape.type, n_inputs, n_outputs, shape.n_experts), bias);
}

TEST(experts_are_mixed) {
    const expert_case cases[] = {
        {CRIA_TYPE_F32, true, 7, 5, 3, 1, 20},      {CRIA_TYPE_F32, true, 24, 65, 3, 2, 300},
        {CRIA_TYPE_F16, false, 130, 20, 40, 8, 30}, {CRIA_TYPE_Q8_0, false, 64, 96, 4, 4, 30},
        {CRIA_TYPE_Q4_K, true, 256, 256, 5, 2, 20},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        expert_case shape = cases[i];
        test_graph t = test_graph_begin(i);
        cria_value x = test_input(&t, shape.d_model), scores = cria_softmax(t.g, test_input(&t, shape.n_experts));
        cria_value experts = cria_top_k(t.g, scores, shape.k);
        cria_value scales = cria_pick(t.g, cria_constant(t.g, test_vector(&t, shape.n_experts)), experts);
        cria_value gate = expert_linear(&t, shape, x, experts, shape.d_model, shape.d_hidden);
        cria_value up = expert_linear(&t, shape, x, experts, shape.d_model, shape.d_hidden);
        cria_value hidden = cria_mul(t.g, cria_activate(t.g, gate, CRIA_SILU), cria_affine(t.g, up, 1, 1));
        cria_value down = expert_linear(&t, shape, hidden, experts, shape.d_hidden, shape.d_model);
        down = cria_mul(t.g, down, cria_constant(t.g, test_vector(&t, shape.k * shape.d_model)));
        cria_value mixed = cria_weighted_sum(t.g, down, cria_mul(t.g, cria_pick(t.g, scores, experts), scales));
        bool is_quantised = cria_type_describe(shape.type)->block_len > 1;
        check_graph(&t, mixed, (graph_check_options){"experts", shape.len, .tolerance = is_quantised ? 0.02 : 0});
    }
}

/* ---- Recurrence ---- */

TEST(convolutions_remember) {
    const struct {
        size_t n_taps, width, dilation, n_groups;
    } cases[] = {{1, 9, 0, 0},   {2, 16, 0, 0}, {4, 50, 0, 0}, {4, 1100, 0, 0},
                 {4, 600, 3, 0}, {3, 60, 0, 3}, {2, 9, 5, 1}};
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        test_graph t = test_graph_begin(i);
        cria_value x = test_input(&t, cases[i].width);
        cria_conv_options options = {.dilation = cases[i].dilation};
        if (cases[i].n_groups) options.added_taps = test_input(&t, cases[i].n_groups * cases[i].n_taps);
        for (int layer = 0; layer < 2; layer++) {
            const cria_tensor *kernel = test_tensor(&t, CRIA_TYPE_F32, 1, cases[i].n_taps, cases[i].width, 1);
            x = cria_causal_conv_with(t.g, x, kernel, options);
        }
        check_graph(&t, x, (graph_check_options){"convolution", .len = 40});
    }
}

TEST(recent_rows_lie_side_by_side) {
    const size_t cases[][2] = {{1, 1}, {5, 2}, {128, 4}, {200, 16}};
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        test_graph t = test_graph_begin(i);
        cria_value x = cria_recent_rows(t.g, test_input(&t, cases[i][0]), cases[i][1]);
        check_graph(&t, cria_add(t.g, x, test_input(&t, 1)), (graph_check_options){"recent rows", .len = 40});
    }
}

TEST(ngrams_select_rows) {
    const cria_ngram_hash pairs = {{0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9}, .first_row = 0, .n_rows = 37};
    const cria_ngram_hash triples = {{23703573157769, 20109073645365, 8052911324071}, .first_row = 37, .n_rows = 41};
    for (cria_token boundary = 0; boundary < 3; boundary++) {
        test_graph t = test_graph_begin(boundary);
        const cria_tensor *table = test_matrix(&t, boundary ? CRIA_TYPE_F16 : CRIA_TYPE_Q8_0, 32, 78, 1);
        cria_value x = test_input(&t, 32), tokens = cria_recent_tokens(t.g, 3, boundary);
        x = cria_add(t.g, x, cria_embed_ngram(t.g, table, tokens, pairs));
        x = cria_add(t.g, x, cria_embed_ngram(t.g, table, tokens, triples));
        check_graph(&t, x, (graph_check_options){"n-grams", .len = 300});
    }
}

TEST(matrix_rules_remember) {
    const struct {
        size_t n_key_heads, n_value_heads, d_key, d_value;
    } cases[] = {{1, 1, 3, 5}, {2, 4, 16, 16}, {2, 6, 20, 90}, {1, 2, 128, 128}};
    enum { DELTA_RULE, BY_CHANNEL, STATE_SPACE, N_RULES };
    for (size_t each = 0; each < N_RULES * CRIA_COUNT(cases); each++) {
        size_t i = each / N_RULES, rule = each % N_RULES, n_decays = rule == BY_CHANNEL ? cases[i].d_key : 1;
        test_graph t = test_graph_begin(i);
        size_t key_width = cases[i].n_key_heads * cases[i].d_key, n_heads = cases[i].n_value_heads;
        cria_delta_inputs inputs = {
            .query = test_input(&t, key_width),
            .key = cria_affine(t.g, test_input(&t, key_width), 1 / sqrtf((float)cases[i].d_key), 0),
            .value = test_input(&t, n_heads * cases[i].d_value),
            .beta = cria_affine(t.g, test_input(&t, n_heads), 0.5F, 0.5F),
            .log_decay = cria_affine(t.g, test_input(&t, n_heads * n_decays), 0.1F, -0.1F),
            .n_key_heads = cases[i].n_key_heads,
        };
        cria_value out = rule == STATE_SPACE ? cria_state_space(t.g, inputs) : cria_delta_rule(t.g, inputs);
        check_graph(&t, out, (graph_check_options){"matrix rule", .len = 40});
    }
}

/* ---- Attention ---- */

typedef struct {
    const char *name;
    size_t n_heads, n_cache_heads, d_key, d_value, len, window;
    size_t longest_span;
    bool has_sinks, is_encoder;
    bool is_even; /* All numbers are nearly 1, which makes sums of integers as large as they can be. */
} attention_case;

static cria_value attention_input(test_graph *t, attention_case shape, size_t width) {
    return shape.is_even ? cria_affine(t->g, test_input(t, width), 1e-5F, 1) : test_input(t, width);
}

static void check_attention(attention_case shape, cria_type key_type, cria_type value_type) {
    test_graph t = test_graph_begin(shape.len + key_type);
    cria_value cache = cria_cache_store(t.g, attention_input(&t, shape, shape.n_cache_heads * shape.d_key),
                                        attention_input(&t, shape, shape.n_cache_heads * shape.d_value),
                                        shape.n_cache_heads, shape.window);
    cria_attention_options options = {8 / sqrtf((float)shape.d_key),
                                      .sinks = shape.has_sinks ? test_tensor(&t, CRIA_TYPE_F32, 8, shape.n_heads, 1, 1)
                                                               : NULL};
    t.g->is_encoder = shape.is_encoder;
    cria_value heads = cria_attention(t.g, attention_input(&t, shape, shape.n_heads * shape.d_key), cache, options);
    /* The reference rounds to halves and bytes as the cache does, but takes I16 for exact. */
    double tolerance = key_type == CRIA_TYPE_I16 || value_type == CRIA_TYPE_I16 ? 1e-3 : 1e-5;
    check_graph(&t, heads,
                (graph_check_options){shape.name, shape.len, key_type, value_type, tolerance, shape.longest_span});
}

TEST(attention_is_computed) {
    const attention_case cases[] = {
        {"tiny heads", 2, 2, 8, 8, .len = 70},
        {"three spans", 3, 1, 16, 16, .len = 600},
        {"a common shape", 4, 1, 64, 64, .len = 280},
        {"odd heads", 10, 2, 35, 83, .len = 70},
        {"large heads", 2, 1, 512, 256, .len = 66},
        {"more heads than a block", 71, 1, 4, 3, .len = 40},
        {"a window of one", 2, 2, 8, 8, 70, .window = 1},
        {"a window narrower than a tile", 1, 1, 8, 20, 300, .window = 3},
        {"a window across spans, and sinks", 6, 2, 8, 12, 560, .window = 270, .has_sinks = true},
        {"an encoder", 2, 2, 32, 32, 270, .is_encoder = true},
        {"the largest sums", 2, 1, 16, 16, 270, .is_even = true},
        {"short spans", 4, 2, 8, 8, 280, .longest_span = 5},
        {"spans wider than the window", 2, 1, 8, 8, 300, .window = 20, .longest_span = 90},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        check_attention(cases[i], CRIA_TYPE_F32, CRIA_TYPE_F32);
        check_attention(cases[i], CRIA_TYPE_I16, CRIA_TYPE_I16);
        check_attention(cases[i], CRIA_TYPE_F16, CRIA_TYPE_Q8_0);
        check_attention(cases[i], CRIA_TYPE_Q8_0, CRIA_TYPE_F16);
        check_attention(cases[i], i % 2 ? CRIA_TYPE_I16 : CRIA_TYPE_F16, i % 2 ? CRIA_TYPE_Q8_0 : CRIA_TYPE_I16);
    }
}

/* Layers in both pools, of which the last shares the first's pages and so runs only on output rows. */
TEST(layers_share_pages) {
    const float frequencies[] = {1, 0.3F, 0.1F, 0.01F};
    const cria_rope_options rope = {8, 4, frequencies, CRIA_ROPE_HALVES, .magnitude = 1};
    test_graph t = test_graph_begin(1);
    cria_graph *g = t.g;
    cria_value x = test_input(&t, 32), caches[4];
    for (size_t layer = 0; layer < 4; layer++) {
        cria_value h = cria_rms_norm(g, x, (cria_norm_options){.weight = test_vector(&t, 32), .epsilon = 1e-6F});
        cria_value q = cria_rope(g, linear(&t, h, CRIA_TYPE_F32, 32), rope);
        cria_value k = cria_rope(g, linear(&t, h, CRIA_TYPE_F32, 16), rope), v = linear(&t, h, CRIA_TYPE_F16, 16);
        caches[layer] = layer == 3 ? caches[0] : cria_cache_store(g, k, v, 2, layer == 1 ? 20 : 0);
        cria_value heads = cria_attention(g, q, caches[layer], (cria_attention_options){.scale = 1});
        x = cria_add(g, x, linear(&t, heads, CRIA_TYPE_F32, 32));
    }
    check_graph(&t, x, (graph_check_options){"four layers", .len = 150});
}

/* As with Gemma 4's images, some layers see the whole of a span and others ignore it, with a window or without. */
TEST(each_layer_has_its_own_mask) {
    test_graph t = test_graph_begin(1);
    cria_value x = test_input(&t, 16);
    for (size_t layer = 0; layer < CRIA_MAX_MASKS; layer++) {
        cria_value cache = cria_cache_store(t.g, linear(&t, x, CRIA_TYPE_F32, 16), x, 2, layer / 2 * 20);
        cria_attention_options options = {.scale = 0.5F, .ignores_spans = layer % 2};
        x = cria_add(t.g, x, cria_attention(t.g, x, cache, options));
    }
    assert_int_equal(t.g->n_masks, CRIA_MAX_MASKS);
    check_graph(&t, x, (graph_check_options){"four masks", .len = 150, .longest_span = 30});
}

/* Its queries are the first to need the quantised input and the angles, but only its keys need them for all rows. */
TEST(a_last_layer_still_stores_every_row) {
    const float frequencies[] = {1, 0.3F};
    const cria_rope_options rope = {8, 2, frequencies, CRIA_ROPE_ADJACENT, .magnitude = 1};
    test_graph t = test_graph_begin(1);
    cria_value x = test_input(&t, 32), q = cria_rope(t.g, linear(&t, x, CRIA_TYPE_Q8_0, 160), rope);
    cria_value k = cria_rope(t.g, linear(&t, x, CRIA_TYPE_Q8_0, 80), rope);
    cria_value cache = cria_cache_store(t.g, k, linear(&t, x, CRIA_TYPE_Q8_0, 80), 10, 0);
    check_graph(&t, cria_attention(t.g, q, cache, (cria_attention_options){.scale = 1}),
                (graph_check_options){"last layer", .len = 100, .tolerance = 0.02});
}

int main(int argc, char **argv) {
    if (argc > 1) check_graphs_on_gpu();
    if (argc > 2) cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_computed),
        cmocka_unit_test(activations_are_computed),
        cmocka_unit_test(ropes_turn_pairs),
        cmocka_unit_test(products_are_fused),
        cmocka_unit_test(tied_embeddings_come_from_panels),
        cmocka_unit_test(top_k_prefers_the_lower_index),
        cmocka_unit_test(the_best_groups_are_kept),
        cmocka_unit_test(experts_are_mixed),
        cmocka_unit_test(convolutions_remember),
        cmocka_unit_test(recent_rows_lie_side_by_side),
        cmocka_unit_test(ngrams_select_rows),
        cmocka_unit_test(matrix_rules_remember),
        cmocka_unit_test(attention_is_computed),
        cmocka_unit_test(layers_share_pages),
        cmocka_unit_test(each_layer_has_its_own_mask),
        cmocka_unit_test(a_last_layer_still_stores_every_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
