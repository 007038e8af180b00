/* Runs the pacer and a drafter's track record against simulated machines and drafters, with no clock. */
#include "engine/draft/pacer.h"
#include "engine/draft/track_record.h"
#include "support/testing.h"

#include <math.h>

enum { MAX_LEN = 16, N_STEPS = 2000 };

/* Times are in lone rows. */
typedef struct {
    double jump, share, per_guess;
    float chance;
    bool replays;
} world;

static double time_of(world w, uint32_t n_rows) {
    return 1 + w.jump * (n_rows > 1) + w.share * (n_rows - 1);
}

/* Worked out exactly, for one sequence. */
static double gain_at(world w, uint32_t len) {
    double n_tokens = 1, time = time_of(w, 1 + len) + w.per_guess * len;
    for (uint32_t guess = 0; guess < len; guess++) {
        n_tokens += pow(w.chance, guess + 1);
        if (w.replays) time += pow(w.chance, guess) * (1 - w.chance) * (time_of(w, guess + 2) - 1);
    }
    return n_tokens / time;
}

static double best_gain(world w) {
    double best = 1;
    for (uint32_t len = 1; len <= MAX_LEN; len++) best = fmax(best, gain_at(w, len));
    return best;
}

static cria_draft draft_of(float chance) {
    cria_draft draft = {.max_len = MAX_LEN, .len = MAX_LEN};
    for (size_t i = 0; i < MAX_LEN; i++) draft.chances[i] = chance;
    return draft;
}

/* The mean gain of the pacer's choices, on a machine that slows to half its speed, jitters, and sometimes stalls. */
static double paced_gain(cria_pacer *pacer, world w, test_random *random) {
    double sum = 0;
    for (int step = 0; step < N_STEPS; step++) {
        double ms = 50.0 * (1 + (double)step / N_STEPS), jitter = 1 + 0.1 * test_random_f32(random);
        cria_draft draft = draft_of(w.chance);
        cria_pacer_trim(pacer, &draft, 1, (cria_draft_price){.per_guess_ms = w.per_guess * ms});
        if (test_random_below(random, 100) == 0) jitter = 20;
        cria_pacer_measure(pacer, 1 + draft.len, ms * time_of(w, 1 + draft.len) * jitter);
        sum += gain_at(w, draft.len);
    }
    return sum / N_STEPS;
}

TEST(the_length_is_near_the_best_and_never_a_loss) {
    const double jumps[] = {0, 0.3, 1}, shares[] = {0.01, 0.08, 0.5, 1}, prices[] = {0, 0.05, 0.3};
    const float chances[] = {0.02F, 0.3F, 0.6F, 0.8F, 0.98F};
    for (uint64_t seed = 0; seed < 360; seed++) {
        world w = {jumps[seed % 3], shares[seed / 3 % 4], prices[seed / 12 % 3], chances[seed / 36 % 5], seed >= 180};
        cria_pacer pacer = {.n_sequences = 1, .replays = w.replays};
        double gain = paced_gain(&pacer, w, &(test_random){seed});
        CHECK(gain > 0.97 && gain > 0.85 * best_gain(w), "seed %d: %.3f, where %.3f is possible", (int)seed, gain,
              best_gain(w));
    }
}

TEST(rows_that_have_become_cheap_are_tried_again) {
    cria_pacer pacer = {.n_sequences = 1};
    test_random random = {1};
    world dear = {.jump = 2, .share = 0.05, .chance = 0.6F}, cheap = {.share = 0.05, .chance = 0.6F};
    assert_true(paced_gain(&pacer, dear, &random) < 1.01);
    paced_gain(&pacer, cheap, &random);
    assert_true(paced_gain(&pacer, cheap, &random) > 0.9 * best_gain(cheap));
}

TEST(a_stall_in_the_first_drafted_step_is_soon_forgotten) {
    for (int stall = 2; stall < 100; stall *= 2) {
        cria_pacer pacer = {.n_sequences = 1};
        world w = {.jump = 0.2, .share = 0.1, .per_guess = 0.25, .chance = 0.75F};
        int n_drafted_steps = 0;
        for (int step = 0; step < 100; step++) {
            cria_draft draft = draft_of(w.chance);
            cria_pacer_trim(&pacer, &draft, 1, (cria_draft_price){.per_guess_ms = w.per_guess});
            bool stalls = draft.len > 0 && n_drafted_steps++ == 0;
            cria_pacer_measure(&pacer, 1 + draft.len, time_of(w, 1 + draft.len) * (stalls ? stall : 1));
        }
        CHECK(n_drafted_steps > 60, "a stall of %d left %d steps with drafts", stall, n_drafted_steps);
    }
}

TEST(sequences_get_lengths_of_their_own_within_the_limits) {
    cria_pacer pacer = {.min_len = 3, .n_sequences = 3};
    for (uint32_t step = 0; step <= 90; step++)
        cria_pacer_measure(&pacer, 3 + step % 9, time_of((world){.share = 0.05}, 3 + step % 9));
    cria_draft drafts[] = {draft_of(0.99F), draft_of(0.6F), draft_of(0.01F)};
    assert_true(cria_pacer_trim(&pacer, drafts, 3, (cria_draft_price){0}) > 1);
    assert_int_equal(drafts[0].len, MAX_LEN);
    assert_int_equal(drafts[1].len, 3);
    assert_int_equal(drafts[2].len, 0);

    pacer.is_fixed = true;
    cria_draft hopeless = draft_of(0);
    cria_pacer_trim(&pacer, &hopeless, 1, (cria_draft_price){.fixed_ms = 1000});
    assert_int_equal(hopeless.len, MAX_LEN);
}

TEST(a_track_record_corrects_a_drafter_that_claims_too_much_or_too_little) {
    for (uint32_t percent_right = 10; percent_right < 100; percent_right += 40) {
        cria_track_record record = {0};
        test_random random = {percent_right};
        double corrected = 0, expected = 0;
        for (int step = 0; step < N_STEPS; step++) {
            cria_token tokens[] = {5, 7};
            cria_draft draft = {.tokens = tokens, .history_len = 1, .len = 1};
            cria_track_record_expect(&record, &draft, 0);
            expected += draft.chances[0] / N_STEPS;
            cria_track_record_note(&record, &draft, 0, 0.5F + 0.2F * test_random_f32(&random));
            corrected += draft.chances[0] / N_STEPS;
            tokens[1] += test_random_below(&random, 100) >= percent_right;
            cria_track_record_judge(&record, (cria_token_span){tokens, 2});
        }
        assert_true(fabs(corrected - percent_right / 100.0) < 0.06 && fabs(expected - percent_right / 100.0) < 0.06);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_length_is_near_the_best_and_never_a_loss),
        cmocka_unit_test(rows_that_have_become_cheap_are_tried_again),
        cmocka_unit_test(a_stall_in_the_first_drafted_step_is_soon_forgotten),
        cmocka_unit_test(sequences_get_lengths_of_their_own_within_the_limits),
        cmocka_unit_test(a_track_record_corrects_a_drafter_that_claims_too_much_or_too_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
