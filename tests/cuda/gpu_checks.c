/* gpu_checks [PATTERN]: the CUDA back end's weight types, its sampling, and all that is around its operators. Tests
 * that need to count or to break what the device does skip on a real one. */
#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "backend/cuda/device.h"
#include "base/plugin.h"
#include "emulation/machine.h"
#include "support/graph_check.h"
#include "support/sample_cases.h"

#include <math.h>

static const cria_backend *const gpu = &cria_cuda_backend;

/* ---- The emulation ---- */

static emulation *machine, first_settings;

static void need_emulation(void) {
    if (!machine) skip();
}

static int restore_machine(__attribute__((unused)) void **state) {
    unsetenv("CRIA_CUDA_FORCE_CUBLAS");
    if (machine) *machine = first_settings;
    return 0;
}

/* ---- Types of weight ---- */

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
        {48, CRIA_TYPE_Q3_K, false, false, CRIA_CUDA_CUBLAS},
        {48, CRIA_TYPE_IQ2_XS, true, false, CRIA_CUDA_SMALL_KERNELS},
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

/* Whole numbers with a 127 in each run, times a power of two: neither bytes nor halves round them. */
static cria_value exact_input(test_graph *t, size_t width) {
    cria_value x = test_input(t, width);
    float *table = (float *)cria_graph_node(t->g, x)->weight->data;
    for (size_t i = width; i < TEST_VOCAB * width; i++)
        table[i] =
            ldexpf(i % width % 32 == 5 ? 127 : roundf(127 * table[i]), -(int)((i / width + i % width / 256) % 3));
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

/* ---- Executors ---- */

enum { MAX_ROWS = 8 };

static const cria_executor_options OPTIONS = {.max_rows = MAX_ROWS,
                                              .max_outputs = MAX_ROWS,
                                              .max_runs = 2,
                                              .max_positions = 2 * CRIA_PAGE_LEN,
                                              .n_pages = {3, 3},
                                              .key_type = CRIA_TYPE_F16,
                                              .value_type = CRIA_TYPE_F16,
                                              .n_threads = 1,
                                              .poison = true};

typedef struct {
    const cria_backend *backend;
    cria_device_weights *weights;
    cria_executor *executor;
} engine;

static cria_status start(engine *e, cria_graph *g, cria_executor_options options, cria_error *err) {
    CRIA_TRY(cria_graph_finish(g, err));
    CRIA_TRY(e->backend->upload(g, (cria_upload_options){.n_threads = 1}, &e->weights, err));
    return e->backend->create_executor(e->weights, g, options, &e->executor, err);
}

static void stop(engine *e) {
    e->backend->destroy_executor(e->executor);
    e->backend->destroy_weights(e->weights);
    *e = (engine){.backend = e->backend};
}

static cria_status step(const engine *e, const cria_batch *batch, cria_error *err) {
    e->backend->submit(e->executor, batch);
    return e->backend->wait(e->executor, err);
}

static void check_numbers(cria_f32_span got, const void *expected, size_t len) {
    assert_int_equal(got.len, len);
    if (len) assert_memory_equal(got.data, expected, len * sizeof(float));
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
    CHECK_OK(step(&e, &(cria_batch){2, 0, 1, &(cria_run){.n_rows = 2}, .imports = &inputs}, &err));
    const float *want = gpu->read_export(e.executor, 0).data, *got = gpu->read_export(e.executor, 1).data;
    for (size_t i = 0; i < 2 * N_OUTPUTS; i++)
        CHECK(fabsf(got[i] - want[i / N_OUTPUTS * PERIOD + i % N_OUTPUTS % PERIOD]) < 0.01F, "result %zu", i);
    stop(&e);
    test_graph_end(&t);
}

/* ---- Sampling ---- */

static bool is_close(float got, float want) {
    return got == want || fabsf(got - want) <= 1e-5F * (1 + fabsf(want));
}

static bool agree(const cria_sample_result *got, const cria_sample_result *want) {
    if (got->outcome != want->outcome || want->outcome != CRIA_SAMPLED) return got->outcome == want->outcome;
    bool is_same = got->token == want->token && got->n_top == want->n_top && is_close(got->logprob, want->logprob) &&
                   got->has_feedback == want->has_feedback && is_close(got->feedback, want->feedback);
    for (size_t i = 0; is_same && i < want->n_top; i++)
        is_same = got->top[i].token == want->top[i].token && is_close(got->top[i].logprob, want->top[i].logprob);
    return is_same;
}

/* Starts both engines on a graph that only samples. */
static test_graph start_samplers(engine engines[2], size_t n_vocab) {
    test_graph t = test_graph_begin(n_vocab);
    cria_graph_declare(t.g, CRIA_OUTPUT_LOGITS, cria_import(t.g, n_vocab));
    for (size_t i = 0; i < 2; i++) {
        engines[i] = (engine){.backend = i ? gpu : &cria_cpu_backend};
        CHECK_OK(start(&engines[i], t.g, OPTIONS, &err));
    }
    return t;
}

static void check_samples(const engine engines[2], const float *logits, const cria_sample_row *rows, uint64_t seed) {
    const uint32_t positions[MAX_ROWS] = {0};
    cria_batch batch = {MAX_ROWS,        MAX_ROWS,          1, &(cria_run){.n_rows = MAX_ROWS}, .positions = positions,
                        .samples = rows, .imports = &logits};
    for (size_t i = 0; i < 2; i++) CHECK_OK(step(&engines[i], &batch, &err));
    const cria_sample_result *want = cria_cpu_backend.read_samples(engines[0].executor).data;
    const cria_sample_result *got = gpu->read_samples(engines[1].executor).data;
    for (size_t i = 0; i < MAX_ROWS; i++)
        CHECK(agree(&got[i], &want[i]), "seed %lu, row %zu: token %u at %g, not %u at %g", seed, i, got[i].token,
              got[i].logprob, want[i].token, want[i].logprob);
}

TEST(sampling_agrees_with_the_cpu) {
    static owned_row made[MAX_ROWS];
    static float logits[MAX_ROWS * MAX_VOCAB];
    for (uint64_t seed = 0; seed < 120; seed++) {
        test_random random = {seed};
        size_t n_vocab = random_len(&random);
        cria_sample_row rows[MAX_ROWS];
        for (size_t i = 0; i < MAX_ROWS; i++) {
            float *row = random_logits(&random, n_vocab);
            if (test_random_below(&random, 40) == 0) row[test_random_below(&random, n_vocab)] = i % 2 ? NAN : -INFINITY;
            memcpy(logits + i * n_vocab, row, n_vocab * sizeof *row);
            cria_free(row);
            make_extreme_row(&random, n_vocab, &made[i]);
            rows[i] = made[i].row;
        }
        rows[seed % MAX_ROWS] =
            (cria_sample_row){CRIA_SAMPLE_SCORE, n_vocab / 2, .logprobs = CRIA_LOGPROBS_RAW, .n_top = seed % 3 * 128};
        engine engines[2];
        test_graph t = start_samplers(engines, n_vocab);
        check_samples(engines, logits, rows, seed);
        for (size_t i = 0; i < 2; i++) stop(&engines[i]);
        test_graph_end(&t);
    }
}

TEST(more_rows_than_are_sampled_at_once) {
    enum { N_ROWS = CRIA_CUDA_MAX_SAMPLING_ROWS + 6, N_VOCAB = 50 };
    float logits[N_ROWS * N_VOCAB] = {0};
    cria_sample_row rows[N_ROWS];
    for (size_t i = 0; i < N_ROWS; i++) {
        logits[i * N_VOCAB + i % N_VOCAB] = 100;
        rows[i] = (cria_sample_row){.mode = CRIA_SAMPLE_DRAW};
    }
    test_graph t = test_graph_begin(1);
    cria_graph_declare(t.g, CRIA_OUTPUT_LOGITS, cria_import(t.g, N_VOCAB));
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, (cria_executor_options){N_ROWS, N_ROWS, 1, .poison = true}, &err));
    const float *imports[] = {logits};
    cria_batch batch = {N_ROWS, N_ROWS, 1, &(cria_run){.n_rows = N_ROWS}, .samples = rows, .imports = imports};
    CHECK_OK(step(&e, &batch, &err));
    for (size_t i = 0; i < N_ROWS; i++) assert_int_equal(gpu->read_samples(e.executor).data[i].token, i % N_VOCAB);
    stop(&e);
    test_graph_end(&t);
}

