/* library_checks MODEL: what cria.h promises about engines and requests, on a model that generates text. */
#include "engine/engine.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

enum { N_CTX = 256 };

static const char *path;
static cria_model *model;
static cria_token prompt[N_CTX + 1];
static cria_sampling sampling;

static cria_engine *create_engine(const cria_model *of, uint32_t n_sequences) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = N_CTX * n_sequences;
    options.n_sequences = n_sequences;
    options.kv_unified = false;
    options.spec_type = "none";
    cria_engine *engine;
    CHECK_OK(cria_engine_create(of, &options, &engine, &err));
    return engine;
}

static cria_request_options request_for(size_t first, size_t n_prompt, uint32_t max_tokens) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){prompt + first, n_prompt};
    options.max_tokens = max_tokens;
    options.sampling = &sampling;
    options.logprobs = true;
    return options;
}

static cria_engine_stats stats_of(cria_engine *engine) {
    cria_engine_stats stats;
    cria_engine_read_stats(engine, &stats, sizeof stats);
    return stats;
}

static void check_and_release(transcript t, const transcript *expected) {
    CHECK(transcript_agrees(&t, expected), "the results differ %s", t.error.message);
    transcript_deinit(&t);
}

typedef struct {
    cria_engine *engine;
    cria_request_options options;
    cria_request *request;
    pthread_t thread;
} caller;

static void *submit_from_thread(void *argument) {
    caller *c = argument;
    cria_request_submit(c->engine, &c->options, &c->request, NULL);
    return NULL;
}

TEST(eight_requests_from_eight_threads_get_the_bytes_that_they_get_alone_on_another_copy) {
    cria_model *copy;
    CHECK_OK(cria_model_load(path, NULL, &copy, &err));
    cria_engine *engine = create_engine(model, 8), *alone = create_engine(copy, 1);
    caller callers[8];
    for (size_t i = 0; i < 8; i++) {
        callers[i] = (caller){.engine = engine, .options = request_for(i, 3 + 9 * i, 6)};
        callers[i].options.logits_from = 0;
        assert_int_equal(pthread_create(&callers[i].thread, NULL, submit_from_thread, &callers[i]), 0);
    }
    for (size_t i = 0; i < 8; i++) {
        pthread_join(callers[i].thread, NULL);
        transcript expected = transcript_run(alone, &callers[i].options);
        assert_int_equal(expected.rows.len, (3 + 9 * i + 5) * model->info.n_vocab * sizeof(float));
        check_and_release(transcript_of(callers[i].request), &expected);
        transcript_deinit(&expected);
    }
    cria_engine_destroy(engine);
    cria_engine_destroy(alone);
    cria_model_destroy(copy);
}

TEST(choices_and_later_requests_reuse_a_prompt) {
    cria_engine *engine = create_engine(model, 4);
    cria_request_options options = request_for(0, 100, 12);
    options.n_choices = 3;
    transcript cold = transcript_run(engine, &options);
    assert_int_equal(stats_of(engine).n_prompt_tokens, 100 + 2);
    assert_memory_not_equal(cold.tokens[0], cold.tokens[1], sizeof *cold.tokens);
    for (int reuses = 0; reuses < 2; reuses++) {
        options.reuse_prefix = reuses;
        transcript warm = transcript_run(engine, &options);
        assert_int_equal(warm.stats.n_cached, reuses ? 99 : 0);
        check_and_release(warm, &cold);
    }
    transcript_deinit(&cold);
    cria_engine_destroy(engine);
}

static uint32_t count_cached(cria_engine *engine, size_t first, const char *salt, bool reuses) {
    cria_request_options options = request_for(first, 100, 2);
    options.cache_salt = cria_str_of(salt);
    options.reuse_prefix = reuses;
    transcript t = transcript_run(engine, &options);
    uint32_t n_cached = t.stats.n_cached;
    transcript_deinit(&t);
    return n_cached;
}

