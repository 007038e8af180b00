/* test_attention [gpu [PATTERN]]: attention's options, latents and selections. graph_check.h says what is checked. */
#include "support/graph_check.h"

#include <math.h>

typedef struct {
    cria_type keys, values;
} cache_types;

static const cache_types ALL_TYPES[] = {
    {CRIA_TYPE_F32, CRIA_TYPE_F32},   {CRIA_TYPE_I16, CRIA_TYPE_I16},  {CRIA_TYPE_F16, CRIA_TYPE_Q8_0},
    {CRIA_TYPE_Q8_0, CRIA_TYPE_Q4_0}, {CRIA_TYPE_Q4_0, CRIA_TYPE_F16}, {CRIA_TYPE_BF16, CRIA_TYPE_BF16},
};

static bool is_on_gpu;

/* Every case has floats, the default, and one of the others in turn. */
enum { TYPES_PER_CASE = 3 };

static cache_types nth_types(size_t nth_case, size_t i) {
    return ALL_TYPES[i < 2 ? i : 2 + nth_case % (CRIA_COUNT(ALL_TYPES) - 2)];
}

static graph_check_options options_for(const char *name, size_t len, cache_types types) {
    /* The reference rounds as the cache does, but takes I16 for exact. A GPU holds BF16 as F16. */
    double tolerance = types.keys == CRIA_TYPE_I16 ? 1e-3 : is_on_gpu && types.keys == CRIA_TYPE_BF16 ? 2e-2 : 1e-5;
    return (graph_check_options){name, len, types.keys, types.values, .tolerance = tolerance};
}

/* ---- Options ---- */

typedef struct {
    const char *name;
    size_t len, window;
    cria_window_shape shape;
    size_t longest_span, bias_extent;
    float cap;
    bool is_encoder, has_row_sinks;
} option_case;

static void check_options(option_case c, cache_types types) {
    enum { N_HEADS = 4, N_CACHE_HEADS = 2, D_KEY = 12, D_VALUE = 8 };
    test_graph t = test_graph_begin(c.len);
    t.g->is_encoder = c.is_encoder;
    cria_value keys = test_input(&t, (size_t)N_CACHE_HEADS * D_KEY),
               values = test_input(&t, (size_t)N_CACHE_HEADS * D_VALUE);
    cria_attention_options options = {.scale = 2, .window_shape = c.shape, .cap = c.cap};
    if (c.has_row_sinks) options.row_sinks = cria_affine(t.g, test_input(&t, N_HEADS), 8, 0);
    if (c.bias_extent) options.distance_bias = cria_affine(t.g, test_input(&t, N_HEADS * c.bias_extent), 3, 0);
    cria_value cache = cria_cache_store(t.g, keys, values, N_CACHE_HEADS, c.window);
    graph_check_options check = options_for(c.name, c.len, types);
    check.longest_span = c.longest_span;
    check_graph(&t, cria_attention(t.g, test_input(&t, (size_t)N_HEADS * D_KEY), cache, options), check);
}

TEST(options_change_what_rows_see_and_score) {
    const option_case cases[] = {
        {"a cap", 280, .cap = 1.5F},
        {"a cap and a window", 100, 30, .cap = 3},
        {"a narrow window around", 100, 3, CRIA_WINDOW_AROUND, .is_encoder = true},
        {"a wide window around", 330, 70, CRIA_WINDOW_AROUND, .is_encoder = true},
        {"a window around, in spans", 150, 9, CRIA_WINDOW_AROUND, .longest_span = 40},
        {"chunks", 300, 40, .shape = CRIA_WINDOW_CHUNK},
        {"chunks that cut spans", 100, 7, CRIA_WINDOW_CHUNK, .longest_span = 20},
        {"a short bias, and sinks", 300, .bias_extent = 21, .has_row_sinks = true},
        {"a bias as long as the window", 300, 70, .bias_extent = 70, .cap = 4},
        {"a bias in spans", 70, .longest_span = 9, .bias_extent = 100},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++)
        for (size_t j = 0; j < TYPES_PER_CASE; j++) check_options(cases[i], nth_types(i, j));
}

