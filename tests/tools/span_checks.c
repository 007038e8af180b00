/* span_checks MODEL: what the rows of a prompt's spans see in a causal model, and that neither the size of a step nor a
 * split (support/splitting.h) changes their bits. */
#include "engine/engine.h"
#include "support/splitting.h"
#include "support/testing.h"
#include "support/transcript.h"

enum { LEN = 150, N_SAMPLED = 4 };

/* The second crosses the end of a page, and the third ends the prompt. Each fits in a tiny model's window. */
static const cria_range SPANS[] = {{10, 22}, {55, 75}, {140, LEN}};

static cria_model *model, split;

typedef struct {
    const cria_model *model;
    uint32_t n_ubatch;
    uint32_t changed;     /* The position, if not 0, that has another token. */
    uint32_t logits_from; /* The first position whose logits are kept. */
} variant;

static transcript run(variant v) {
    cria_token prompt[LEN];
    for (uint32_t i = 0; i < LEN; i++) prompt[i] = 3 + (i * 37 + (i > 0 && i == v.changed)) % 200;
    cria_engine_options sizes;
    cria_engine_options_init(&sizes, sizeof sizes);
    sizes.n_ctx = 256;
    sizes.n_ubatch = v.n_ubatch;
    sizes.n_sequences = sizes.n_threads = 1;
    cria_engine *engine;
    CHECK_OK(cria_engine_create_poisoned(v.model, &sizes, &engine, &err));

    cria_sampling sampling = transcript_sampling(model);
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){prompt, LEN};
    options.sampling = &sampling;
    options.max_tokens = N_SAMPLED;
    options.logits_from = v.logits_from;
    cria_request *request;
    CHECK_OK(cria_request_submit_with_spans(engine, &options, (cria_position_spans){SPANS, CRIA_COUNT(SPANS)}, &request,
                                            &err));
    transcript t = transcript_of(request);
    CHECK(t.error.status == CRIA_OK, "%s", t.error.message);
    cria_engine_destroy(engine);
    return t;
}

static size_t row_bytes(void) {
    return model->info.n_vocab * sizeof(float);
}

TEST(a_token_reaches_back_to_the_start_of_its_span_and_no_further) {
    static const struct {
        uint32_t changed, first_affected;
    } cases[] = {{9, 9}, {10, 10}, {21, 10}, {22, 22}, {64, 55}, {74, 55}, {75, 75}, {LEN - 1, 140}};
    transcript plain = run((variant){model, .n_ubatch = 512});
    assert_int_equal(plain.rows.len, (LEN + N_SAMPLED - 1) * row_bytes());
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        transcript other = run((variant){model, 512, .changed = cases[i].changed});
        size_t n_same = 0;
        while (n_same < plain.rows.len && plain.rows.data[n_same] == other.rows.data[n_same]) n_same++;
        assert_int_equal(n_same / row_bytes(), cases[i].first_affected);
        transcript_deinit(&other);
    }
    transcript_deinit(&plain);
}

/* Outputs may begin within a span, which then has rows in two runs. */
TEST(steps_and_stages_change_no_bit) {
    const uint32_t row_counts[] = {20, 33, 64, 512}, first_outputs[] = {0, 60, LEN - 1};
    transcript plain = run((variant){model, .n_ubatch = 512});
    for (size_t i = 0; i < CRIA_COUNT(row_counts); i++)
        for (size_t j = 0; j < CRIA_COUNT(first_outputs); j++) {
            transcript cut = run((variant){&split, row_counts[i], .logits_from = first_outputs[j]});
            size_t offset = first_outputs[j] * row_bytes();
            assert_int_equal(offset + cut.rows.len, plain.rows.len);
            CHECK(memcmp(cut.rows.data, plain.rows.data + offset, cut.rows.len) == 0,
                  "steps of %u rows, with outputs from %u, give other logits", row_counts[i], first_outputs[j]);
            transcript_deinit(&cut);
        }
    transcript_deinit(&plain);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    test_join_job(argv[1]);
    split = test_split(model);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_reaches_back_to_the_start_of_its_span_and_no_further),
        cmocka_unit_test(steps_and_stages_change_no_bit),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_unsplit(&split, model);
    cria_model_destroy(model);
    return n_failed;
}