TEST(a_bias_for_every_token_makes_the_inputs_grow) {
    static float logits[MAX_ROWS * MAX_VOCAB];
    static cria_bias biases[MAX_VOCAB];
    for (cria_token token = 0; token < MAX_VOCAB; token++) biases[token] = (cria_bias){token, (float)(token % 77)};
    engine engines[2];
    test_graph t = start_samplers(engines, MAX_VOCAB);
    uint64_t first_bytes = gpu->describe(engines[1].executor).compute_bytes;
    for (size_t round = 0; round < 4; round++) {
        cria_sample_row rows[MAX_ROWS];
        for (size_t i = 0; i < MAX_ROWS; i++)
            rows[i] = (cria_sample_row){CRIA_SAMPLE_DRAW, .key = i, .biases = {biases, round == 2 ? MAX_VOCAB : 100}};
        check_samples(engines, logits, rows, round);
    }
    assert_true(gpu->describe(engines[1].executor).compute_bytes > first_bytes);
    for (size_t i = 0; i < 2; i++) stop(&engines[i]);
    test_graph_end(&t);
}

/* ---- Imports, exports and companions ---- */

TEST(imports_are_merged_and_exported) {
    test_graph t = test_graph_begin(1);
    engine e = {.backend = gpu};
    cria_value block = cria_import(t.g, 2), context = cria_import(t.g, 2);
    cria_value merged = cria_merge_rows(t.g, cria_affine(t.g, block, 10, 0), context);
    cria_graph_export(t.g, merged, CRIA_ROWS_ALL);
    cria_graph_export(t.g, context, CRIA_ROWS_OUTPUT);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, context);
    CHECK_OK(start(&e, t.g, OPTIONS, &err));

    const float block_rows[] = {2, 1}, context_rows[] = {3, 4, 5, 6, 8, 7}, *imports[] = {block_rows, context_rows};
    const cria_run runs[] = {{.first_row = 1, .n_rows = 2}, {.n_rows = 1, .first_position = 2}};
    cria_batch batch = {3, 1, 2, runs, .imports = imports};
    CHECK_OK(step(&e, &batch, &err));
    check_numbers(gpu->read_export(e.executor, 0), (const float[]){20, 10, 5, 6, 8, 7}, 6);
    check_numbers(gpu->read_export(e.executor, 1), context_rows, 2);
    check_numbers(gpu->read_export(e.executor, 2), NULL, 0);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_HIDDEN, 0), context_rows, 2);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_HIDDEN, 1), NULL, 0);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_LOGITS, 0), NULL, 0);

    imports[0] = NULL;
    batch.n_outputs = 0;
    CHECK_OK(step(&e, &batch, &err));
    check_numbers(gpu->read_export(e.executor, 0), context_rows, 6);
    check_numbers(gpu->read_export(e.executor, 1), NULL, 0);
    stop(&e);
    test_graph_end(&t);
}

