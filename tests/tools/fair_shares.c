/* fair_shares MODEL: who gets an engine's steps. The model needs a context of 32,768 tokens. Its back end is replaced
 * by one that computes nothing, so that thousands of steps take no time, and requests arrive at chosen steps. The
 * engine's clock is made up too, so every run has the same steps. */
#include "engine/engine.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <math.h>
#include <unistd.h>

/* A job is written as its first three numbers. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

enum { MAX_JOBS = 400, MAX_COPIES = 256, N_CTX = 32768, N_ROWS = 512, ALLOWED_STEPS = 20 };

/* One caller's request, which is `n_prompts` of the library's in a group. */
typedef struct {
    uint32_t arrival, n_prompt, max_tokens, n_choices, n_prompts;
    uint32_t n_common;     /* Its first tokens, which all jobs have alike. */
    uint32_t cancellation; /* Optional: so many steps after its arrival. */
    bool is_private;

    cria_request *requests[MAX_COPIES];
    uint32_t n_tokens, first_token, last_token, longest_gap; /* The last three are steps after its arrival. */
    double last_token_ms, longest_gap_ms;
} job;

static cria_model *model;
static struct {
    cria_engine *engine;
    bool is_recurrent;
    uint32_t n_sequences, n_ubatch; /* 0: the default. */
    job *jobs;
    size_t n_jobs;
    atomic_size_t n_arrived;
    uint32_t n_steps;
    uint64_t n_rows;
    double ms_per_step, ms_per_row; /* A row costs that again for each 2,000 positions before it. */
    double now_ms;                  /* By those costs alone. */
} scene;

static const double SHORTEST_STEP_MS = 0.01; /* The engine takes a time of 0 for one that it has yet to measure. */

double made_up_now_ms(void) __asm__("__wrap_cria_now_ms");
double made_up_now_ms(void) {
    return scene.now_ms;
}

static void submit_job(job *j) {
    static cria_token prompt[N_CTX];
    for (uint32_t copy = 0; copy < cria_max(j->n_prompts, 1); copy++) {
        test_random random = {(j - scene.jobs) * MAX_COPIES + copy};
        for (uint32_t i = 0; i < j->n_prompt; i++)
            prompt[i] = 20 + (i < j->n_common ? i % 97 : test_random_below(&random, 100));
        cria_request_options options;
        cria_request_options_init(&options, sizeof options, model);
        options.prompt = (cria_token_span){prompt, j->n_prompt};
        options.max_tokens = j->max_tokens;
        options.n_choices = cria_max(j->n_choices, 1);
        options.reuse_prefix = !j->is_private;
        options.group = j->n_prompts ? 1 + j - scene.jobs : 0;
        CHECK_OK(cria_request_submit(scene.engine, &options, &j->requests[copy], &err));
    }
}

static void watch_job(job *j) {
    uint32_t n_tokens = 0, step = scene.n_steps - j->arrival;
    for (uint32_t copy = 0; copy < cria_max(j->n_prompts, 1); copy++) {
        n_tokens += j->requests[copy]->stats.n_generated;
        if (j->cancellation && step == j->cancellation) cria_request_cancel(j->requests[copy]);
    }
    if (n_tokens == j->n_tokens) return;
    if (j->n_tokens == 0) j->first_token = j->last_token = step;
    j->longest_gap = cria_max(j->longest_gap, step - j->last_token);
    if (j->n_tokens > 0) j->longest_gap_ms = fmax(j->longest_gap_ms, scene.now_ms - j->last_token_ms);
    j->last_token = step;
    j->last_token_ms = scene.now_ms;
    j->n_tokens = n_tokens;
}

static void pretend_to_work(const cria_batch *batch) {
    double ms = fmax(scene.ms_per_step, SHORTEST_STEP_MS);
    for (const cria_step_part *part = scene.engine->step.parts;
         part < scene.engine->step.parts + scene.engine->step.n_parts; part++) {
        for (uint32_t position = part->rows.begin; position < part->rows.end; position++)
            ms += scene.ms_per_row * (1 + position / 2000.0);
    }
    scene.now_ms += ms;
    scene.n_rows += batch->n_rows;
}