/* Heads that end in part of a block, on either side of its middle. */
TEST(bf16_and_q4_0_hold_heads_of_any_width) {
    const size_t widths[][2] = {{64, 64}, {35, 83}, {56, 40}};
    const cache_types types[] = {{CRIA_TYPE_Q4_0, CRIA_TYPE_Q4_0}, {CRIA_TYPE_BF16, CRIA_TYPE_BF16}};
    for (size_t i = 0; i < CRIA_COUNT(widths); i++)
        for (size_t j = 0; j < CRIA_COUNT(types); j++) {
            test_graph t = test_graph_begin(i);
            cria_value keys = test_input(&t, 2 * widths[i][0]), values = test_input(&t, 2 * widths[i][1]);
            cria_value cache = cria_cache_store(t.g, keys, values, 2, 0), queries = test_input(&t, 4 * widths[i][0]);
            check_graph(&t, cria_attention(t.g, queries, cache, (cria_attention_options){.scale = 1}),
                        options_for("new types", 70, types[j]));
        }
}

/* ---- Latents ---- */

typedef struct {
    const char *name;
    size_t len, n_heads, d_latent, d_key;
    bool is_even; /* All numbers are nearly 1, which makes sums of integers as large as they can be. */
} latent_case;

static cria_value latent_input(test_graph *t, latent_case c, size_t width) {
    if (width == 0) return (cria_value){0};
    return c.is_even ? cria_affine(t->g, test_input(t, width), 1e-5F, 1) : test_input(t, width);
}

static cria_value latent_attention(test_graph *t, latent_case c, cria_value selection) {
    cria_latent_inputs in;
    in.latent = latent_input(t, c, c.d_latent);
    in.latent_queries = latent_input(t, c, c.n_heads * c.d_latent);
    in.key = latent_input(t, c, c.d_key);
    in.key_queries = latent_input(t, c, c.n_heads * c.d_key);
    float scale = (c.is_even ? 0.1F : 8) / sqrtf((float)(c.d_latent + c.d_key));
    return cria_latent_attention(t->g, in, (cria_attention_options){scale, .selection = selection});
}

TEST(a_latent_is_both_key_and_value) {
    const latent_case cases[] = {
        {"three spans", 530, 3, 16, .d_key = 4},
        {"odd widths", 70, 5, 43, .d_key = 35},
        {"no key", 140, 2, .d_latent = 24},
        {"a real width", 66, 2, 512, .d_key = 64},
        {"heads that threads share", 262, 20, 8, .d_key = 2},
        {"more heads than a block", 20, 130, 8, .d_key = 2},
        {"the largest sums", 20, 1, 512, 8, .is_even = true},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++)
        for (size_t j = 0; j < TYPES_PER_CASE; j++) {
            test_graph t = test_graph_begin(i);
            check_graph(&t, latent_attention(&t, cases[i], (cria_value){0}),
                        options_for(cases[i].name, cases[i].len, nth_types(i, j)));
        }
}

/* An integer step that both shared would leave the latent few codes. */
TEST(a_large_key_costs_the_latent_no_precision) {
    test_graph t = test_graph_begin(1);
    cria_latent_inputs in;
    in.latent = test_input(&t, 32);
    in.latent_queries = test_input(&t, 64);
    in.key = cria_affine(t.g, test_input(&t, 8), 1000, 0);
    in.key_queries = cria_affine(t.g, test_input(&t, 16), 1e-3F, 0);
    check_graph(&t, cria_latent_attention(t.g, in, (cria_attention_options){.scale = 1}),
                options_for("a large key", 40, ALL_TYPES[1]));
}