TEST(work_is_shared_only_under_one_salt_and_by_those_who_reuse) {
    cria_engine *engine = create_engine(model, 4);
    assert_int_equal(count_cached(engine, 0, "ours", true), 0);
    assert_int_equal(count_cached(engine, 0, "theirs", true), 0);
    assert_int_equal(count_cached(engine, 0, "", true), 0);
    assert_int_equal(count_cached(engine, 0, "ours", true), 99);
    assert_int_equal(count_cached(engine, 1, "ours", false), 0);
    assert_int_equal(count_cached(engine, 1, "ours", true), 0);

    cria_request_options options = request_for(0, 5, 1);
    options.cache_salt = (cria_str){(const char *)prompt, 1025};
    cria_request *request;
    CHECK_FAILS(cria_request_submit(engine, &options, &request, &err), CRIA_ERR_LIMIT, "cache_salt has 1025");
    cria_engine_destroy(engine);
}

static void guess_the_first_token(__attribute__((unused)) cria_drafter *drafter, cria_draft *drafts, size_t n_drafts,
                                  __attribute__((unused)) const cria_pacer *pacer) {
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++)
        draft->tokens[draft->history_len + draft->len++] = draft->tokens[0];
}

/* With recurrent layers the prompt's last token has a step of its own, with drafts. A wrong guess undoes that step. */
TEST(choices_follow_one_that_ends_at_once_on_a_wrong_guess) {
    cria_engine_options engine_options;
    cria_engine_options_init(&engine_options, sizeof engine_options);
    engine_options.n_ctx = N_CTX;
    cria_engine *engine;
    CHECK_OK(cria_engine_create(model, &engine_options, &engine, &err));
    cria_drafter guesser = {.propose = guess_the_first_token}, **first = engine->speculation.drafters;
    (*first)->destroy(*first);
    *first = &guesser;

    cria_sampling ending = sampling;
    ending.ignore_eos = false;
    ending.logit_bias = (cria_bias_span){&(cria_bias){cria_token_special(model, CRIA_SPECIAL_EOS), 100}, 1};
    cria_request_options options = request_for(0, 20, 9);
    options.sampling = &ending;
    options.n_choices = 2;
    transcript t = transcript_run(engine, &options);
    assert_true(t.stats.n_drafted > 0 || engine->graph->state_len == 0);
    assert_true(t.stats.n_processed == 20 && t.finish[1] == CRIA_FINISH_END);
    transcript_deinit(&t);
    cria_engine_destroy(engine);
}

TEST(text_ends_before_a_stop_string_that_spans_tokens) {
    cria_engine *engine = create_engine(model, 1);
    cria_request_options options = request_for(0, 5, 40);
    cria_grammar *grammar;
    CHECK_OK(cria_grammar_from_gbnf(model, cria_str_of("root ::= \"one, two, 12 and 13\" [a-z]{100}"), &grammar, &err));
    const cria_str stops[] = {CRIA_STR("two!"), CRIA_STR("o, 12 a")};
    options.grammar = grammar;
    options.stop = (cria_str_span){stops, 2};
    transcript t = transcript_run(engine, &options);
    assert_int_equal(t.finish[0], CRIA_FINISH_STOP);
    assert_string_equal(t.text[0].data, "one, tw");
    transcript_deinit(&t);
    cria_grammar_destroy(grammar);
    cria_engine_destroy(engine);
}

TEST(a_full_context_and_rows_not_asked_for_are_reported) {
    cria_engine *engine = create_engine(model, 1);
    cria_request *request;
    cria_request_options options = request_for(0, N_CTX + 1, 0);
    CHECK_FAILS(cria_request_submit(engine, &options, &request, &err), CRIA_ERR_CONTEXT_FULL,
                "257 tokens, but the context holds 256");
    options = request_for(0, N_CTX - 2, CRIA_UNLIMITED);
    options.logits_from = N_CTX - 3;
    CHECK_OK(cria_request_submit(engine, &options, &request, &err));
    const cria_event *event;
    do CHECK_OK(cria_request_poll(request, -1, &event, &err));
    while (event->kind != CRIA_EVENT_FINISH);
    assert_int_equal(event->finish, CRIA_FINISH_CONTEXT);
    cria_f32_span row;
    CHECK_OK(cria_request_logits(request, N_CTX - 2, &row, &err));
    CHECK_FAILS(cria_request_logits(request, N_CTX - 1, &row, &err), CRIA_ERR_NOT_REQUESTED, "255");
    CHECK_FAILS(cria_request_logits(request, 0, &row, &err), CRIA_ERR_NOT_REQUESTED, "not asked for");
    CHECK_FAILS(cria_request_embedding(request, 0, &row, &err), CRIA_ERR_NOT_REQUESTED, "embedding");
    assert_int_equal(cria_request_poll(request, 0, &event, NULL), CRIA_DONE);
    cria_request_destroy(request);
    cria_engine_destroy(engine);
}

