/* What only the library's callers can do to the sampler. tests/python/engine/test_sampling.py checks its values. */
#include "engine/sampler.h"
#include "load/loaded.h"
#include "support/testing.h"

#include <math.h>

static const cria_sampler_shape SHAPE = {.max_history = 100, .max_rows = 2};

static int make_model(void **state) {
    static const cria_str spellings[] = {CRIA_STR("<unk>"), CRIA_STR("<s>"), CRIA_STR("</s>"), CRIA_STR("a"),
                                         CRIA_STR("b")};
    static cria_checkpoint checkpoint;
    static cria_model model = {.info.n_vocab = CRIA_COUNT(spellings), .source.checkpoint = &checkpoint};
    cria_metadata metadata = {0};
    cria_metadata_set_string(&metadata, "tokenizer.ggml.model", cria_str_of("llama"));
    cria_metadata_set_array(&metadata, "tokenizer.ggml.tokens", CRIA_META_STRING, spellings, CRIA_COUNT(spellings));
    cria_metadata_set_array(&metadata, "tokenizer.ggml.scores", CRIA_META_F32, (float[5]){0}, CRIA_COUNT(spellings));
    CHECK_OK(cria_tokenizer_create(&metadata, &model.tokenizer, &err));
    cria_metadata_deinit(&metadata);
    *state = &model;
    return 0;
}

static int destroy_model(void **state) {
    cria_tokenizer_destroy(((cria_model *)*state)->tokenizer);
    return 0;
}

static cria_sampling everything_on(void) {
    static const cria_bias bias = {3, 1};
    cria_sampling settings;
    cria_sampling_init(&settings, sizeof settings, NULL);
    settings.samplers[settings.n_samplers++] = CRIA_SAMPLER_INFILL;
    settings.repeat_last_n = settings.dry_penalty_last_n = CRIA_UNLIMITED;
    settings.frequency_penalty = settings.dry_multiplier = 1;
    settings.logit_bias = (cria_bias_span){&bias, 1};
    settings.ignore_eos = true;
    return settings;
}

#define FIELD(name) #name, offsetof(cria_sampling, name)

TEST(a_number_that_is_not_finite_is_refused_by_name) {
    static const struct {
        const char *name;
        size_t offset;
    } fields[] = {
        {FIELD(temperature)},     {FIELD(dynatemp_range)}, {FIELD(dynatemp_exponent)}, {FIELD(top_p)},
        {FIELD(min_p)},           {FIELD(typical_p)},      {FIELD(top_n_sigma)},       {FIELD(xtc_probability)},
        {FIELD(xtc_threshold)},   {FIELD(repeat_penalty)}, {FIELD(frequency_penalty)}, {FIELD(presence_penalty)},
        {FIELD(dry_multiplier)},  {FIELD(dry_base)},       {FIELD(mirostat_tau)},      {FIELD(mirostat_eta)},
        {FIELD(adaptive_target)}, {FIELD(adaptive_decay)},
    };
    const float faults[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < 3 * CRIA_COUNT(fields); i++) {
        cria_sampling settings = everything_on();
        memcpy((char *)&settings + fields[i / 3].offset, &faults[i % 3], sizeof(float));
        CHECK_FAILS(cria_sampler_settle(*state, &settings, &(cria_arena){0}, &err), CRIA_ERR_INVALID,
                    fields[i / 3].name);
    }
}

TEST(a_wrong_order_is_refused) {
    cria_sampling settings = everything_on();
    settings.samplers[2] = (cria_sampler_kind)99;
    CHECK_FAILS(cria_sampler_settle(*state, &settings, &(cria_arena){0}, &err), CRIA_ERR_INVALID, "samplers[2]");
    settings.n_samplers = CRIA_MAX_SAMPLERS + 1;
    CHECK_FAILS(cria_sampler_settle(*state, &settings, &(cria_arena){0}, &err), CRIA_ERR_LIMIT, "n_samplers");
}

TEST(a_model_with_bad_recommendations_gets_the_defaults) {
    cria_checkpoint checkpoint = {0};
    cria_metadata_set_f32(&checkpoint.metadata, "general.sampling.temp", 0.5F);
    cria_metadata_set_f32(&checkpoint.metadata, "general.sampling.penalty_repeat", 0);
    cria_sampling settings;
    cria_sampling_init(&settings, sizeof settings, &(cria_model){.source.checkpoint = &checkpoint});
    CHECK(settings.temperature == 0.8F && settings.repeat_penalty == 1, "got %g", settings.repeat_penalty);
    cria_checkpoint_close(&checkpoint);
}

TEST(creating_survives_any_allocation_failing) {
    cria_arena arena = {0};
    cria_sampler *sampler = NULL;
    uint64_t n_permitted = 0;
    for (; !sampler; n_permitted++) {
        cria_alloc_fail_after(n_permitted);
        cria_arena_deinit(&arena);
        cria_sampling settings = everything_on();
        cria_status status = cria_sampler_settle(*state, &settings, &arena, NULL);
        if (status == CRIA_OK) status = cria_sampler_create(*state, &settings, SHAPE, &sampler, NULL);
        CHECK(status == (sampler ? CRIA_OK : CRIA_ERR_NO_MEMORY), "status %d after %lu", status, n_permitted);
    }
    cria_alloc_stop_failing();
    CHECK(n_permitted > 3, "only %lu allocations", n_permitted);
    cria_sampler_destroy(sampler);
    cria_arena_deinit(&arena);
}

TEST(the_rows_of_a_step_keep_their_own_penalties_and_allocate_nothing) {
    cria_sampling settings = everything_on();
    cria_sampler *sampler;
    CHECK_OK(cria_sampler_create(*state, &settings, SHAPE, &sampler, &err));
    const cria_token history[] = {3, 3, 3, 3, 3};
    uint64_t n_allocations = cria_alloc_count();
    cria_sample_row first = cria_sampler_row(sampler, (cria_token_span){history, 4}, 0);
    cria_sample_row second = cria_sampler_row(sampler, (cria_token_span){history, 5}, 1);
    CHECK(cria_alloc_count() == n_allocations, "a row allocated");
    CHECK(first.penalties.data[0].bias == -4 && second.penalties.data[0].bias == -5, "the frequency penalties");
    CHECK(first.dry.data[0].bias == -1.75F && second.dry.data[0].bias == -1.75F * 1.75F, "the DRY penalties");
    cria_sampler_destroy(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_that_is_not_finite_is_refused_by_name),
        cmocka_unit_test(a_wrong_order_is_refused),
        cmocka_unit_test(a_model_with_bad_recommendations_gets_the_defaults),
        cmocka_unit_test(creating_survives_any_allocation_failing),
        cmocka_unit_test(the_rows_of_a_step_keep_their_own_penalties_and_allocate_nothing),
    };
    return cmocka_run_group_tests(tests, make_model, destroy_model);
}
