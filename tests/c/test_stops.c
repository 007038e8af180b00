/* What ends or steers a sequence's text: stop strings and the reasoning budget. */
#include "engine/reasoning.h"
#include "engine/stop.h"
#include "support/testing.h"

static cria_str random_text(test_random *random, char *bytes, size_t len) {
    for (size_t i = 0; i < len; i++) bytes[i] = "aab"[test_random_below(random, 3)];
    return (cria_str){bytes, len};
}

/* How much of the text is safe to show, by trying every length. */
static size_t naive_safe_len(cria_str text, cria_str_span stops, bool *is_found) {
    for (size_t end = 1; end <= text.len; end++)
        for (size_t begin = 0; begin < end; begin++)
            for (size_t i = 0; i < stops.len; i++)
                if ((*is_found = cria_str_equal(cria_str_slice(text, begin, end), stops.data[i]))) return begin;
    for (size_t begin = 0; begin < text.len; begin++)
        for (size_t i = 0; i < stops.len; i++)
            if (cria_str_starts_with(stops.data[i], cria_str_slice(text, begin, text.len))) return begin;
    return text.len;
}

TEST(stops_are_found_wherever_the_text_is_cut) {
    for (uint64_t seed = 0; seed < 2000; seed++) {
        test_random random = {seed};
        char stop_bytes[3][8], bytes[30];
        cria_str strings[3], text = random_text(&random, bytes, sizeof bytes);
        for (size_t i = 0; i < 3; i++) strings[i] = random_text(&random, stop_bytes[i], test_random_below(&random, 9));
        cria_arena arena = {0};
        cria_stops stops;
        cria_stop_search search;
        CHECK_OK(cria_stops_init(&stops, (cria_str_span){strings, 3}, &arena, &err));
        assert_true(cria_stop_search_init(&search, stops, &arena));
        bool is_found = false;
        for (size_t begin = 0, end; begin < text.len && !is_found; begin = end) {
            end = cria_min(text.len, begin + 1 + test_random_below(&random, 5));
            size_t safe_len = naive_safe_len(cria_str_slice(text, 0, end), (cria_str_span){strings, 3}, &is_found);
            assert_int_equal(cria_stop_search_feed(&search, stops, cria_str_slice(text, begin, end)), is_found);
            assert_int_equal(search.n_safe_bytes, safe_len);
        }
        cria_arena_deinit(&arena);
    }
}

/* A model that wants to write `wish`, one byte per token, where < opens reasoning and > closes it. */
static void check_budget(uint32_t max_tokens, bool is_open, const char *wish, const char *expected) {
    const cria_token start[] = {'<'}, forced[] = {'!', '>'};
    cria_reasoning_budget budget = {max_tokens, {start, 1}, {forced + 1, 1}, {forced, 2}, is_open};
    cria_reasoning reasoning = {.is_open = is_open};
    cria_token tokens[32];
    char text[32] = "";
    for (size_t len = 0; *wish; len++) {
        tokens[len] = cria_reasoning_forced_token(&reasoning, &budget);
        if (tokens[len] == CRIA_NO_TOKEN) tokens[len] = (uint8_t)*wish++;
        text[len] = (char)tokens[len];
        cria_reasoning_accept(&reasoning, &budget, (cria_token_span){tokens, len + 1}, (cria_str){text + len, 1});
    }
    assert_string_equal(text, expected);
}

TEST(a_spent_budget_ends_reasoning_between_characters) {
    check_budget(2, false, "xyz<abcd", "xyz<ab!>cd");
    check_budget(3, false, "<ab>cd<efgh", "<ab>cd<efg!>h");
    check_budget(0, true, "ab", "!>ab");
    check_budget(2, true, "a€b", "a€!>b");
    check_budget(CRIA_UNLIMITED, true, "abcd", "abcd");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stops_are_found_wherever_the_text_is_cut),
        cmocka_unit_test(a_spent_budget_ends_reasoning_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