TEST(a_long_reply_keeps_every_tokens_alternatives) {
    cria_engine_options engine_options;
    cria_engine_options_init(&engine_options, sizeof engine_options);
    engine_options.n_ctx = 300;
    cria_engine *engine;
    CHECK_OK(cria_engine_create(model, &engine_options, &engine, &err));
    cria_sampling greedy = sampling;
    greedy.temperature = 0;
    cria_request_options options = request_for(0, 5, 290);
    options.sampling = &greedy;
    options.n_top_logprobs = 3;
    options.post_sampling_logprobs = true;
    cria_request *request;
    CHECK_OK(cria_request_submit(engine, &options, &request, &err));
    while (stats_of(engine).n_generated_tokens < 290) usleep(1000);
    size_t n_tokens = 0;
    for (const cria_event *event; cria_request_poll(request, -1, &event, NULL) == CRIA_OK;)
        n_tokens += event->kind == CRIA_EVENT_TOKEN && event->score.top.data[0].token == event->token;
    assert_int_equal(n_tokens, 290);
    cria_request_destroy(request);
    cria_engine_destroy(engine);
}

TEST(bad_requests_fail_alone) {
    cria_engine *engine = create_engine(model, 4);
    cria_request_options good = request_for(0, 20, 30), bad = good;
    transcript expected = transcript_run(engine, &good);
    cria_request *neighbour, *request;
    CHECK_OK(cria_request_submit(engine, &good, &neighbour, &err));

    cria_sampling settings = sampling;
    bad.sampling = &settings;
    settings.temperature = NAN;
    CHECK_FAILS(cria_request_submit(engine, &bad, &request, &err), CRIA_ERR_INVALID, "temperature");
    settings = sampling;
    cria_bias outside = {model->info.n_vocab, 1};
    settings.logit_bias = (cria_bias_span){&outside, 1};
    CHECK_FAILS(cria_request_submit(engine, &bad, &request, &err), CRIA_ERR_INVALID, "logit_bias");
    settings = sampling;
    bad.prompt = (cria_token_span){&outside.token, 1};
    CHECK_FAILS(cria_request_submit(engine, &bad, &request, &err), CRIA_ERR_INVALID, "the prompt has the token");

    /* After its one letter the grammar allows only the end, which ignore_eos bans. */
    cria_grammar *grammar;
    CHECK_OK(cria_grammar_from_gbnf(model, cria_str_of("root ::= \"a\""), &grammar, &err));
    bad = good;
    bad.grammar = grammar;
    transcript banned = transcript_run(engine, &bad);
    CHECK(banned.n_tokens[0] == 1 && strstr(banned.error.message, "ignore_eos"), "got \"%s\"", banned.error.message);

    check_and_release(transcript_of(neighbour), &expected);
    transcript_deinit(&banned);
    transcript_deinit(&expected);
    cria_grammar_destroy(grammar);
    cria_engine_destroy(engine);
}

TEST(a_grammar_of_another_model_is_refused) {
    cria_model_options vocabulary;
    cria_model_options_init(&vocabulary, sizeof vocabulary);
    vocabulary.vocab_only = true;
    cria_model *other;
    cria_grammar *grammar;
    CHECK_OK(cria_model_load(path, &vocabulary, &other, &err));
    CHECK_OK(cria_grammar_from_gbnf(other, cria_str_of("root ::= \"a\""), &grammar, &err));
    cria_engine *engine = create_engine(model, 1);
    cria_request_options options = request_for(0, 5, 2);
    options.grammar = grammar;
    cria_request *request;
    CHECK_FAILS(cria_request_submit(engine, &options, &request, &err), CRIA_ERR_INVALID, "another cria_model");
    cria_engine_destroy(engine);
    cria_grammar_destroy(grammar);
    cria_model_destroy(other);
}

/* The back end's wait, at which step number `step` cancels a request or fails. */
static struct {
    int n_steps, step;
    cria_request *_Atomic victim;
    bool fails;
} mishap;