TEST(each_head_has_its_product) {
    const struct {
        cria_type type;
        size_t n_heads, n_inputs, n_outputs, n_matrices, len;
        double tolerance;
    } cases[] = {
        {CRIA_TYPE_F32, 3, 7, 20, 3, 140, 2e-6},   {CRIA_TYPE_F16, 5, 16, 70, 1, 40, 2e-6},
        {CRIA_TYPE_F32, 24, 4, 1100, 1, 6, 2e-6},  {CRIA_TYPE_Q8_0, 4, 192, 64, 4, 20, 0.02},
        {CRIA_TYPE_Q4_K, 2, 256, 32, 2, 20, 0.02}, {CRIA_TYPE_Q8_0, 1, 32, 8, 1, 10, 0.02},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        test_graph t = test_graph_begin(i);
        cria_value x = test_input(&t, cases[i].n_heads * cases[i].n_inputs), results[2];
        for (size_t j = 0; j < 2; j++)
            results[j] = cria_head_linear(
                t.g, x, test_matrix(&t, cases[i].type, cases[i].n_inputs, cases[i].n_outputs, cases[i].n_matrices));
        check_graph(&t, cria_add(t.g, results[0], results[1]),
                    (graph_check_options){"heads' products", cases[i].len, .tolerance = cases[i].tolerance});
    }
}

/* ---- Selections ---- */

typedef struct {
    const char *name;
    size_t len, n_heads;
    cria_selection_options options;
    bool has_weights, is_latent;
} selection_case;

/* A GPU and the default cache round otherwise than the reference, which could turn a near tie. So each key is one of a
 * few that are far apart: its first or its last feature is one of eight numbers, and the others are zero. */
static cria_value coarse_key(test_graph *t, size_t width) {
    const float numbers[] = {-3, -1, -0.25F, 0.25F, 0.5F, 1, 2, 3};
    const cria_tensor *table = test_tensor(t, CRIA_TYPE_F32, 0, width, TEST_VOCAB, 1);
    for (size_t token = 0; token < TEST_VOCAB; token++) {
        size_t feature = test_random_below(&t->random, 2) * (width - 1);
        ((float *)table->data)[token * width + feature] = numbers[test_random_below(&t->random, CRIA_COUNT(numbers))];
    }
    return cria_embed(t->g, table, CRIA_BY_TOKEN);
}

static void check_selection(selection_case c, cache_types types) {
    enum { D_INDEX = 20 };
    test_graph t = test_graph_begin(c.len);
    cria_value index_queries = test_input(&t, c.n_heads * D_INDEX), index_key = coarse_key(&t, D_INDEX);
    if (c.has_weights) c.options.head_weights = test_input(&t, c.n_heads);
    cria_value selection = cria_select_blocks(t.g, index_queries, index_key, c.options), result;
    if (c.is_latent) {
        result = latent_attention(&t, (latent_case){.n_heads = 3, .d_latent = 20, .d_key = 6}, selection);
    } else {
        cria_value keys = test_input(&t, 72), values = test_input(&t, 80);
        result = cria_attention(t.g, test_input(&t, 144), cria_cache_store(t.g, keys, values, 2, 0),
                                (cria_attention_options){.scale = 0.5F, .selection = selection});
    }
    check_graph(&t, result, options_for(c.name, c.len, types));
}

TEST(rows_see_only_the_blocks_that_they_select) {
    const selection_case cases[] = {
        {"single slots", 150, 5, {.block_len = 1, .n_blocks = 9}, .has_weights = true},
        {"single latents", 150, 3, {.block_len = 1, .n_blocks = 70}, .has_weights = true, .is_latent = true},
        {"pairs", 90, 1, .options = {.block_len = 2, .n_blocks = 5}},
        {"two spans of fours", 340, 4, .options = {.block_len = 4, .n_blocks = 66}},
        {"sixteens of latents", 300, 6, {.block_len = 16, .n_blocks = 3}, .has_weights = true, .is_latent = true},
        {"whole pages", 300, 2, .options = {.block_len = 64, .n_blocks = 2}},
        {"the best of eight", 300, 2,
         .options = {CRIA_BEST_OF_BLOCK, .block_len = 8, .n_blocks = 5, .n_local_blocks = 1}},
        {"no local block", 100, 2, .options = {CRIA_BEST_OF_BLOCK, .block_len = 2, .n_blocks = 3}},
        {"only local blocks", 70, 1,
         .options = {CRIA_BEST_OF_BLOCK, .block_len = 4, .n_blocks = 2, .n_local_blocks = 2}},
        {"the best of 128", 530, 2,
         .options = {CRIA_BEST_OF_BLOCK, .block_len = 128, .n_blocks = 3, .n_local_blocks = 1}},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++)
        for (size_t j = 0; j < TYPES_PER_CASE; j++) check_selection(cases[i], nth_types(i, j));
}