/* With queries of zero, attention gives the mean of the values that a row sees. The borrower needs the larger
 * workspace, so the lender's moves after it has recorded a step. */
TEST(a_companion_lends_its_cache_and_its_workspace) {
    test_graph lender = test_graph_begin(1), borrower = test_graph_begin(2);
    engine first = {.backend = gpu}, second = first;
    cria_value x = cria_import(lender.g, 1), tenfold = cria_affine(lender.g, x, 10, 0);
    cria_cache_store(lender.g, x, x, 1, 0);
    cria_cache_store(lender.g, x, tenfold, 1, 3);
    cria_graph_declare(lender.g, CRIA_OUTPUT_HIDDEN, tenfold);
    CHECK_OK(start(&first, lender.g, OPTIONS, &err));
    cria_value query = cria_import(borrower.g, 1);
    for (size_t layer = 0; layer < 2; layer++) {
        cria_value cache = cria_cache_borrow(borrower.g, lender.g, layer);
        cria_value mean = cria_attention(borrower.g, query, cache, (cria_attention_options){1, .bidirectional = true});
        cria_graph_export(borrower.g, mean, CRIA_ROWS_ALL);
    }

    const uint32_t written[] = {2}, copied[] = {1}, positions[] = {0, 1, 2, 3, 4, 5, 6};
    const float *numbers = (const float[]){1, 2, 3, 6}, *zeros = (const float[3]){0};
    cria_batch store = {4, 4, 1, &(cria_run){0, 4, 0, 4, {written, written}, 0}, NULL, positions, .imports = &numbers};
    for (int i = 0; i < 2; i++) CHECK_OK(step(&first, &store, &err));
    cria_executor_options options = OPTIONS;
    CHECK_FAILS(start(&second, borrower.g, options, &err), CRIA_ERR_INTERNAL, "companion");
    stop(&second);
    options.companion = first.executor;
    CHECK_OK(start(&second, borrower.g, options, &err));
    CHECK_OK(step(&first, &store, &err));

    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++) gpu->copy_page(first.executor, pool, 2, 1);
    cria_batch probe = {3, 3, 1, &(cria_run){0, 3, 4, 4, {copied, copied}, 0}, NULL, positions + 4, .imports = &zeros};
    CHECK_OK(step(&second, &probe, &err));
    check_numbers(gpu->read_export(second.executor, 0), (const float[]){3, 3, 3}, 3);
    check_numbers(gpu->read_export(second.executor, 1), (const float[]){45, 60, 0}, 3);
    check_numbers(gpu->read_output(first.executor, CRIA_OUTPUT_HIDDEN, 3), (const float[]){60}, 1);
    stop(&second);
    stop(&first);
    test_graph_end(&borrower);
    test_graph_end(&lender);
}