static cria_status wait_with_mishap(cria_executor *executor, cria_error *err) {
    CRIA_TRY(model->backend->wait(executor, err));
    if (++mishap.n_steps != mishap.step) return CRIA_OK;
    if (mishap.fails) return cria_fail(err, CRIA_ERR_INTERNAL, "the device fell over");
    while (!mishap.victim) usleep(100);
    cria_request_cancel(mishap.victim);
    return CRIA_OK;
}

TEST(a_cancel_or_a_failed_step_ends_a_request_at_once_and_keeps_its_prefix) {
    cria_backend backend = *model->backend;
    backend.wait = wait_with_mishap;
    cria_model unlucky = *model;
    unlucky.backend = &backend;
    for (int fails = 0; fails < 2; fails++) {
        cria_engine *engine = create_engine(&unlucky, 1);
        mishap.n_steps = 0;
        mishap.step = 5;
        mishap.victim = NULL;
        mishap.fails = fails;
        cria_request_options options = request_for(0, 30, 20);
        cria_request *request;
        CHECK_OK(cria_request_submit(engine, &options, &request, &err));
        mishap.victim = request;
        transcript ended = transcript_of(request);
        assert_int_equal(stats_of(engine).n_steps, 5);
        assert_true(fails ? ended.error.status == CRIA_ERR_INTERNAL : ended.finish[0] == CRIA_FINISH_CANCELLED);
        transcript again = transcript_run(engine, &options);
        assert_true(again.stats.n_cached == 29 && again.finish[0] == CRIA_FINISH_LENGTH);
        assert_memory_equal(again.events[0].data, ended.events[0].data, ended.events[0].len);
        transcript_deinit(&ended);
        transcript_deinit(&again);
        cria_engine_destroy(engine);
    }
}

TEST(an_idle_engine_uses_no_cpu) {
    cria_engine *engine = create_engine(model, 1);
    cria_request_options options = request_for(0, 20, 2);
    transcript t = transcript_run(engine, &options);
    usleep(50000);
    clock_t before = clock();
    usleep(300000);
    assert_true(clock() - before < CLOCKS_PER_SEC / 100);
    transcript_deinit(&t);
    cria_engine_destroy(engine);
}

static bool cancel_halfway(void *n_calls, __attribute__((unused)) const char *what, uint64_t done, uint64_t total) {
    ++*(int *)n_calls;
    return done < total / 2;
}

TEST(loading_reports_progress_and_can_be_cancelled) {
    int n_calls = 0;
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.progress = (cria_progress){cancel_halfway, &n_calls};
    cria_model *cancelled;
    assert_int_equal(cria_model_load(path, &options, &cancelled, NULL), CRIA_ERR_CANCELLED);
    assert_true(n_calls > 0 && cancelled == NULL);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    CHECK_OK(cria_model_load(path = argv[1], NULL, &model, &err));
    test_random random = {1};
    for (size_t i = 0; i < CRIA_COUNT(prompt); i++) prompt[i] = test_random_below(&random, model->info.n_vocab);
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.temperature = 1.5F;
    sampling.ignore_eos = true;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_requests_from_eight_threads_get_the_bytes_that_they_get_alone_on_another_copy),
        cmocka_unit_test(choices_and_later_requests_reuse_a_prompt),
        cmocka_unit_test(work_is_shared_only_under_one_salt_and_by_those_who_reuse),
        cmocka_unit_test(choices_follow_one_that_ends_at_once_on_a_wrong_guess),
        cmocka_unit_test(text_ends_before_a_stop_string_that_spans_tokens),
        cmocka_unit_test(a_full_context_and_rows_not_asked_for_are_reported),
        cmocka_unit_test(a_long_reply_keeps_every_tokens_alternatives),
        cmocka_unit_test(bad_requests_fail_alone),
        cmocka_unit_test(a_grammar_of_another_model_is_refused),
        cmocka_unit_test(a_cancel_or_a_failed_step_ends_a_request_at_once_and_keeps_its_prefix),
        cmocka_unit_test(an_idle_engine_uses_no_cpu),
        cmocka_unit_test(loading_reports_progress_and_can_be_cancelled),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    cria_model_destroy(model);
    return n_failed;
}