/* In floats, keys can be any numbers. */
TEST(two_layers_share_a_selection) {
    test_graph t = test_graph_begin(1);
    cria_value index_queries = test_input(&t, 80), index_key = test_input(&t, 40), x = test_input(&t, 16);
    cria_value selection =
        cria_select_blocks(t.g, index_queries, index_key, (cria_selection_options){.block_len = 1, .n_blocks = 20});
    for (size_t layer = 0; layer < 2; layer++)
        x = cria_add(t.g, x,
                     cria_attention(t.g, x, cria_cache_store(t.g, x, x, 2, 0),
                                    (cria_attention_options){.scale = 0.5F, .selection = selection}));
    check_graph(&t, x, (graph_check_options){"a shared selection", .len = 1024});
}

/* ---- Refusals ---- */

static void expect_refusal(test_graph *t, cria_status status, const char *words) {
    cria_error error;
    assert_int_equal(cria_graph_finish(t->g, &error), status);
    CHECK(strstr(error.message, words), "\"%s\" lacks \"%s\"", error.message, words);
    test_graph_end(t);
}

static cria_value select_with(test_graph *t, cria_selection_options options) {
    return cria_select_blocks(t->g, test_input(t, 24), test_input(t, 8), options);
}

static void attend_with(test_graph *t, cria_attention_options options) {
    cria_value x = test_input(t, 16);
    cria_attention(t->g, x, cria_cache_store(t->g, x, x, 2, 0), options);
}

TEST(sizes_that_do_not_agree_are_refused) {
    test_graph t = test_graph_begin(1);
    select_with(&t, (cria_selection_options){.block_len = 3, .n_blocks = 2});
    expect_refusal(&t, CRIA_ERR_UNSUPPORTED, "blocks of 3 positions");
    t = test_graph_begin(1);
    select_with(&t, (cria_selection_options){CRIA_BEST_OF_BLOCK, .block_len = 4, .n_blocks = 2, .n_local_blocks = 3});
    expect_refusal(&t, CRIA_ERR_CORRUPT, "numbers of blocks");
    t = test_graph_begin(1);
    cria_value three_lists =
        select_with(&t, (cria_selection_options){CRIA_BEST_OF_BLOCK, .block_len = 4, .n_blocks = 2});
    attend_with(&t, (cria_attention_options){.selection = three_lists});
    expect_refusal(&t, CRIA_ERR_CORRUPT, "the indexer's heads");
    t = test_graph_begin(1);
    attend_with(&t, (cria_attention_options){.distance_bias = test_input(&t, 7)});
    expect_refusal(&t, CRIA_ERR_CORRUPT, "bias");
    t = test_graph_begin(1);
    attend_with(&t, (cria_attention_options){.row_sinks = test_input(&t, 3)});
    expect_refusal(&t, CRIA_ERR_CORRUPT, "sinks");
    t = test_graph_begin(1);
    cria_value x = test_input(&t, 8);
    cria_latent_attention(t.g, (cria_latent_inputs){x, test_input(&t, 16), x, x}, (cria_attention_options){0});
    expect_refusal(&t, CRIA_ERR_CORRUPT, "latent");
    t = test_graph_begin(1);
    cria_head_linear(t.g, test_input(&t, 12), test_matrix(&t, CRIA_TYPE_F32, 3, 5, 3));
    expect_refusal(&t, CRIA_ERR_CORRUPT, "the model needs 4 x 5 x 3");
}

int main(int argc, char **argv) {
    is_on_gpu = argc > 1;
    if (is_on_gpu) check_graphs_on_gpu();
    if (argc > 2) cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_change_what_rows_see_and_score),
        cmocka_unit_test(bf16_and_q4_0_hold_heads_of_any_width),
        cmocka_unit_test(a_latent_is_both_key_and_value),
        cmocka_unit_test(a_large_key_costs_the_latent_no_precision),
        cmocka_unit_test(each_head_has_its_product),
        cmocka_unit_test(rows_see_only_the_blocks_that_they_select),
        cmocka_unit_test(two_layers_share_a_selection),
        cmocka_unit_test(sizes_that_do_not_agree_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
