#include "base/span.h"
#include "base/status.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "base/turns.h"
#include "support/testing.h"

#include <stdatomic.h>
#include <unistd.h>

enum { N_THREADS = 3, N_ITEMS = 40 };

typedef struct {
    unsigned step_us;
    double busy_ms;
    pthread_t thread;
} rival;

static atomic_int n_at_work;
static atomic_bool clashed, is_over;

static void *take_steps(void *argument) {
    rival *self = argument;
    while (!is_over) {
        cria_turn_take();
        double start_ms = cria_now_ms();
        if (n_at_work++) clashed = true;
        usleep(self->step_us);
        n_at_work--;
        self->busy_ms += cria_now_ms() - start_ms;
    }
    cria_turn_end();
    return NULL;
}

TEST(short_steps_and_long_ones_get_like_shares_and_never_overlap) {
    rival rivals[] = {{.step_us = 1000}, {.step_us = 40000}};
    is_over = false;
    for (size_t i = 0; i < CRIA_COUNT(rivals); i++) pthread_create(&rivals[i].thread, NULL, take_steps, &rivals[i]);
    usleep(600000);
    is_over = true;
    for (size_t i = 0; i < CRIA_COUNT(rivals); i++) pthread_join(rivals[i].thread, NULL);
    double ratio = rivals[0].busy_ms / rivals[1].busy_ms;
    CHECK(!clashed && ratio > 0.33 && ratio < 3, "clashed: %d; the ratio of the shares is %g", clashed, ratio);
}

static void work_slowly(void *context, size_t item, CRIA_UNUSED size_t thread) {
    if (n_at_work) clashed = true;
    usleep(10000);
    ((atomic_uint *)context)[item]++;
}

TEST(a_long_loop_lets_others_in_and_a_short_one_waits_for_its_turn) {
    cria_pool *pool, *same;
    CHECK_OK(cria_pool_create(N_THREADS, &pool, &err));
    CHECK_OK(cria_pool_create(N_THREADS, &same, &err));
    CHECK(pool == same, "there are two pools");
    cria_pool_destroy(same);
    rival other = {.step_us = 1000};
    is_over = false;
    pthread_create(&other.thread, NULL, take_steps, &other);
    atomic_uint n_calls[N_ITEMS] = {0};
    cria_pool_run_long(pool, N_ITEMS, work_slowly, n_calls);
    cria_pool_run(pool, N_ITEMS, work_slowly, n_calls);
    is_over = true;
    pthread_join(other.thread, NULL);
    cria_pool_destroy(pool);
    for (size_t i = 0; i < N_ITEMS; i++) CHECK(n_calls[i] == 2, "item %zu ran %u times", i, n_calls[i]);
    CHECK(!clashed && other.busy_ms > 20, "clashed: %d; the other ran for %g ms", clashed, other.busy_ms);
}

int main(void) {
    cria_threads_share();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_steps_and_long_ones_get_like_shares_and_never_overlap),
        cmocka_unit_test(a_long_loop_lets_others_in_and_a_short_one_waits_for_its_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
