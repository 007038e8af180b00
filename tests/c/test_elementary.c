#include "base/elementary.h"
#include "support/testing.h"

#include <math.h>

static void check_close(const char *function, double x, double got, double want, double scale) {
    CHECK(fabs(got - want) <= 1e-15 * scale, "%s(%a) is %a, not %a", function, x, got, want);
}

TEST(exp_and_log_agree_with_the_c_library) {
    test_random random = {1};
    for (int i = 0; i < 100000; i++) {
        double x = test_random_f32(&random) * (i % 2 ? 700 : 2), y = exp(x);
        check_close("exp", x, cria_exp(x), y, y);
        check_close("log", y, cria_ln(y), log(y), fabs(x));
    }
    assert_true(cria_exp(0) == 1 && cria_exp(-INFINITY) == 0 && cria_ln(1) == 0 && cria_ln(0) == -INFINITY);
}

TEST(sine_and_cosine_agree_with_the_c_library) {
    test_random random = {2};
    for (int i = 0; i < 100000; i++) {
        double angle = ldexp(test_random_f32(&random), i % 31), sine, cosine;
        cria_sincos(angle, &sine, &cosine);
        check_close("sin", angle, sine, sin(angle), 1);
        check_close("cos", angle, cosine, cos(angle), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_and_log_agree_with_the_c_library),
        cmocka_unit_test(sine_and_cosine_agree_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