/* ---- A whole model: what it costs, and how it fails ---- */

static cria_value linear(test_graph *t, cria_value x, size_t n_outputs) {
    return cria_linear(t->g, x, test_matrix(t, CRIA_TYPE_Q8_0, cria_width(t->g, x), n_outputs, 1));
}

static test_graph llama(size_t n_layers, size_t n_vocab) {
    enum { D = 32 };
    static const float frequencies[] = {1, 0.5F};
    const cria_rope_options rope = {D, 2, frequencies, CRIA_ROPE_ADJACENT, 1};
    test_graph t = test_graph_begin(1);
    cria_graph *g = t.g;
    cria_norm_options norm = {.weight = test_vector(&t, D), .epsilon = 1e-6F};
    cria_value x = test_input(&t, D);
    for (size_t layer = 0; layer < n_layers; layer++) {
        cria_value h = cria_rms_norm(g, x, norm);
        cria_value q = cria_rope(g, linear(&t, h, D), rope), k = cria_rope(g, linear(&t, h, D), rope);
        cria_value cache = cria_cache_store(g, k, linear(&t, h, D), 1, 0);
        x = cria_add(g, x, linear(&t, cria_attention(g, q, cache, (cria_attention_options){.scale = 1}), D));
        h = cria_rms_norm(g, x, norm);
        cria_value gate = cria_activate(g, linear(&t, h, D), CRIA_SILU);
        x = cria_add(g, x, linear(&t, cria_mul(g, gate, linear(&t, h, D)), D));
    }
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, linear(&t, cria_rms_norm(g, x, norm), n_vocab));
    return t;
}

static cria_status generate(const engine *e, uint32_t n_steps, cria_error *err) {
    const uint32_t pages[] = {1, 0};
    for (uint32_t position = 0; position < n_steps; position++) {
        cria_batch batch = {1,
                            1,
                            1,
                            &(cria_run){0, 1, position, position + 1, {pages}, 0},
                            &(cria_token){1 + position},
                            &position,
                            .samples = &(cria_sample_row){.mode = CRIA_SAMPLE_DRAW}};
        CRIA_TRY(step(e, &batch, err));
        CHECK(gpu->read_samples(e->executor).data->outcome == CRIA_SAMPLED, "a step went wrong without a word");
    }
    return CRIA_OK;
}

static int64_t count_kernels(size_t n_layers) {
    test_graph t = llama(n_layers, 20);
    engine e = {.backend = gpu};
    machine->n_kernels = 0;
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    CHECK_OK(generate(&e, 1, &err));
    stop(&e);
    test_graph_end(&t);
    return machine->n_kernels;
}

