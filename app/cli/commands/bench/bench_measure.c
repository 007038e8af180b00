#include "cli/commands/bench/bench_measure.h"

#include "base/system.h"
#include "cli/commands/bench/bench_profile.h"
#include "cli/runtime.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>
#include <xxhash.h>

/* One request for each sequence. */
typedef struct {
    uint32_t n_depth, n_new; /* The prompt: tokens that are the same in every round, then fresh ones. */
    uint32_t max_tokens;
} workload;

typedef struct {
    const cli_bench_test *test;
    cria_engine *engine;
    cria_token *prompts; /* [n_sequences, stride] */
    size_t stride;
    uint32_t n_rounds;
    cria_profile profile; /* Of the timed rounds. */
} bench;

/* Only the depth can ever be found in the cache: what follows it is new in each round, from its first token on. */
static void fill_prompts(bench *b, workload work) {
    uint32_t n_vocab = cria_model_describe(b->test->model)->n_vocab;
    b->n_rounds++;
    for (uint32_t sequence = 0; sequence < b->test->engine.n_sequences; sequence++) {
        cria_token *prompt = b->prompts + sequence * b->stride;
        for (uint32_t i = 0; i < work.n_depth + work.n_new; i++)
            prompt[i] = (cria_token)((XXH64(&i, sizeof i, sequence) + (i < work.n_depth ? 0 : b->n_rounds)) % n_vocab);
    }
}

static cria_status submit(const bench *b, workload work, uint32_t sequence, cria_request **out, cria_error *err) {
    /* Tokens are drawn almost at random, as greedy ones would soon repeat and keep the same experts in the CPU's cache.
     */
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.seed = sequence;
    sampling.top_p = 1;
    sampling.min_p = 0;
    sampling.temperature = 1000;
    sampling.ignore_eos = true;

    cria_request_options options;
    cria_request_options_init(&options, sizeof options, b->test->model);
    options.prompt = (cria_token_span){b->prompts + sequence * b->stride, work.n_depth + work.n_new};
    options.max_tokens = work.max_tokens;
    options.sampling = &sampling;
    options.reuse_prefix = work.n_depth > 0;
    if (!cria_model_describe(b->test->model)->generates && b->test->n_gen == 0) {
        options.embed = true;
        options.max_tokens = 0;
    }
    return cria_request_submit(b->engine, &options, out, err);
}

/* A rate is only true if the engine did just the work that it is credited with. */
static cria_status check_work(cria_request *request, workload work, cria_error *err) {
    cria_request_stats stats;
    cria_request_read_stats(request, &stats, sizeof stats);
    if (work.max_tokens > 1 && stats.n_generated != work.max_tokens)
        return cria_fail(err, CRIA_ERR_CONTEXT_FULL,
                         "the model's context ended after %" PRIu32 " tokens; lower -p, -n or -d",
                         stats.n_prompt + stats.n_generated);
    if (work.n_new > 0 && stats.n_cached != work.n_depth)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "the cache held %" PRIu32 " tokens of depth %" PRIu32 "; try -d %" PRIu32, stats.n_cached,
                         work.n_depth, stats.n_cached);
    return CRIA_OK;
}

typedef struct {
    double ns;
    uint64_t n_steps;
} timing;

static uint64_t steps_so_far(cria_engine *engine) {
    cria_engine_stats stats;
    cria_engine_read_stats(engine, &stats, sizeof stats);
    return stats.n_steps;
}

static cria_status run_round(bench *b, workload work, timing *out, cria_error *err) {
    cria_request *requests[CLI_MAX_BENCH_SEQUENCES] = {0};
    uint32_t n_sequences = b->test->engine.n_sequences;
    fill_prompts(b, work);
    cria_status status = CRIA_OK;
    uint64_t first_step = steps_so_far(b->engine);
    double start_ms = cria_now_ms();
    for (uint32_t i = 0; i < n_sequences && status == CRIA_OK; i++) status = submit(b, work, i, &requests[i], err);
    for (uint32_t i = 0; i < n_sequences && status == CRIA_OK; i++) status = cli_finish_request(requests[i], NULL, err);
    *out = (timing){(cria_now_ms() - start_ms) * 1e6, steps_so_far(b->engine) - first_step};
    for (uint32_t i = 0; i < n_sequences && status == CRIA_OK; i++) status = check_work(requests[i], work, err);
    for (uint32_t i = 0; i < n_sequences; i++) cria_request_destroy(requests[i]);
    return status;
}

/* Generation alone starts from a prompt of one token, which is the first of its n_gen steps. */
static cria_status run_repetitions(bench *b, timing *timings, cria_error *err) {
    const cli_bench_test *test = b->test;
    workload timed = {test->n_depth, test->n_prompt ? test->n_prompt : 1, test->n_gen + (test->n_prompt > 0)};
    timing untimed;
    if (test->warm_up) CRIA_TRY(run_round(b, (workload){.n_new = timed.n_new, .max_tokens = 1}, &untimed, err));
    for (uint32_t i = 0; i < test->n_repetitions; i++) {
        /* The token makes sure that no stage is still at work on the depth when the clock starts. */
        if (test->n_depth) CRIA_TRY(run_round(b, (workload){test->n_depth, .max_tokens = 1}, &untimed, err));
        if (test->profile) CRIA_TRY(cria_engine_set_profile(b->engine, &b->profile, err));
        CRIA_TRY(run_round(b, timed, &timings[i], err));
        if (test->profile) CRIA_TRY(cria_engine_set_profile(b->engine, NULL, err));
    }
    return CRIA_OK;
}

