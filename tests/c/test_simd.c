/* The portable vectors, which define every level's bits, against the C library and scalar code. */
#include "backend/cpu/kernels/simd.h"
#include "support/testing.h"

#include <math.h>

static bool same(float a, float b) {
    return cria_f32_bits(a) == cria_f32_bits(b) || (isnan(a) && isnan(b));
}

static float first_lane(vec a) {
    return a.reg[0][0];
}

static void check_fma(float a, float b, float c) {
    float got = first_lane(vec_fma(vec_splat(a), vec_splat(b), vec_splat(c)));
    CHECK(same(got, fmaf(a, b, c)), "%a * %a + %a gave %a, not %a", a, b, c, got, fmaf(a, b, c));
}

static float any_float(test_random *random) {
    return cria_f32_from_bits((uint32_t)test_random_bits(random));
}

TEST(fma_rounds_once) {
    test_random random = {1};
    for (size_t i = 0; i < 100000; i++) {
        float a = any_float(&random), b = any_float(&random), c = any_float(&random);
        check_fma(a, b, c);
        /* A product a hair short of half of c's last place: a sum in doubles would land on the tie. */
        float small = ldexpf(c, -(int)test_random_below(&random, 150)), gap = nextafterf(small, INFINITY) - small;
        check_fma((1 + 0x1p-23F) * 0x1p-41F, (1 - 0x1p-23F) * (gap * 0x1p40F), small);
    }
}

TEST(rounding_is_to_even) {
    test_random random = {2};
    for (size_t i = 0; i < 100000; i++) {
        float x = i < 100 ? ((float)i - 50) / 4 : any_float(&random), got = first_lane(vec_round(vec_splat(x)));
        CHECK(same(got, nearbyintf(x)), "%a gave %a", x, got);
    }
}

TEST(every_half_loads_as_in_scalar_code) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t halves[VEC_LANES] = {(uint16_t)bits};
        CHECK(same(first_lane(vec_load_f16(halves)), cria_f16_to_f32(halves[0])), "half %#x", bits);
    }
}

TEST(sums_follow_the_stated_tree) {
    test_random random = {3};
    for (size_t round = 0; round < 1000; round++) {
        float lanes[VEC_LANES];
        for (size_t i = 0; i < VEC_LANES; i++) lanes[i] = test_random_f32(&random) / (float)(i + 1);
        float got = vec_sum(vec_load(lanes));
        for (size_t distance = VEC_LANES / 2; distance > 0; distance /= 2)
            for (size_t i = 0; i < distance; i++) lanes[i] += lanes[i + distance];
        CHECK(same(got, lanes[0]), "round %zu: got %a, want %a", round, got, lanes[0]);
    }
}

TEST(a_mask_has_a_bit_for_each_lane) {
    for (size_t n = 0; n <= VEC_LANES; n++) CHECK(vmask_bits(vmask_first(n)) == (1U << n) - 1, "first %zu", n);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fma_rounds_once),
        cmocka_unit_test(rounding_is_to_even),
        cmocka_unit_test(every_half_loads_as_in_scalar_code),
        cmocka_unit_test(sums_follow_the_stated_tree),
        cmocka_unit_test(a_mask_has_a_bit_for_each_lane),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