TEST(a_layer_is_ten_kernels) {
    need_emulation();
    assert_int_equal(count_kernels(3) - count_kernels(2), 10);
}

TEST(steps_replay_and_leave_the_logits_on_the_device) {
    enum { N_STEPS = 5, N_VOCAB = 2000 };
    need_emulation();
    test_graph t = llama(1, N_VOCAB);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    cria_executor_info info = gpu->describe(e.executor);
    assert_int_equal(machine->allocated_bytes, cria_cuda_weight_bytes(t.g) + info.cache_bytes + info.compute_bytes);
    assert_int_equal(info.cache_bytes, 3 * gpu->page_bytes(t.g, CRIA_POOL_FULL, CRIA_TYPE_F16, CRIA_TYPE_F16));

    machine->bytes_to_device = 0;
    uint64_t n_allocations = cria_alloc_count();
    CHECK_OK(generate(&e, N_STEPS, &err));
    assert_int_equal(cria_alloc_count(), n_allocations);
    assert_int_equal(machine->n_replays, N_STEPS - 1);
    assert_in_range(machine->bytes_to_device, 1, N_STEPS * 512);
    assert_int_equal(machine->bytes_to_host, N_STEPS * sizeof(cria_sample_result));
    stop(&e);
    test_graph_end(&t);
}

static cria_status live(cria_graph *g, int64_t *n_calls_before_stopping, cria_error *err) {
    engine e = {.backend = gpu};
    cria_status status = start(&e, g, OPTIONS, err);
    if (status == CRIA_OK) status = generate(&e, 3, err);
    *n_calls_before_stopping = machine->n_calls;
    stop(&e);
    assert_int_equal(machine->allocated_bytes, 0);
    return status;
}

TEST(any_call_to_cuda_may_fail) {
    need_emulation();
    test_graph t = llama(1, 20);
    for (int with_cublas = 0; with_cublas <= 1; with_cublas++) {
        setenv("CRIA_CUDA_FORCE_CUBLAS", with_cublas ? "1" : "0", 1);
        int64_t n_that_matter, n_made;
        machine->n_calls = machine->failing_call = 0;
        CHECK_OK(live(t.g, &n_that_matter, &err));
        for (int64_t n_calls = machine->n_calls, failing = 1; failing <= n_calls; failing++) {
            cria_error err = {0};
            machine->n_calls = 0;
            machine->failing_call = failing;
            bool has_failed = live(t.g, &n_made, &err) != CRIA_OK;
            CHECK(has_failed == (failing <= n_that_matter), "call %d of %d", (int)failing, (int)n_that_matter);
            CHECK(!has_failed || strstr(err.message, "emulated failure") || strstr(err.message, "driver"), "%s",
                  err.message);
        }
    }
    test_graph_end(&t);
}

TEST(any_allocation_may_fail) {
    test_graph t = llama(2, 20);
    engine e = {.backend = gpu};
    cria_status status = CRIA_ERR_NO_MEMORY;
    uint64_t n = 0;
    for (; status == CRIA_ERR_NO_MEMORY; n++) {
        cria_alloc_fail_after(n);
        status = start(&e, t.g, OPTIONS, NULL);
        cria_alloc_stop_failing();
        if (status == CRIA_OK) CHECK_OK(generate(&e, 1, &err));
        stop(&e);
    }
    CHECK(status == CRIA_OK && n > 10, "status %d after %d allocations", status, (int)n);
    test_graph_end(&t);
}

static void check_refusal(cria_graph *g, cria_executor_options options, cria_status status, const char *words) {
    engine e = {.backend = gpu};
    CHECK_FAILS(start(&e, g, options, &err), status, words);
    stop(&e);
}