static void run_nothing(__attribute__((unused)) cria_executor *executor, const cria_batch *batch) {
    for (size_t i = 0; i < scene.n_arrived; i++) watch_job(&scene.jobs[i]);
    scene.n_steps++;
    pretend_to_work(batch);
    for (; scene.n_arrived < scene.n_jobs && scene.jobs[scene.n_arrived].arrival <= scene.n_steps; scene.n_arrived++) {
        scene.jobs[scene.n_arrived].arrival = scene.n_steps;
        submit_job(&scene.jobs[scene.n_arrived]);
    }
}

static cria_status wait_for_nothing(__attribute__((unused)) cria_executor *executor,
                                    __attribute__((unused)) cria_error *err) {
    return CRIA_OK;
}

static cria_sample_result_span draw_the_same(__attribute__((unused)) cria_executor *executor) {
    static cria_sample_result results[N_ROWS];
    if (results[0].token == 0)
        for (size_t i = 0; i < N_ROWS; i++) results[i] = (cria_sample_result){.outcome = CRIA_SAMPLED, .token = 50};
    return (cria_sample_result_span){results, N_ROWS};
}

/* A request of one token makes a step happen, in which the next job can arrive. */
static void run_until_idle(void) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){(cria_token[]){7}, 1};
    options.max_tokens = 0;
    transcript t = transcript_run(scene.engine, &options);
    transcript_deinit(&t);
    cria_engine_stats stats;
    for (int n_ms = 0; cria_engine_read_stats(scene.engine, &stats, sizeof stats), stats.n_running + stats.n_waiting;) {
        CHECK(++n_ms < 60000, "the engine is stuck after %u steps", scene.n_steps);
        usleep(1000);
    }
}

/* With the default options, but for the context and the scene's. The jobs are in the order of their arrival. */
static void play(uint32_t n_ctx, job *jobs, size_t n_jobs) {
    cria_backend backend = *model->backend;
    backend.submit = run_nothing;
    backend.wait = wait_for_nothing;
    backend.read_samples = draw_the_same;
    cria_model idle = *model;
    idle.backend = &backend;
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = n_ctx;
    options.n_threads = 1;
    if (scene.n_sequences) options.n_sequences = scene.n_sequences;
    if (scene.n_ubatch) options.n_ubatch = scene.n_ubatch;
    options.spec_type = "none";
    CHECK_OK(cria_engine_create(&idle, &options, &scene.engine, &err));
    scene.is_recurrent = scene.engine->graph->state_len > 0;
    scene.jobs = jobs;
    scene.n_jobs = n_jobs;
    scene.n_arrived = scene.n_steps = scene.n_rows = 0;
    while (scene.n_arrived < n_jobs) run_until_idle();
    for (job *j = jobs; j < jobs + n_jobs; j++) {
        CHECK(j->requests[0], "a job has not arrived");
        watch_job(j);
        uint32_t n_asked = j->max_tokens * cria_max(j->n_choices, 1) * cria_max(j->n_prompts, 1);
        assert_in_range(j->n_tokens, j->cancellation ? 0 : n_asked, n_asked);
        for (uint32_t copy = 0; copy < MAX_COPIES; copy++) cria_request_destroy(j->requests[copy]);
    }
    assert_int_equal(cria_cache_n_pages_in_use(scene.engine->cache), 0);
    cria_engine_destroy(scene.engine);
}

static void check_first_token(const job *j, const char *beside) {
    uint32_t n_alone = cria_ceil_div(j->n_prompt, N_ROWS);
    CHECK(j->first_token <= n_alone + ALLOWED_STEPS, "beside %s, a prompt of %u took %u steps, and takes %u alone",
          beside, j->n_prompt, j->first_token, n_alone);
}

