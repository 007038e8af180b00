/* Every type of weight, by each method of multiplying it. */
#include "checks.h"

#include "backend/cuda/device.h"
#include "backend/cuda/tiles.h"

#include <math.h>

TEST(the_method_follows_from_the_device_and_the_type) {
    const struct {
        size_t shared_kib;
        cria_type type;
        bool has_experts, is_forced;
        cria_cuda_method method;
    } table[] = {
        {48, CRIA_TYPE_Q4_K, false, false, CRIA_CUDA_ALL_KERNELS},
        {48, CRIA_TYPE_MXFP4, true, false, CRIA_CUDA_ALL_KERNELS},
        {227, CRIA_TYPE_BF16, false, false, CRIA_CUDA_ALL_KERNELS},
        {47, CRIA_TYPE_Q4_K, false, false, CRIA_CUDA_CUBLAS},
        {32, CRIA_TYPE_F16, false, false, CRIA_CUDA_CUBLAS},
        {32, CRIA_TYPE_Q8_0, true, false, CRIA_CUDA_SMALL_KERNELS},
        {48, CRIA_TYPE_Q3_K, false, false, CRIA_CUDA_ALL_KERNELS},
        {48, CRIA_TYPE_IQ2_XS, true, false, CRIA_CUDA_ALL_KERNELS},
        {48, CRIA_TYPE_Q6_K, false, true, CRIA_CUDA_CUBLAS},
        {48, CRIA_TYPE_Q6_K, true, true, CRIA_CUDA_SMALL_KERNELS},
        {48, CRIA_TYPE_F32, false, false, CRIA_CUDA_SMALL_KERNELS},
        {32, CRIA_TYPE_F32, false, true, CRIA_CUDA_SMALL_KERNELS},
    };
    for (size_t i = 0; i < CRIA_COUNT(table); i++) {
        cria_cuda_properties device = {.capability = 75, .shared_bytes_per_block = table[i].shared_kib << 10};
        CHECK(cria_cuda_choose_method(&device, table[i].type, table[i].has_experts, table[i].is_forced) ==
                  table[i].method,
              "row %zu", i);
    }
}

static bool is_tame(cria_type type, const uint8_t *block) {
    float values[256], largest = 0;
    size_t len = cria_type_describe(type)->block_len;
    cria_type_decode(type, block, len, values);
    for (size_t i = 0; i < len; i++) largest = isfinite(values[i]) ? fmaxf(largest, fabsf(values[i])) : INFINITY;
    return largest > 0.25F && largest < 64;
}

/* Random bytes, since cria cannot encode every type and no encoder uses every code. */
static const cria_tensor *random_blocks(test_graph *t, cria_type type, size_t len, size_t n_rows, size_t n_slices) {
    const cria_type_info *info = cria_type_describe(type);
    if (info->block_len == 1) return test_tensor(t, type, 1, len, n_rows, n_slices);
    cria_tensor *tensor = (cria_tensor *)test_tensor(t, CRIA_TYPE_F16, 1, len, n_rows, n_slices);
    tensor->type = type;
    for (size_t at = 0; at < cria_tensor_bytes(tensor); at += info->block_bytes) {
        uint8_t *block = (uint8_t *)tensor->data + at;
        do {
            for (size_t i = 0; i < info->block_bytes; i++) block[i] = (uint8_t)test_random_bits(&t->random);
        } while (!is_tame(type, block));
    }
    return tensor;
}

/* Whole numbers with a 127 in each run, times a power of two: neither bytes nor halves round them. A pair has
 * opposite signs, or the CPU might take a larger step. */
static cria_value exact_input(test_graph *t, size_t width) {
    cria_value x = test_input(t, width);
    float *table = (float *)cria_graph_node(t->g, x)->weight->data;
    for (size_t i = width; i < TEST_VOCAB * width; i++)
        table[i] =
            ldexpf(i % width % 32 == 5 ? 127 : roundf(127 * table[i]), -(int)((i / width + i % width / 256) % 3));
    for (size_t i = width; i < TEST_VOCAB * width; i++)
        if (i % width % 2) table[i] = copysignf(table[i], -table[i - 1]);
    return x;
}

static void check_type(cria_type type, size_t n_inputs, size_t n_outputs) {
    const cria_type_info *info = cria_type_describe(type);
    size_t width = n_inputs + info->block_len % 256; /* The last block is short, if the type allows. */
    test_graph t = test_graph_begin(type);
    cria_value row = cria_embed(t.g, random_blocks(&t, type, 256 + info->block_len, TEST_VOCAB, 1), CRIA_BY_TOKEN);
    check_graph(&t, cria_add(t.g, row, test_input(&t, 1)), (graph_check_options){info->name, .len = 20});

    graph_check_options options = {info->name, .len = 70, .tolerance = 1e-5};
    t = test_graph_begin(type);
    check_graph(&t, cria_linear(t.g, exact_input(&t, width), random_blocks(&t, type, width, n_outputs, 1)), options);

    t = test_graph_begin(type);
    options.len = 20;
    cria_value x = exact_input(&t, 512), experts = cria_top_k(t.g, test_input(&t, 3), 2);
    check_graph(&t, cria_expert_linear(t.g, x, experts, random_blocks(&t, type, 512, 17, 3), NULL), options);
}

