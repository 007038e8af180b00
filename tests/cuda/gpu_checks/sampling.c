/* Sampling on the device, against the CPU's. */
#include "checks.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/device.h"
#include "support/sample_cases.h"

#include <math.h>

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
    cria_batch batch = engines[0].batch;
    cria_batch_begin(&batch, MAX_ROWS);
    cria_batch_add_run(&batch, (cria_run){.n_rows = MAX_ROWS}, true);
    memcpy(batch.samples, rows, MAX_ROWS * sizeof *rows);
    batch.imports = &logits;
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
    for (uint64_t seed = 0; seed < 140; seed++) {
        test_random random = {seed};
        size_t n_vocab = seed < 120 ? random_len(&random) : MAX_VOCAB - seed; /* The last have two slices. */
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

/* Whichever of these stages comes first cuts within each slice, and without one the draw does. */
TEST(usual_settings_sift_a_large_vocabulary) {
    enum { N_VOCAB = 3 * CRIA_CUDA_SLICE_LEN + 77, N_PENALTIES = 30 };
    static const uint8_t stages[][4] = {
        {CRIA_SAMPLER_PENALTIES, CRIA_SAMPLER_TOP_K, CRIA_SAMPLER_TOP_P, CRIA_SAMPLER_TEMPERATURE},
        {CRIA_SAMPLER_TEMPERATURE, CRIA_SAMPLER_DRY, CRIA_SAMPLER_TOP_K, CRIA_SAMPLER_MIN_P},
        {CRIA_SAMPLER_PENALTIES, CRIA_SAMPLER_MIN_P, CRIA_SAMPLER_TOP_P, CRIA_SAMPLER_TEMPERATURE},
        {CRIA_SAMPLER_DRY, CRIA_SAMPLER_PENALTIES, CRIA_SAMPLER_TEMPERATURE, CRIA_SAMPLER_DRY}};
    static float logits[MAX_ROWS * N_VOCAB];
    engine engines[2];
    test_graph t = start_samplers(engines, N_VOCAB);
    for (uint64_t seed = 0; seed < 3; seed++) {
        for (size_t i = 0; i < CRIA_COUNT(logits); i++) logits[i] = 8 * test_random_f32(&t.random);
        cria_bias penalties[N_PENALTIES]; /* They lift some that had no chance, and sink some that were best. */
        cria_sample_row rows[MAX_ROWS];
        for (size_t i = 0; i < N_PENALTIES; i++) {
            penalties[i] = (cria_bias){(cria_token)(i * 400 + seed), i % 2 ? 5 : -20};
            for (size_t row = 0; row < MAX_ROWS; row++) logits[row * N_VOCAB + penalties[i].token] = i % 2 ? 4 : 15;
        }
        for (size_t i = 0; i < MAX_ROWS; i++) {
            rows[i] = (cria_sample_row){CRIA_SAMPLE_DRAW,
                                        .logprobs = (i + seed) % 3,
                                        .n_top = 50,
                                        .key = 8 * seed + i,
                                        .chain = {.n_stages = 4,
                                                  .top_k = 40,
                                                  .top_p = 0.95F,
                                                  .min_p = 0.5F,
                                                  .temperature = i < 4 ? 0.8F : 0,
                                                  .repeat_penalty = 1.1F},
                                        .penalties = {penalties, N_PENALTIES},
                                        .dry = {penalties, N_PENALTIES}};
            memcpy(rows[i].chain.stages, stages[i % 4], sizeof *stages);
        }
        check_samples(engines, logits, rows, seed);
    }
    for (size_t i = 0; i < 2; i++) stop(&engines[i]);
    test_graph_end(&t);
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
    cria_batch batch = test_batch(&t, (cria_run){.n_rows = N_ROWS}, N_ROWS);
    batch.samples = rows;
    batch.imports = imports;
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

int run_sampling_tests(void) {
    const struct CMUnitTest sampling[] = {
        GPU_TEST(sampling_agrees_with_the_cpu),
        GPU_TEST(usual_settings_sift_a_large_vocabulary),
        GPU_TEST(more_rows_than_are_sampled_at_once),
        GPU_TEST(a_bias_for_every_token_makes_the_inputs_grow),
    };
    return cmocka_run_group_tests(sampling, NULL, NULL);
}