TEST(a_newcomer_gets_its_first_token_soon) {
    static const struct {
        const char *name;
        uint32_t n_ctx;
        job others[8];
    } cases[] = {
        {"four choices", N_CTX, {{0, 10, 3000, .n_choices = 4}}},
        {"128 choices", N_CTX, {{0, 10, 200, .n_choices = 128}}},
        {"256 prompts", N_CTX, {{0, 40, 100, .n_prompts = 256}}},
        {"256 long prompts", N_CTX, {{0, 2000, 1, .n_prompts = 256}}},
        {"four long replies", N_CTX, {{0, 10, 3000}, {0, 10, 3000}, {0, 10, 3000}, {0, 10, 3000}}},
        {"a full cache", 8192, {{0, 6000, 2000}, {15, 3000, 2000}}},
        {"a long prompt", N_CTX, {{0, 20000, 10}, {15, 300, 10}}},
        {"eight long prompts",
         N_CTX,
         {{0, 30000, 9},
          {1, 29000, 9},
          {2, 28000, 9},
          {3, 27000, 9},
          {4, 26000, 9},
          {5, 25000, 9},
          {6, 24000, 9},
          {7, 23000, 9}}},
    };
    static const uint32_t lengths[] = {16, 700, 8000};
    for (size_t i = 0; i < CRIA_COUNT(cases) * CRIA_COUNT(lengths); i++) {
        job jobs[9];
        size_t n_others = 0, c = i / CRIA_COUNT(lengths);
        for (; n_others < 8 && cases[c].others[n_others].n_prompt; n_others++)
            jobs[n_others] = cases[c].others[n_others];
        jobs[n_others] = (job){16, lengths[i % CRIA_COUNT(lengths)], .max_tokens = 30};
        play(cases[c].n_ctx, jobs, n_others + 1);
        check_first_token(&jobs[n_others], cases[c].name);
    }
}

static job random_job(test_random *random, uint32_t arrival, uint32_t n_ctx) {
    uint32_t n_prompt = 1 + test_random_below(random, test_random_below(random, 2) ? 100 : n_ctx - 1);
    job j = {arrival, n_prompt, 1 + test_random_below(random, cria_min(n_ctx - n_prompt, 600))};
    j.n_common = test_random_below(random, 3) ? 0 : test_random_below(random, n_prompt);
    if (test_random_below(random, 3) == 0) *(test_random_below(random, 2) ? &j.n_choices : &j.n_prompts) = 6;
    return j;
}

/* Steps have only so many rows. So each arrives when those before it have had the steps that their own prompts need. */
TEST(so_does_each_of_any_nine) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        test_random random = {seed};
        uint32_t n_ctx = seed % 2 ? 2048 : 8192, arrival = 0;
        job jobs[9];
        for (job *j = jobs; j < jobs + CRIA_COUNT(jobs); j++) {
            *j = random_job(&random, arrival, n_ctx);
            arrival += j->n_prompt / N_ROWS + test_random_below(&random, 20);
        }
        play(n_ctx, jobs, CRIA_COUNT(jobs));
        for (const job *j = jobs; j < jobs + CRIA_COUNT(jobs); j++) check_first_token(j, "eight at random");
    }
}

TEST(every_request_ends_however_few_the_places_and_rows) {
    static const uint32_t places[] = {1, 2, 4, 16}, rows[] = {1, 2, 16, N_ROWS};
    for (uint64_t seed = 0; seed < 32; seed++) {
        test_random random = {seed};
        scene.n_sequences = places[seed % 4];
        scene.n_ubatch = rows[seed / 4 % 4];
        uint32_t n_ctx = 256, arrival = 0;
        job jobs[24];
        for (job *j = jobs; j < jobs + CRIA_COUNT(jobs); j++) {
            *j = random_job(&random, arrival += test_random_below(&random, 20), n_ctx);
            j->cancellation = test_random_below(&random, 4) ? 0 : 1 + test_random_below(&random, 100);
            j->is_private = test_random_below(&random, 4) == 0;
        }
        play(n_ctx, jobs, CRIA_COUNT(jobs));
    }
    scene.n_sequences = scene.n_ubatch = 0;
}

TEST(more_replies_than_places_take_turns_and_recompute_nothing) {
    job jobs[8];
    for (uint32_t i = 0; i < 8; i++) jobs[i] = (job){20 * i, 100, 800};
    play(8192, jobs, 8);
    for (size_t i = 0; i < 8; i++) assert_in_range(jobs[i].longest_gap, 2, 20);
    assert_int_equal(scene.n_rows, 1 + 8 * (100 + 799));
}

TEST(a_request_with_many_choices_or_prompts_gets_one_share) {
    job jobs[] = {{0, 10, 500, .n_choices = 32}, {0, 10, 500, .n_prompts = 32}, {5, 10, 500, .n_choices = 1}};
    play(N_CTX, jobs, CRIA_COUNT(jobs));
    assert_int_equal(jobs[2].longest_gap, 1);
    assert_in_range(jobs[0].last_token, jobs[1].last_token - 1000, jobs[1].last_token + 1000);
}

