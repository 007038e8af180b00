/* The sizes of prompts' chunks, on a made-up clock. */
#include "engine/chunks.h"
#include "support/testing.h"

enum { STEP_MS = 60, ROW_MS = 30 };

static uint32_t ms_of(cria_step_load load) {
    return STEP_MS + ROW_MS * (load.n_replies + load.n_prompt_rows);
}

/* The last of some steps in which a prompt takes all that it may. */
static cria_step_load settle(cria_chunk_timer *timer, uint32_t n_replies) {
    cria_step_load load = {.n_replies = n_replies};
    for (int step = 0; step < 10; step++) {
        load.n_prompt_rows = cria_chunk_timer_max_rows(timer, 0);
        cria_chunk_timer_measure(timer, load, ms_of(load));
    }
    return load;
}

TEST(chunks_follow_the_number_of_replies_while_a_prompt_never_ends) {
    static const uint32_t counts[] = {1, 32, 4, 64, 1};
    cria_chunk_timer timer = {0};
    for (size_t i = 0; i < CRIA_COUNT(counts); i++) {
        uint32_t ordinary_ms = ms_of((cria_step_load){.n_replies = counts[i]});
        assert_in_range(ms_of(settle(&timer, counts[i])), 2 * ordinary_ms, 5 * ordinary_ms);
    }
}

TEST(the_first_chunks_after_a_long_step_are_short_enough_too) {
    cria_chunk_timer timer = {0};
    cria_chunk_timer_measure(&timer, (cria_step_load){.n_prompt_rows = 512}, 50 + 512);
    cria_chunk_timer_measure(&timer, (cria_step_load){.n_replies = 1}, 50);
    assert_in_range(50 + cria_chunk_timer_max_rows(&timer, 0), 125, 175);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_follow_the_number_of_replies_while_a_prompt_never_ends),
        cmocka_unit_test(the_first_chunks_after_a_long_step_are_short_enough_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