TEST(every_type_is_gathered_and_multiplied) {
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++)
        if (test_is_for_weights(type)) check_type(type, 512, 19);
}

enum { OUTLIER_ROWS = 70, OUTLIER_INPUTS = 512, OUTLIER_OUTPUTS = 21 };

/* Most rows have none. Those that do have one number that is 70 or 300 times any other. */
static const float *rows_with_outliers(test_graph *t) {
    float *x = (float *)test_vector(t, OUTLIER_ROWS * OUTLIER_INPUTS)->data;
    for (size_t row = 1; row < OUTLIER_ROWS; row += 1 + row / 2)
        x[row * OUTLIER_INPUTS + test_random_below(&t->random, OUTLIER_INPUTS)] = row % 2 ? 300 : -70;
    return x;
}

static const float *multiply(const engine *e, test_graph *t, const float *x, uint32_t n_rows) {
    cria_batch batch = test_batch(t, (cria_run){.n_rows = n_rows}, 0);
    batch.imports = &x;
    CHECK_OK(step(e, &batch, &err));
    return gpu->read_export(e->executor, 0).data;
}

/* Rounding to a step of 1/127 adds an error of 1/440 for each unit of the weights' length. Under an outlier's scale it
 * would be at least 70 times that. */
static void check_rounding(const cria_tensor *matrix, const float *x, const float *got) {
    for (size_t output = 0; output < OUTLIER_OUTPUTS; output++) {
        float weights[OUTLIER_INPUTS];
        cria_tensor_decode(matrix, output, 0, OUTLIER_INPUTS, weights);
        for (size_t row = 0; row < OUTLIER_ROWS; row++) {
            double want = 0, squares = 0;
            for (size_t i = 0; i < OUTLIER_INPUTS; i++)
                want += (double)weights[i] * x[row * OUTLIER_INPUTS + i], squares += (double)weights[i] * weights[i];
            double error = fabs(got[row * OUTLIER_OUTPUTS + output] - want) / sqrt(squares);
            CHECK(error < 0.03, "%s, row %zu: %g", cria_type_describe(matrix->type)->name, row, error);
        }
    }
}

static void check_tiles(cria_type type) {
    test_graph t = test_graph_begin(type);
    const cria_tensor *matrix = random_blocks(&t, type, OUTLIER_INPUTS, OUTLIER_OUTPUTS, 1);
    cria_graph_export(t.g, cria_linear(t.g, cria_import(t.g, OUTLIER_INPUTS), matrix), CRIA_ROWS_ALL);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, (cria_executor_options){OUTLIER_ROWS, 1, 1, .poison = true}, &err));
    const float *x = rows_with_outliers(&t);
    float want[OUTLIER_ROWS * OUTLIER_OUTPUTS];
    memcpy(want, multiply(&e, &t, x, OUTLIER_ROWS), sizeof want);
    check_rounding(matrix, x, want);
    for (int tile = 0; tile < CRIA_CUDA_TILE_COUNT; tile++) {
        cria_cuda_force_tile(e.executor, tile);
        CHECK(memcmp(multiply(&e, &t, x, OUTLIER_ROWS), want, sizeof want) == 0, "%s, tile %d",
              cria_type_describe(type)->name, tile);
    }
    if (machine) machine->n_replays = 0;
    for (uint32_t round = 0; round < 10; round++) {
        uint32_t n_rows = 1 + round % 5;
        assert_memory_equal(multiply(&e, &t, x, n_rows), want, n_rows * OUTLIER_OUTPUTS * sizeof *want);
    }
    assert_true(!machine || machine->n_replays == 5);
    stop(&e);
    test_graph_end(&t);
}

TEST(every_type_bears_outliers_and_keeps_its_bits_in_every_tile_and_replay) {
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++)
        if (test_is_for_weights(type)) check_tiles(type);
}

