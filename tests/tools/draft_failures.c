/* draft_failures TARGET DRAFTER: checks that neither a lack of memory nor a failing drafter does any harm. */
#include "base/alloc.h"
#include "engine/engine.h"
#include "support/testing.h"
#include "support/transcript.h"

static cria_model *model;
static cria_engine *engine;
static cria_engine_options options;

TEST(creating_an_engine_survives_any_failed_allocation) {
    uint64_t before = cria_alloc_count();
    CHECK_OK(cria_engine_create(model, &options, &engine, &err));
    cria_engine_destroy(engine);
    for (uint64_t n = cria_alloc_count() - before; n-- > 0;) {
        cria_error err = {0};
        cria_alloc_fail_after(n);
        cria_status status = cria_engine_create(model, &options, &engine, &err);
        cria_alloc_stop_failing();
        /* A tokenizer can do without its compiled patterns. */
        CHECK(status == (engine ? CRIA_OK : CRIA_ERR_NO_MEMORY), "allocation %zu gave %d, \"%s\"", (size_t)n, status,
              err.message);
        cria_engine_destroy(engine);
    }
}

static unsigned n_drafter_passes;

static cria_status fail_some_drafter_passes(cria_executor *executor, cria_error *err) {
    CRIA_TRY(model->backend->wait(executor, err));
    if (executor == engine->executor || ++n_drafter_passes % 7 > 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INTERNAL, "the device is gone");
}

static transcript generate(const cria_model *with, const cria_engine_options *engine_options) {
    static const cria_token prompt[] = {5, 6, 7};
    cria_sampling sampling = transcript_sampling(model);
    cria_request_options request;
    cria_request_options_init(&request, sizeof request, model);
    request.prompt = (cria_token_span){prompt, CRIA_COUNT(prompt)};
    request.sampling = &sampling;
    request.max_tokens = 70;
    CHECK_OK(cria_engine_create(with, engine_options, &engine, &err));
    transcript t = transcript_run(engine, &request);
    cria_engine_destroy(engine);
    return t;
}

TEST(a_drafter_whose_passes_fail_leaves_the_text_alone) {
    cria_backend unreliable_backend = *model->backend;
    unreliable_backend.wait = fail_some_drafter_passes;
    cria_model unreliable = *model;
    unreliable.backend = &unreliable_backend;
    cria_engine_options plain_options = options;
    plain_options.draft_path = NULL;
    transcript plain = generate(model, &plain_options), drafted = generate(&unreliable, &options);
    assert_true(n_drafter_passes > 50 && drafted.stats.n_drafted > 0 && transcript_agrees(&drafted, &plain));
    transcript_deinit(&plain);
    transcript_deinit(&drafted);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    cria_engine_options_init(&options, sizeof options);
    options.draft_path = argv[2];
    options.n_ctx = 128;
    options.n_ubatch = 16;
    options.n_sequences = options.n_threads = 1;
    options.n_draft_min = options.n_draft_max = 3;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(creating_an_engine_survives_any_failed_allocation),
        cmocka_unit_test(a_drafter_whose_passes_fail_leaves_the_text_alone),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    cria_model_destroy(model);
    return n_failed;
}
