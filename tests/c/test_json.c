#include "base/account.h"
#include "base/buffer.h"
#include "base/json.h"
#include "base/span.h"
#include "support/testing.h"

#include <sys/mman.h>
#include <unistd.h>

static void check_same(const char *text, const char *plain_spelling) {
    json_t *got, *wanted = json_loads(plain_spelling, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    CHECK_OK(cria_json_parse(cria_str_of(text), &got, &err));
    CHECK(json_equal(got, wanted), "%s is not %s", text, plain_spelling);
    json_decref(got);
    json_decref(wanted);
}

TEST(accepts_what_jansson_alone_refuses) {
    check_same("\xEF\xBB\xBF{\"a\":\r\n1}", "{\"a\": 1}");
    check_same("\"a\\u0000b\"", "\"a\\u0000b\"");
    check_same("[18446744073709551615, 9223372036854775808, -9223372036854775809]",
               "[1.8446744073709552e19, 9.223372036854775808e18, -9.223372036854775808e18]");
    check_same("{\"\\ud83d\": \"\\ude00\\ud83d\\ud83d\\ude00\\uD83D\\n\"}",
               "{\"\\ufffd\": \"\\ufffd\\ufffd\\ud83d\\ude00\\ufffd\\n\"}");
}

TEST(leaves_the_rest_alone) {
    const char *text =
        "[9223372036854775807, -9223372036854775808, 0.12345678901234567890123, 100000000000000000000e-5,"
        "\"\\\\ud83d \\\" 18446744073709551615\"]";
    check_same(text, text);
}

TEST(refuses_bad_syntax_with_its_place) {
    json_t *value;
    CHECK_FAILS(cria_json_parse(cria_str_of("{\n  \"a\": }"), &value, &err), CRIA_ERR_INVALID, "line 2, column 8");
    CHECK_FAILS(cria_json_parse((cria_str){0}, &value, &err), CRIA_ERR_INVALID, "end of file");
    CHECK_FAILS(cria_json_parse(cria_str_of("[Infinity]"), &value, &err), CRIA_ERR_INVALID, "Infinity");
    cria_str text = CRIA_STR("[\"\\ud83d\\ude00\\ud83d\\\\\", -99999999999999999999]");
    for (size_t len = 0; len < text.len; len++)
        CHECK_FAILS(cria_json_parse((cria_str){text.data, len}, &value, &err), CRIA_ERR_INVALID, "invalid JSON");
}

static cria_status parse_nested(size_t depth, cria_error *err) {
    cria_buffer text = {0};
    for (size_t i = 0; i < depth; i++) cria_buffer_printf(&text, "[\"[{\",");
    cria_buffer_printf(&text, "0");
    for (size_t i = 0; i < depth; i++) cria_buffer_printf(&text, "]");
    json_t *value;
    cria_status status = cria_json_parse(cria_buffer_view(&text), &value, err);
    json_decref(value);
    cria_buffer_deinit(&text);
    return status;
}

TEST(limits_depth) {
    CHECK_OK(parse_nested(CRIA_JSON_MAX_DEPTH, &err));
    CHECK_FAILS(parse_nested(CRIA_JSON_MAX_DEPTH + 1, &err), CRIA_ERR_LIMIT, "128 levels");
}

/* Respelling must never turn a text that Jansson accepts into another value, nor read past the end. */
TEST(agrees_with_jansson_on_random_texts) {
    static const char *const pieces[] = {"[",   "]",  "\"", "\"", ",", "\\", "\\ud83d", "\\ude00",
                                         "\\u", "d8", "-",  ".",  "e", "1",  "0",       "9223372036854775807"};
    test_random random = {1};
    size_t n_valid = 0;
    for (int round = 0; round < 50000; round++) {
        cria_buffer text = {0};
        for (size_t n = 1 + test_random_below(&random, 6); n > 0; n--)
            cria_buffer_printf(&text, "%s", pieces[test_random_below(&random, CRIA_COUNT(pieces))]);
        json_t *got, *wanted = json_loads(text.data, JSON_DECODE_ANY, NULL);
        cria_json_parse(cria_buffer_view(&text), &got, NULL);
        CHECK(!wanted || json_equal(got, wanted), "%s changed", text.data);
        n_valid += wanted != NULL;
        json_decref(got);
        json_decref(wanted);
        cria_buffer_deinit(&text);
    }
    CHECK(n_valid > 1000, "only %zu texts were valid", n_valid);
}

TEST(parses_when_the_heap_cannot_grow_in_place) {
    cria_json_replace_allocator();
    size_t page = (size_t)getpagesize();
    char *end = sbrk(0);
    void *wall =
        mmap(end + -(uintptr_t)end % page, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    assert_true(wall != MAP_FAILED);
    cria_buffer text = {0};
    for (int i = 0; i < 200000; i++) cria_buffer_printf(&text, "%c\"item\"", i ? ',' : '[');
    cria_buffer_printf(&text, "]");
    json_t *value;
    CHECK_OK(cria_json_parse(cria_buffer_view(&text), &value, &err));
    json_decref(value);
    cria_buffer_deinit(&text);
    munmap(wall, page);
}

static void parse_under_every_limit(cria_str text) {
    json_t *wanted = json_loadb(text.data, text.len, 0, NULL), *got;
    cria_status status = CRIA_ERR_NO_MEMORY;
    for (cria_quota quota = {0}; status == CRIA_ERR_NO_MEMORY; quota.limit_bytes += 8) {
        cria_account account = {&quota, .is_accepted = true};
        cria_account_use(&account);
        status = cria_json_parse(text, &got, NULL);
        bool is_right = status == CRIA_OK ? json_equal(got, wanted) : status == CRIA_ERR_NO_MEMORY || !wanted;
        json_decref(got);
        cria_account_use(NULL);
        CHECK(is_right && account.held_bytes == 0 && (status == CRIA_ERR_NO_MEMORY) == (account.refused_bytes > 0),
              "%.*s, with a limit of %zu", CRIA_STR_ARG(text), (size_t)quota.limit_bytes);
    }
    json_decref(wanted);
}

/* Jansson grows its buffer at some of these tokens' last bytes, and does not survive a refusal there. */
TEST(a_quota_may_run_out_at_any_byte) {
    static const struct {
        const char *before, *after;
    } tokens[] = {{"[\"", "\"]"},  {"{\"", "\": 1}"}, {"[", ".5]"}, {"[0.", ", 2]"},
                  {"[\"", "é\"]"}, {"[\"", "\n\"]"},  {"[", "é"}};
    cria_json_replace_allocator();
    for (size_t i = 0; i < CRIA_COUNT(tokens); i++)
        for (int n_digits = 1; n_digits <= 70; n_digits++) {
            cria_buffer text = {0};
            cria_buffer_printf(&text, "%s1%0*d%s", tokens[i].before, n_digits - 1, 0, tokens[i].after);
            parse_under_every_limit(cria_buffer_view(&text));
            cria_buffer_deinit(&text);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accepts_what_jansson_alone_refuses),
        cmocka_unit_test(leaves_the_rest_alone),
        cmocka_unit_test(refuses_bad_syntax_with_its_place),
        cmocka_unit_test(limits_depth),
        cmocka_unit_test(agrees_with_jansson_on_random_texts),
        cmocka_unit_test(parses_when_the_heap_cannot_grow_in_place),
        cmocka_unit_test(a_quota_may_run_out_at_any_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