TEST(what_cannot_run_is_refused) {
    test_graph t = llama(1, 20);
    cria_executor_options huge = OPTIONS;
    huge.n_pages[CRIA_POOL_FULL] = 1 << 30;
    check_refusal(t.g, huge, CRIA_ERR_NO_MEMORY, "needs 8388608.0 MiB for the cache");
    cria_device_weights *weights;
    CHECK_FAILS(gpu->upload(t.g, (cria_upload_options){.device = 99}, &weights, &err), CRIA_ERR_NOT_FOUND, "GPU 99");
    ((cria_tensor *)t.g->nodes.data[1].weight)->type = CRIA_TYPE_I32;
    check_refusal(t.g, OPTIONS, CRIA_ERR_UNSUPPORTED, "I32");
    test_graph_end(&t);

    t = test_graph_begin(1);
    cria_value one = cria_import(t.g, 1), wide = cria_import(t.g, CRIA_CUDA_MAX_EXPERTS + 1);
    const cria_tensor *many = test_matrix(&t, CRIA_TYPE_F32, 1, 1, CRIA_CUDA_MAX_EXPERTS + 1);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, cria_expert_linear(t.g, one, cria_top_k(t.g, wide, 1), many, NULL));
    check_refusal(t.g, OPTIONS, CRIA_ERR_LIMIT, "4097 experts");
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN,
                       cria_delta_rule(t.g, (cria_delta_inputs){wide, wide, one, one, one, 1}));
    check_refusal(t.g, OPTIONS, CRIA_ERR_LIMIT, "keys of 4097");
    test_graph_end(&t);
}

TEST(a_device_that_cannot_serve_is_refused) {
    need_emulation();
    test_graph t = llama(1, 20000);
    machine->memory_bytes = 1 << 20;
    check_refusal(t.g, OPTIONS, CRIA_ERR_NO_MEMORY, "needs 5.3 MiB for the weights, and 1.0 of 1.0 MiB are free");
    machine->capability = 70;
    check_refusal(t.g, OPTIONS, CRIA_ERR_UNSUPPORTED, "compute capability 7.0");
    machine->devices = 0;
    check_refusal(t.g, OPTIONS, CRIA_ERR_NOT_FOUND, "no GPU");
    test_graph_end(&t);
}

static bool allow_some(void *user, __attribute__((unused)) const char *what, uint64_t done_bytes,
                       uint64_t total_bytes) {
    return done_bytes <= *(double *)user * (double)total_bytes;
}

TEST(loading_can_be_cancelled) {
    test_graph t = llama(2, 20);
    CHECK_OK(cria_graph_finish(t.g, &err));
    cria_device_weights *weights;
    double share = 0.5;
    cria_upload_options options = {.n_threads = 2, .progress = {allow_some, &share}};
    CHECK_FAILS(gpu->upload(t.g, options, &weights, &err), CRIA_ERR_CANCELLED, "cancelled");
    share = 1;
    CHECK_OK(gpu->upload(t.g, options, &weights, &err));
    gpu->destroy_weights(weights);
    test_graph_end(&t);
}

#define GPU_TEST(name) cmocka_unit_test_teardown(name, restore_machine)

int main(int argc, char **argv) {
    const void *symbol;
    if (cria_plugin_load("cuda", "emulated_machine", &symbol, NULL) == CRIA_OK)
        first_settings = *(machine = (emulation *)symbol);
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    check_graphs_on_gpu();
    const struct CMUnitTest tests[] = {
        GPU_TEST(the_method_follows_from_the_device_and_the_type),
        GPU_TEST(every_type_is_gathered_and_multiplied),
        GPU_TEST(long_rows_take_several_rounds),
        GPU_TEST(every_type_can_go_through_cublas),
        GPU_TEST(a_matrix_can_be_larger_than_a_slab),
        GPU_TEST(sampling_agrees_with_the_cpu),
        GPU_TEST(more_rows_than_are_sampled_at_once),
        GPU_TEST(a_bias_for_every_token_makes_the_inputs_grow),
        GPU_TEST(imports_are_merged_and_exported),
        GPU_TEST(a_companion_lends_its_cache_and_its_workspace),
        GPU_TEST(a_layer_is_ten_kernels),
        GPU_TEST(steps_replay_and_leave_the_logits_on_the_device),
        GPU_TEST(any_call_to_cuda_may_fail),
        GPU_TEST(any_allocation_may_fail),
        GPU_TEST(what_cannot_run_is_refused),
        GPU_TEST(a_device_that_cannot_serve_is_refused),
        GPU_TEST(loading_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
