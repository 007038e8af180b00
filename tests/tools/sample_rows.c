/* Runs the sampler, host and operator, on given logits.
 *
 *     sample_rows VOCABULARY < cases.json > results.json
 *
 * A case has `flags` (those of cria run), `logits`, `history`, `n_draws`, and optionally `allowed` (ids), `choice` and
 * `logprobs` ("raw" or "post"). Each drawn token joins the history. A result is an error's text, or a list with
 * [token, logprob, [[token, logprob], ...]] for each draw; only the token without `logprobs`; null if all are banned.
 */
#include "backend/cpu/sample.h"
#include "base/file.h"
#include "base/json.h"
#include "cli/flags/sampling_flags.h"
#include "engine/sampler.h"
#include "support/testing.h"

enum { MAX_FLAGS = 1024 };

static json_t *describe(const cria_sample_result *result, bool with_logprobs) {
    if (result->outcome != CRIA_SAMPLED) return json_null();
    if (!with_logprobs) return json_integer(result->token);
    json_t *top = json_array();
    for (size_t i = 0; i < result->n_top; i++)
        json_array_append_new(top, json_pack("[i, f]", result->top[i].token, result->top[i].logprob));
    return json_pack("[i, f, o]", result->token, result->logprob, top);
}

static size_t size_at(const json_t *test, const char *key) {
    return (size_t)json_integer_value(json_object_get(test, key));
}

static json_t *draw_all(cria_sampler *sampler, const json_t *test, cria_arena *arena) {
    const json_t *numbers = json_object_get(test, "logits"), *allowed = json_object_get(test, "allowed");
    const json_t *past = json_object_get(test, "history"), *kind = json_object_get(test, "logprobs");
    size_t n_vocab = json_array_size(numbers), len = json_array_size(past), end = len + size_at(test, "n_draws");
    float *logits = cria_arena_alloc(arena, n_vocab, sizeof *logits);
    uint64_t *mask = cria_arena_alloc(arena, cria_ceil_div(n_vocab, 64), sizeof *mask);
    cria_token *history = cria_arena_alloc(arena, end, sizeof *history);
    for (size_t i = 0; i < n_vocab; i++) logits[i] = (float)json_number_value(json_array_get(numbers, i));
    for (size_t i = 0; i < len; i++) history[i] = (cria_token)json_integer_value(json_array_get(past, i));
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        json_int_t token = json_integer_value(json_array_get(allowed, i));
        mask[token / 64] |= UINT64_C(1) << token % 64;
    }

    cria_cpu_level level;
    CHECK_OK(cria_cpu_level_choose(&level, &err));
    void *scratch = cria_calloc_aligned(cria_cpu_sample_scratch_bytes(n_vocab), 1);
    json_t *draws = json_array();
    for (; len < end; len++) {
        cria_sample_row row = cria_sampler_row(sampler, (cria_token_span){history, len}, len % 2);
        row.allowed = allowed ? mask : NULL;
        if (kind)
            row.logprobs = cria_str_is(cria_json_str(kind), "raw") ? CRIA_LOGPROBS_RAW : CRIA_LOGPROBS_POST_SAMPLING;
        row.n_top = CRIA_MAX_TOP_LOGPROBS;
        cria_sample_result result;
        cria_cpu_sample(level, (cria_f32_span){logits, n_vocab}, &row, scratch, &result);
        cria_sampler_accept(sampler, &result);
        json_array_append_new(draws, describe(&result, kind != NULL));
        history[len] = result.token;
    }
    cria_free(scratch);
    return draws;
}

static json_t *run_case(const cria_model *model, const json_t *test) {
    static const cli_command command = {.name = "run", .groups = {&cli_sampling_group}};
    const json_t *flags = json_object_get(test, "flags");
    char *arguments[MAX_FLAGS];
    CHECK(json_array_size(flags) <= MAX_FLAGS, "too many flags");
    for (size_t i = 0; i < json_array_size(flags); i++)
        arguments[i] = (char *)json_string_value(json_array_get(flags, i));
    size_t max_history = json_array_size(json_object_get(test, "history")) + size_at(test, "n_draws");
    cria_sampler_shape shape = {size_at(test, "choice"), max_history, .max_rows = 2};

    cria_error err;
    cli_line line;
    cli_sampling sampling = {0};
    cria_sampler *sampler = NULL;
    cria_arena arena = {0};
    cria_status status = cli_line_init(&line, &command, (int)json_array_size(flags), arguments, &err);
    if (status == CRIA_OK) status = cli_sampling_init(&sampling, &line, model, &err);
    cria_sampling settings = sampling.settings;
    if (status == CRIA_OK) status = cria_sampler_settle(model, &settings, &arena, &err);
    if (status == CRIA_OK) status = cria_sampler_create(model, &settings, shape, &sampler, &err);
    cli_sampling_deinit(&sampling); /* Settling must have copied what the sampler needs. */
    json_t *result = status == CRIA_OK ? draw_all(sampler, test, &arena) : json_string(err.message);
    cria_arena_deinit(&arena);
    cria_sampler_destroy(sampler);
    cli_line_deinit(&line);
    return result;
}

int main(int argc, char **argv) {
    CHECK(argc == 2, "usage: sample_rows VOCABULARY");
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = true;
    cria_model *model;
    CHECK_OK(cria_model_load(argv[1], &options, &model, &err));
    cria_buffer input = {0};
    json_t *cases, *results = json_array();
    CHECK_OK(cria_file_read(NULL, SIZE_MAX / 2, &input, &err));
    CHECK_OK(cria_json_parse(cria_buffer_view(&input), &cases, &err));
    for (size_t i = 0; i < json_array_size(cases); i++)
        json_array_append_new(results, run_case(model, json_array_get(cases, i)));
    json_dumpf(results, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(results);
    json_decref(cases);
    cria_buffer_deinit(&input);
    cria_model_destroy(model);
    return 0;
}
