/* Programs that were built against another release's cria.h, or that forgot an init function. */
#include "base/options.h"
#include "support/testing.h"

#define IMPORT(ours, theirs) cria_options_import(&(ours), sizeof(ours), (theirs), "cria_engine_options", &err)

static cria_engine_options defaults(void) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    return options;
}

TEST(an_older_program_gets_the_defaults_of_the_fields_that_it_lacks) {
    cria_engine_options theirs, ours = defaults();
    memset(&theirs, 0x55, sizeof theirs);
    cria_engine_options_init(&theirs, offsetof(cria_engine_options, n_draft_max));
    assert_int_equal(theirs.n_draft_max, 0x55555555);
    theirs.n_ctx = 99;
    CHECK_OK(IMPORT(ours, &theirs));
    assert_true(ours.size == sizeof ours && ours.n_ctx == 99 && ours.n_draft_max == CRIA_UNLIMITED);
}

TEST(a_newer_program_works_until_it_sets_a_newer_field) {
    struct {
        cria_engine_options known;
        uint64_t newer;
    } theirs = {.newer = 7};
    cria_engine_options ours = defaults();
    cria_engine_options_init(&theirs.known, sizeof theirs);
    assert_int_equal(theirs.newer, 0);
    CHECK_OK(IMPORT(ours, &theirs));
    theirs.newer = 1;
    CHECK_FAILS(IMPORT(ours, &theirs), CRIA_ERR_UNSUPPORTED, "update the library");
}

TEST(options_that_were_never_initialised_are_refused) {
    cria_model *model;
    CHECK_FAILS(cria_model_load("model.gguf", &(cria_model_options){.quant = "Q8_0"}, &model, &err), CRIA_ERR_INVALID,
                "fill it with cria_model_options_init");
    CHECK_FAILS(cria_model_load("model.gguf", &(cria_model_options){.size = SIZE_MAX}, &model, &err), CRIA_ERR_INVALID,
                "fill it with cria_model_options_init");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_older_program_gets_the_defaults_of_the_fields_that_it_lacks),
        cmocka_unit_test(a_newer_program_works_until_it_sets_a_newer_field),
        cmocka_unit_test(options_that_were_never_initialised_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