/* The blocks of threads in a product of llama-8b's 4,096 outputs, on a device with an H100's SMs. */
static int64_t count_blocks(cria_type type, uint32_t n_rows) {
    machine->sms = 132;
    test_graph t = test_graph_begin(1);
    cria_value x = cria_import(t.g, 32);
    cria_graph_export(t.g, cria_linear(t.g, x, test_matrix(&t, type, 32, 4096, 1)), CRIA_ROWS_ALL);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, (cria_executor_options){n_rows, 1, 1, .poison = true}, &err));
    machine->kernels = machine->n_blocks = 0; /* They are counted, but not run. */
    const float *inputs = (const float *)test_vector(&t, 32 * n_rows)->data;
    cria_batch batch = test_batch(&t, (cria_run){.n_rows = n_rows}, 0);
    batch.imports = &inputs;
    CHECK_FAILS(step(&e, &batch, &err), CRIA_ERR_INTERNAL, "emulated fault");
    stop(&e);
    test_graph_end(&t);
    machine->kernels = INT64_MAX;
    return machine->n_blocks - n_rows; /* Less the rounding's. */
}

TEST(tiles_fill_a_large_device) {
    need_emulation();
    for (uint32_t n_rows = 33; n_rows <= 256; n_rows += 31)
        assert_in_range(count_blocks(CRIA_TYPE_Q4_0, n_rows), 132, 4 * 132);
    assert_int_equal(count_blocks(CRIA_TYPE_Q4_0, 1024), 1024 / 64 * 32);
    assert_int_equal(count_blocks(CRIA_TYPE_BF16, 1024), 1024 / 128 * 32);
    machine->most_shared_bytes = 64 << 10;
    assert_int_equal(count_blocks(CRIA_TYPE_BF16, 1024), 1024 / 64 * 32);
}

TEST(long_rows_take_several_rounds) {
    check_type(CRIA_TYPE_Q4_K, 17 * 256, 5);
    check_type(CRIA_TYPE_Q8_0, 9 * 256, 5);
}

TEST(every_type_can_go_through_cublas) {
    setenv("CRIA_CUDA_FORCE_CUBLAS", "1", 1);
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++) {
        if (!test_is_for_weights(type)) continue;
        test_graph t = test_graph_begin(type);
        check_graph(&t, cria_linear(t.g, exact_input(&t, 512), random_blocks(&t, type, 512, 35, 1)),
                    (graph_check_options){cria_type_describe(type)->name, .len = 10, .tolerance = 1e-5});
    }
    assert_true(!machine || machine->n_cublas_products > 0);
}

TEST(a_matrix_can_be_larger_than_a_slab) {
    enum { N_INPUTS = 8192, N_OUTPUTS = CRIA_CUDA_SLAB_LEN / N_INPUTS + 3, PERIOD = 7 };
    setenv("CRIA_CUDA_FORCE_CUBLAS", "1", 1);
    test_graph t = test_graph_begin(1);
    const cria_tensor *few = test_tensor(&t, CRIA_TYPE_Q8_0, 1, N_INPUTS, PERIOD, 1);
    cria_tensor many = {"many", few->type, 2, {N_INPUTS, N_OUTPUTS, 1, 1}, .data = NULL};
    size_t row_bytes = cria_tensor_row_bytes(few);
    uint8_t *rows = cria_arena_alloc(&t.arena, N_OUTPUTS, row_bytes);
    CHECK(rows, "out of memory");
    for (size_t i = 0; i < N_OUTPUTS; i++) memcpy(rows + i * row_bytes, few->data + i % PERIOD * row_bytes, row_bytes);
    many.data = rows;
    cria_value x = cria_import(t.g, N_INPUTS);
    cria_graph_export(t.g, cria_linear(t.g, x, few), CRIA_ROWS_ALL);
    cria_graph_export(t.g, cria_linear(t.g, x, &many), CRIA_ROWS_ALL);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    const float *inputs = (const float *)test_vector(&t, 2 * N_INPUTS)->data;
    cria_batch batch = test_batch(&t, (cria_run){.n_rows = 2}, 0);
    batch.imports = &inputs;
    CHECK_OK(step(&e, &batch, &err));
    const float *want = gpu->read_export(e.executor, 0).data, *got = gpu->read_export(e.executor, 1).data;
    for (size_t i = 0; i < 2 * N_OUTPUTS; i++)
        CHECK(fabsf(got[i] - want[i / N_OUTPUTS * PERIOD + i % N_OUTPUTS % PERIOD]) < 0.01F, "result %zu", i);
    stop(&e);
    test_graph_end(&t);
}

int run_types_tests(void) {
    const struct CMUnitTest types[] = {
        GPU_TEST(the_method_follows_from_the_device_and_the_type),
        GPU_TEST(every_type_is_gathered_and_multiplied),
        GPU_TEST(every_type_bears_outliers_and_keeps_its_bits_in_every_tile_and_replay),
        GPU_TEST(tiles_fill_a_large_device),
        GPU_TEST(long_rows_take_several_rounds),
        GPU_TEST(every_type_can_go_through_cublas),
        GPU_TEST(a_matrix_can_be_larger_than_a_slab),
    };
    return cmocka_run_group_tests(types, NULL, NULL);
}