TEST(nobody_waits_for_the_end_of_a_stream_of_newcomers) {
    static job jobs[MAX_JOBS];
    /* Short prompts fill every step. */
    jobs[0] = (job){0, 10000, 1};
    for (uint32_t i = 1; i < MAX_JOBS; i++) jobs[i] = (job){i, N_ROWS - 8, 1};
    play(N_CTX, jobs, MAX_JOBS);
    assert_in_range(jobs[0].first_token, 20, 8 * 20 + ALLOWED_STEPS);

    /* None of them fits beside the first, whose reply must still get on. */
    jobs[0] = (job){0, 600, 300};
    for (uint32_t i = 1; i < MAX_JOBS; i++) jobs[i] = (job){10 * i, 500, 12};
    play(1024, jobs, MAX_JOBS);
    assert_in_range(jobs[0].longest_gap, 2, 1024);
}

/* A recurrent state is lost whole with the last of its pages. */
TEST(a_batch_too_large_for_the_cache_is_hardly_recomputed) {
    job grouped = {0, 2000, 200, .n_prompts = 64}, apart[64];
    play(8192, &grouped, 1);
    assert_in_range(scene.n_rows, 64 * 2199, 64 * 2199 * (scene.is_recurrent ? 14 : 11) / 10);
    for (size_t i = 0; i < 64; i++) apart[i] = (job){0, 2000, 200};
    play(8192, apart, 64);
    assert_in_range(scene.n_rows, 64 * 2199, 64 * 2199 * (scene.is_recurrent ? 15 : 12) / 10);
}

/* A recurrent model must first learn where the prompts part, and then pass there again to keep its state. */
TEST(a_common_prefix_is_evaluated_once_in_any_order) {
    job jobs[8];
    for (uint32_t i = 0; i < 8; i++) jobs[i] = (job){3 * i, 20400 - 50 * i, 1, .n_common = 20000};
    play(N_CTX, jobs, 8);
    assert_in_range(scene.n_rows, 20000, 20000 * (1 + scene.is_recurrent) + 8 * (400 + N_ROWS));
}

TEST(a_long_prompt_does_not_stall_replies) {
    for (size_t n_replies = 1; n_replies <= 4; n_replies += 3) {
        job jobs[5] = {{0, 10, 30}, {0, 10, 30}, {0, 10, 30}, {0, 10, 30}};
        jobs[n_replies] = (job){6, 1800, 1};
        scene.ms_per_step = 2;
        scene.ms_per_row = 0.5;
        play(N_CTX, jobs, n_replies + 1);
        scene.ms_per_step = scene.ms_per_row = 0;
        for (size_t i = 0; i < n_replies; i++) assert_in_range((int)jobs[i].longest_gap_ms, 10, 250);
    }
}

TEST(groups_that_are_never_empty_let_others_in) {
    static job jobs[17];
    for (size_t i = 0; i < 16; i++) jobs[i] = (job){0, 10, 20, .n_prompts = 100};
    jobs[16] = (job){5, 10, 1};
    play(N_CTX, jobs, CRIA_COUNT(jobs));
    assert_in_range(jobs[16].first_token, 1, 16 * 4 * 20);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_newcomer_gets_its_first_token_soon),
        cmocka_unit_test(so_does_each_of_any_nine),
        cmocka_unit_test(every_request_ends_however_few_the_places_and_rows),
        cmocka_unit_test(more_replies_than_places_take_turns_and_recompute_nothing),
        cmocka_unit_test(a_request_with_many_choices_or_prompts_gets_one_share),
        cmocka_unit_test(nobody_waits_for_the_end_of_a_stream_of_newcomers),
        cmocka_unit_test(a_batch_too_large_for_the_cache_is_hardly_recomputed),
        cmocka_unit_test(a_common_prefix_is_evaluated_once_in_any_order),
        cmocka_unit_test(a_long_prompt_does_not_stall_replies),
        cmocka_unit_test(groups_that_are_never_empty_let_others_in),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    cria_model_destroy(model);
    return n_failed;
}
