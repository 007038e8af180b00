/* The vector functions against the C library's, in float64. The operators' tests compare the levels. */
#include "backend/cpu/kernels/vec_math.h"
#include "support/testing.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return log1p(exp(x));
}

static const struct {
    const char *name;
    vec (*ours)(vec);
    double (*truth)(double);
    float low, high;
} functions[] = {
    {"exp", vec_exp, exp, -87, 88},
    {"sigmoid", vec_sigmoid, sigmoid, -87, 0x1p127F},
    {"softplus", vec_softplus, softplus, -86, 700},
    {"tanh", vec_tanh, tanh, -0x1p127F, 0x1p127F},
    {"erf", vec_erf, erf, -0x1p127F, 0x1p127F},
};

static float apply(size_t function, float x) {
    float lanes[VEC_LANES];
    vec_store(lanes, functions[function].ours(vec_splat(x)));
    return lanes[0];
}

TEST(errors_are_small) {
    test_random random = {1};
    for (size_t f = 0; f < CRIA_COUNT(functions); f++)
        for (int i = 0; i < 40000; i++) {
            int twos = i % 4 ? (int)test_random_below(&random, 10) - 2 : (int)test_random_below(&random, 200) - 100;
            float x = ldexpf(test_random_f32(&random), twos);
            if (x < functions[f].low || x > functions[f].high) continue;
            double got = apply(f, x), want = functions[f].truth(x);
            CHECK(fabs(got - want) <= 4e-7 * fabs(want), "%s(%a) is %a, not %a", functions[f].name, x, got, want);
        }
}

TEST(special_values_are_exact) {
    const float inputs[] = {0, INFINITY, -INFINITY, NAN};
    for (size_t f = 0; f < CRIA_COUNT(functions); f++)
        for (size_t i = 0; i < CRIA_COUNT(inputs); i++) {
            float got = apply(f, inputs[i]), want = (float)functions[f].truth(inputs[i]);
            CHECK(got == want || (isnan(got) && isnan(want)), "%s(%g) is %a, not %a", functions[f].name, inputs[i], got,
                  want);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(errors_are_small), cmocka_unit_test(special_values_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
