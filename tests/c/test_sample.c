/* The sampling operator's properties. tests/python/engine/test_sampling.py checks its values. */
#include "backend/cpu/candidates.h"
#include "backend/cpu/sample.h"
#include "base/alloc.h"
#include "support/sample_cases.h"

#include <math.h>

static void *dirty_scratch(test_random *random, size_t n_vocab) {
    size_t size_bytes = cria_cpu_sample_scratch_bytes(n_vocab);
    return memset(cria_calloc_aligned(size_bytes, 1), (int)test_random_below(random, 256), size_bytes);
}

static bool is_banned(const cria_sample_row *row, cria_token token) {
    for (size_t i = 0; i < row->biases.len; i++)
        if (row->biases.data[i].token == token && row->biases.data[i].bias == -INFINITY) return true;
    return row->allowed && !(row->allowed[token / 64] >> token % 64 & 1);
}

static void check_result(const cria_sample_row *row, size_t n_vocab, const cria_sample_result *result, uint64_t seed) {
    bool all_banned = true;
    for (cria_token token = 0; token < n_vocab && all_banned; token++) all_banned = is_banned(row, token);
    CHECK(result->outcome == (all_banned ? CRIA_SAMPLE_ALL_BANNED : CRIA_SAMPLED), "seed %lu: the outcome", seed);
    if (all_banned) return;
    CHECK(result->token < n_vocab && !is_banned(row, result->token), "seed %lu: drew %u", seed, result->token);
    CHECK(result->logprob <= 0 && result->feedback <= 0, "seed %lu: %g, %g", seed, result->logprob, result->feedback);
    for (size_t i = 0; i < result->n_top; i++)
        CHECK(result->top[i].logprob <= (i ? result->top[i - 1].logprob : 0), "seed %lu: top %zu", seed, i);
}

TEST(any_settings_draw_an_allowed_token_with_the_same_bits_at_every_level) {
    static owned_row made;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        test_random random = {seed};
        size_t n_vocab = random_len(&random);
        float *logits = random_logits(&random, n_vocab);
        make_extreme_row(&random, n_vocab, &made);
        cria_sample_result results[CRIA_LEVEL_COUNT] = {0};
        for (cria_cpu_level level = 0; level < CRIA_LEVEL_COUNT; level++) {
            if (!cria_cpu_level_runs_here(level)) continue;
            void *scratch = dirty_scratch(&random, n_vocab);
            uint64_t n_allocations = cria_alloc_count();
            cria_cpu_sample(level, (cria_f32_span){logits, n_vocab}, &made.row, scratch, &results[level]);
            CHECK(cria_alloc_count() == n_allocations, "seed %lu: the operator allocated", seed);
            CHECK(memcmp(&results[level], results, sizeof *results) == 0, "seed %lu: %s differs", seed,
                  cria_cpu_level_name(level));
            cria_free(scratch);
        }
        check_result(&made.row, n_vocab, results, seed);
        cria_free(logits);
    }
}

TEST(a_logit_that_is_not_finite_is_found_anywhere) {
    enum { LEN = 83 };
    const float faults[] = {NAN, INFINITY, -INFINITY};
    void *scratch = dirty_scratch(&(test_random){0}, LEN);
    for (cria_cpu_level level = 0; level < CRIA_LEVEL_COUNT; level++) {
        for (size_t i = 0; cria_cpu_level_runs_here(level) && i < 3 * LEN; i++) {
            float logits[LEN] = {0};
            logits[i / 3] = faults[i % 3];
            cria_sample_result result;
            cria_cpu_sample(level, (cria_f32_span){logits, LEN}, &(cria_sample_row){.mode = i / 3 % 3}, scratch,
                            &result);
            CHECK(result.outcome == CRIA_SAMPLE_NOT_FINITE, "%s missed fault %zu", cria_cpu_level_name(level), i);
        }
    }
    cria_free(scratch);
}

TEST(scoring_reports_the_given_token) {
    const float logits[] = {0, (float)M_LN2, 0};
    void *scratch = dirty_scratch(&(test_random){0}, 3);
    cria_sample_row row = {.mode = CRIA_SAMPLE_SCORE, .token = 2, .logprobs = CRIA_LOGPROBS_RAW, .n_top = 5};
    cria_sample_result result;
    cria_cpu_sample(cria_level_portable, (cria_f32_span){logits, 3}, &row, scratch, &result);
    CHECK(result.token == 2 && fabs(result.logprob - log(0.25)) < 1e-6, "got %u, %g", result.token, result.logprob);
    CHECK(result.n_top == 3 && result.top[0].token == 1 && result.top[1].token == 0 && result.top[2].token == 2, "top");
    cria_free(scratch);
}

static int by_key_then_index(const void *a, const void *b, void *keys) {
    uint32_t i = *(const uint32_t *)a, j = *(const uint32_t *)b;
    const float *key = keys;
    return key[i] != key[j] ? (key[i] > key[j] ? -1 : 1) : (i > j) - (i < j);
}

static void check_listed(const cria_candidates *c, const uint32_t *sorted, size_t n_wanted, uint64_t seed) {
    CHECK(c->n_listed == n_wanted, "seed %lu: listed %zu, not %zu", seed, c->n_listed, n_wanted);
    for (size_t i = 0; i < n_wanted; i++) {
        CHECK(i == 0 || c->listed[i - 1] < c->listed[i], "seed %lu: the list does not rise", seed);
        CHECK(by_key_then_index(&c->listed[i], &sorted[n_wanted - 1], (void *)c->logits) <= 0, "seed %lu", seed);
    }
}

TEST(selection_agrees_with_sorting) {
    static uint32_t sorted[MAX_VOCAB];
    cria_cpu_level level;
    CHECK_OK(cria_cpu_level_choose(&level, &err));
    for (uint64_t seed = 0; seed < 1000; seed++) {
        test_random random = {seed};
        size_t len = random_len(&random), k = 1 + test_random_below(&random, seed % 2 ? 64 : len + 2);
        float *logits = random_logits(&random, len);
        void *scratch = dirty_scratch(&random, len);
        for (uint32_t i = 0; i < len; i++) sorted[i] = i;
        qsort_r(sorted, len, sizeof *sorted, by_key_then_index, logits);

        cria_candidates c =
            cria_candidates_of(CRIA_KERNELS(cria_logit_kernels, level), (cria_f32_span){logits, len}, scratch);
        cria_candidates_list_best(&c, logits, k);
        check_listed(&c, sorted, cria_min(k, len), seed);

        uint64_t target = test_random_bits(&random) % (cria_candidates_weigh(&c).total_mass + 1), mass = 0;
        size_t n_needed = 0;
        while (n_needed == 0 || mass < target) mass += cria_mass(c.weights[sorted[n_needed++]]);
        cria_candidates_list_at_least(&c, logits, -INFINITY);
        cria_candidates_list_until_mass(&c, logits, target);
        check_listed(&c, sorted, n_needed, seed);
        cria_free(scratch);
        cria_free(logits);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_settings_draw_an_allowed_token_with_the_same_bits_at_every_level),
        cmocka_unit_test(a_logit_that_is_not_finite_is_found_anywhere),
        cmocka_unit_test(scoring_reports_the_given_token),
        cmocka_unit_test(selection_agrees_with_sorting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