/* ---- The report ---- */

typedef struct {
    double mean, deviation;
} spread;

static spread spread_of(const json_t *samples) {
    double n = (double)json_array_size(samples), sum = 0, squares = 0;
    for (size_t i = 0; i < json_array_size(samples); i++) sum += json_number_value(json_array_get(samples, i));
    for (size_t i = 0; i < json_array_size(samples); i++)
        squares += pow(json_number_value(json_array_get(samples, i)) - sum / n, 2);
    return (spread){sum / n, n > 1 ? sqrt(squares / (n - 1)) : 0};
}

static json_t *describe_test(const bench *b) {
    const cli_bench_test *test = b->test;
    const cria_model_info *model = cria_model_describe(test->model);
    const cria_engine_info *engine = cria_engine_describe(b->engine);
    char now[32];
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    // clang-format off
    return json_pack("{s:s, s:i, s:s, s:s, s:s#, s:o?, s:s++, s:I, s:I, s:i, s:i, s:i, s:s, s:s, s:i, s:i, s:i, s:i, s:s}",
        "build_commit", cria_version(),
        "build_number", 0,
        "cpu_info", engine->device,
        "gpu_info", "",
        "backends", engine->device, (int)strcspn(engine->device, " "),
        "model_filename", json_string(test->model_name),
        "model_type", model->architecture, " ", model->quant,
        "model_size", (json_int_t)model->size_bytes,
        "model_n_params", (json_int_t)model->n_parameters,
        "n_batch", (int)engine->n_ubatch,
        "n_ubatch", (int)engine->n_ubatch,
        "n_threads", (int)engine->n_threads,
        "type_k", test->engine.cache_type_k,
        "type_v", test->engine.cache_type_v,
        "n_parallel", (int)test->engine.n_sequences,
        "n_prompt", (int)test->n_prompt,
        "n_gen", (int)test->n_gen,
        "n_depth", (int)test->n_depth,
        "test_time", now);
    // clang-format on
}

static json_t *describe_timings(const cli_bench_test *test, const timing *timings) {
    json_t *times = json_array(), *rates = json_array();
    double n_tokens = ((double)test->n_prompt + test->n_gen) * test->engine.n_sequences, bytes_per_ns = 0;
    bool failed = false;
    for (const timing *t = timings; t < timings + test->n_repetitions; t++) {
        failed |= json_array_append_new(times, json_integer((json_int_t)t->ns)) != 0;
        failed |= json_array_append_new(rates, json_real(n_tokens * 1e9 / t->ns)) != 0;
        bytes_per_ns += (double)cria_model_describe(test->model)->size_bytes * (double)t->n_steps / t->ns;
    }
    spread ns = spread_of(times), ts = spread_of(rates);
    // clang-format off
    json_t *fields = json_pack("{s:I, s:I, s:f, s:f, s:f, s:o, s:o}",
        "avg_ns", (json_int_t)(failed ? 0 : ns.mean),
        "stddev_ns", (json_int_t)(failed ? 0 : ns.deviation),
        "avg_ts", ts.mean,
        "stddev_ts", ts.deviation,
        "avg_gbs", bytes_per_ns / test->n_repetitions,
        "samples_ns", times,
        "samples_ts", rates);
    // clang-format on
    if (!failed) return fields;
    json_decref(fields);
    return NULL;
}

static cria_status measure(bench *b, json_t **out, cria_error *err) {
    timing timings[CLI_MAX_REPETITIONS] = {0};
    CRIA_TRY(run_repetitions(b, timings, err));
    json_t *result = describe_test(b);
    bool failed = json_object_update_new(result, describe_timings(b->test, timings)) != 0;
    cria_status status = failed ? cria_no_memory(err) : CRIA_OK;
    if (!failed && b->test->profile) status = cli_profile_describe(&b->profile, b->test->engine.n_threads, result, err);
    if (status == CRIA_OK)
        *out = result;
    else
        json_decref(result);
    return status;
}

size_t cli_bench_context(size_t n_tokens, uint32_t n_sequences) {
    enum { SPARE_TOKENS = 128 }; /* Reusing the depth copies its last page. */
    return cria_round_up(n_tokens + 1 + SPARE_TOKENS, SPARE_TOKENS) * n_sequences;
}

cria_status cli_bench_measure(const cli_bench_test *test, json_t **out, cria_error *err) {
    bench b = {.test = test, .stride = (size_t)test->n_depth + test->n_prompt + 1};
    cria_engine_options options = test->engine;
    size_t n_ctx = cli_bench_context((size_t)test->n_depth + test->n_prompt + test->n_gen, options.n_sequences);
    if (n_ctx > INT32_MAX)
        return cria_fail(err, CRIA_ERR_LIMIT, "the test needs a context of %zu tokens; lower -p, -n, -d or -np", n_ctx);
    options.n_ctx = (uint32_t)n_ctx;
    options.kv_unified = true;
    options.spec_type = "none";
    CRIA_TRY(cria_engine_create(test->model, &options, &b.engine, err));
    b.prompts = cria_calloc(options.n_sequences * b.stride, sizeof(cria_token));
    cria_status status = b.prompts ? measure(&b, out, err) : cria_no_memory(err);
    cria_free(b.prompts);
    cria_engine_destroy(b.engine);
    return status;
}
