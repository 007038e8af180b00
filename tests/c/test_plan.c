#include "graph/plan.h"
#include "support/testing.h"

/* Task i reads buffer i - 1 and writes buffer i. */
static cria_plan chain(uint32_t len, uint32_t output) {
    cria_plan plan = {0};
    for (uint32_t i = 0; i < len; i++) {
        cria_plan_add_buffer(&plan, 1000, i == output);
        if (i > 0) cria_plan_add_use(&plan, (cria_plan_use){i, i - 1, false});
        cria_plan_add_use(&plan, (cria_plan_use){i, i, true});
    }
    CHECK_OK(cria_plan_place(&plan, &err));
    return plan;
}

TEST(a_chain_needs_room_for_two_buffers) {
    cria_plan plan = chain(10, 9);
    assert_int_equal(plan.size_bytes, 1024 + 1000);
    cria_plan_deinit(&plan);
}

TEST(an_output_may_not_be_reused_after_its_last_reader) {
    cria_plan plan = chain(10, 0);
    plan.buffers.data[9].offset = plan.buffers.data[0].offset;
    CHECK_FAILS(cria_plan_check(&plan, &err), CRIA_ERR_INTERNAL, "overlaps buffers 0 and 9");
    cria_plan_deinit(&plan);
}

TEST(a_read_before_a_write_and_a_buffer_outside_are_rejected) {
    cria_plan plan = chain(3, 2);
    plan.size_bytes--;
    CHECK_FAILS(cria_plan_check(&plan, &err), CRIA_ERR_INTERNAL, "outside");
    plan.uses.data[0].writes = false;
    CHECK_FAILS(cria_plan_check(&plan, &err), CRIA_ERR_INTERNAL, "before it is written");
    cria_plan_deinit(&plan);
}

TEST(every_planted_overlap_is_rejected) {
    enum { N_BUFFERS = 24 };
    for (uint64_t seed = 0; seed < 50; seed++) {
        test_random random = {seed};
        cria_plan plan = {0};
        for (uint32_t i = 0; i < N_BUFFERS; i++) {
            cria_plan_add_buffer(&plan, 1 + test_random_below(&random, 5000), test_random_below(&random, 8) == 0);
            cria_plan_add_use(&plan, (cria_plan_use){i, i, true});
            if (i > 0) cria_plan_add_use(&plan, (cria_plan_use){i, test_random_below(&random, i), false});
        }
        CHECK_OK(cria_plan_place(&plan, &err));
        plan.size_bytes *= 2;
        for (cria_plan_buffer *a = plan.buffers.data; a < plan.buffers.data + N_BUFFERS; a++)
            for (cria_plan_buffer *b = a + 1; b < plan.buffers.data + N_BUFFERS && b->first_task <= a->last_task; b++) {
                size_t offset = b->offset;
                b->offset = a->offset + a->size_bytes - 1;
                CHECK_FAILS(cria_plan_check(&plan, &err), CRIA_ERR_INTERNAL, "overlaps");
                b->offset = offset;
            }
        cria_plan_deinit(&plan);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_room_for_two_buffers),
        cmocka_unit_test(an_output_may_not_be_reused_after_its_last_reader),
        cmocka_unit_test(a_read_before_a_write_and_a_buffer_outside_are_rejected),
        cmocka_unit_test(every_planted_overlap_is_rejected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
