/* Takes the n-gram drafter through texts made of random tokens, with no model. */
#include "cache/roots.h"
#include "engine/draft/ngram.h"
#include "support/replay.h"
#include "support/testing.h"

#include <math.h>

enum { LEN = 400, N_PROMPT = 20, N_ARCHIVES = 2 };

typedef struct {
    cria_token tokens[LEN];
} text;

/* No token is likely to come twice. */
static text random_text(uint64_t seed) {
    test_random random = {seed};
    text t;
    for (size_t i = 0; i < LEN; i++) t.tokens[i] = test_random_below(&random, 1 << 30);
    return t;
}

/* Each of 50 tokens has a favourite successor, which follows it this often. */
static text habitual_text(uint64_t seed, uint32_t percent) {
    test_random random = {seed};
    text t = {0};
    for (size_t i = 1; i < LEN; i++)
        t.tokens[i] =
            test_random_below(&random, 100) < percent ? (7 * t.tokens[i - 1] + 3) % 50 : test_random_below(&random, 50);
    return t;
}

static uint64_t root_named(cria_roots *roots, const char *name) {
    uint64_t root;
    assert_true(cria_roots_find(roots, cria_str_of(name), &root));
    return root;
}

static cria_drafter *create(void) {
    cria_drafter *drafter;
    CHECK_OK(cria_ngram_drafter_create(1, N_ARCHIVES, &drafter, &err));
    return drafter;
}

static test_tally replay(cria_drafter *drafter, uint64_t root, text t) {
    test_tally tally = {0};
    cria_pacer pacer = test_pacer(0.1);
    test_replay(drafter, &pacer, (test_reply){root, {t.tokens, LEN}, N_PROMPT, .max_len = 31}, &tally);
    return tally;
}

static bool is_known(cria_drafter *drafter, uint64_t root, text t) {
    test_tally tally = replay(drafter, root, t);
    assert_true(tally.n_drafted == 0 || tally.n_steps < LEN / 10);
    return tally.n_drafted > 0;
}

TEST(a_reply_is_known_under_its_own_root_alone) {
    cria_roots roots = {0};
    uint64_t a = root_named(&roots, "a"), b = root_named(&roots, "b"), private = cria_roots_make_private(&roots);
    cria_drafter *drafter = create();
    assert_false(is_known(drafter, a, random_text(1)));
    assert_false(is_known(drafter, b, random_text(1)));
    for (int i = 0; i < 2; i++) assert_false(is_known(drafter, private, random_text(1)));
    assert_true(is_known(drafter, b, random_text(1)));
    assert_true(is_known(drafter, a, random_text(1)));

    /* A third root gets the archive that was unused for longest, and nothing of what it held. */
    assert_false(is_known(drafter, root_named(&roots, "c"), random_text(2)));
    assert_false(is_known(drafter, root_named(&roots, "c"), random_text(1)));
    assert_true(is_known(drafter, a, random_text(1)));
    assert_false(is_known(drafter, b, random_text(1)));
    drafter->destroy(drafter);
    cria_roots_deinit(&roots);
}

TEST(a_prompt_is_not_kept) {
    cria_drafter *drafter = create();
    text first = random_text(1), second = random_text(2);
    memcpy(second.tokens + LEN / 2, first.tokens, N_PROMPT * sizeof(cria_token));
    replay(drafter, 2, first);
    test_tally tally = replay(drafter, 2, second);
    assert_int_equal(tally.n_steps, tally.n_tokens);
    drafter->destroy(drafter);
}

static test_tally tally_after(uint32_t others_percent, size_t n_others) {
    cria_drafter *drafter = create();
    replay(drafter, 2, habitual_text(0, 60));
    for (size_t i = 0; i < n_others; i++) replay(drafter, 4, habitual_text(1 + i, others_percent));
    test_tally tally = replay(drafter, 2, habitual_text(1, 60));
    drafter->destroy(drafter);
    return tally;
}

TEST(chances_do_not_depend_on_what_another_root_generated_or_how_much) {
    test_tally same = tally_after(60, 1), other = tally_after(0, 30);
    assert_true(same.n_drafted > 0 && same.n_drafted == other.n_drafted && same.n_steps == other.n_steps);
    for (size_t i = 0; i < TEST_N_CHANCE_BINS; i++) assert_true(same.bins[i].n_expected == other.bins[i].n_expected);
}

TEST(an_archive_keeps_its_latest_tokens_and_crowds_out_no_other) {
    enum { N_TEXTS = CRIA_ARCHIVE_LEN / LEN * 5 / 4 };
    cria_drafter *drafter = create();
    replay(drafter, 4, random_text(0));
    for (uint64_t seed = 0; seed < N_TEXTS; seed++) replay(drafter, 2, random_text(seed));
    assert_false(is_known(drafter, 2, random_text(0)));
    for (uint64_t seed = N_TEXTS / 3; seed < N_TEXTS; seed += 50) assert_true(is_known(drafter, 2, random_text(seed)));
    assert_true(is_known(drafter, 4, random_text(0)));
    drafter->destroy(drafter);
}

TEST(chances_come_true_and_drafting_is_never_a_loss) {
    for (uint32_t percent = 0; percent < 100; percent += 30) {
        cria_drafter *drafter = create();
        double n_judged = 0, excess = 0, n_tokens = 0, time = 0;
        for (uint64_t seed = 0; seed < 20; seed++) {
            test_tally tally = replay(drafter, 2, habitual_text(seed, percent));
            n_tokens += (double)tally.n_tokens;
            time += tally.time;
            for (size_t i = 0; i < TEST_N_CHANCE_BINS; i++) {
                n_judged += tally.bins[i].n_judged;
                excess += tally.bins[i].n_expected - tally.bins[i].n_right;
            }
        }
        /* Nine tenths of the speed that one guess of the favourite, always, would give. */
        double least_gain = fmax(0.99, 0.9 * (1 + percent / 100.0) / 1.1);
        CHECK(n_tokens / time > least_gain, "%u%%: a gain of %.3f", percent, n_tokens / time);
        CHECK(fabs(excess) < 50 + 0.02 * n_judged, "%u%%: %.0f too many of %.0f were expected", percent, excess,
              n_judged);
        drafter->destroy(drafter);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_is_known_under_its_own_root_alone),
        cmocka_unit_test(a_prompt_is_not_kept),
        cmocka_unit_test(chances_do_not_depend_on_what_another_root_generated_or_how_much),
        cmocka_unit_test(an_archive_keeps_its_latest_tokens_and_crowds_out_no_other),
        cmocka_unit_test(chances_come_true_and_drafting_is_never_a_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
