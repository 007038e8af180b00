#include "base/span.h"
#include "base/thread_pool.h"
#include "support/testing.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_ITEMS = 300, MOST_THREADS = 130 };

typedef struct {
    size_t n_items;
    atomic_uint n_calls[MOST_ITEMS];
    atomic_bool busy[MOST_THREADS], clashed;
    atomic_size_t n_finished;
    size_t n_before[MOST_ITEMS]; /* How many items finished before each. */
} tally;

static void count_call(void *context, size_t item, size_t thread) {
    tally *t = context;
    if (atomic_exchange(&t->busy[thread], true)) t->clashed = true;
    if (item % 16 == 0) sched_yield();
    t->n_calls[item]++;
    t->busy[thread] = false;
}

TEST(each_item_runs_once_and_no_thread_number_is_shared) {
    static const size_t sizes[] = {1, 2, 3, 64, MOST_THREADS};
    test_random random = {1};
    for (size_t i = 0; i < CRIA_COUNT(sizes); i++) {
        cria_pool *pool;
        CHECK_OK(cria_pool_create(sizes[i], &pool, &err));
        for (size_t round = 0; round < 100; round++) {
            tally t = {.n_items = test_random_below(&random, round % 2 ? MOST_ITEMS : 5)};
            if (round % 25 == 0) usleep(2000); /* The threads fall asleep. */
            cria_pool_run(pool, t.n_items, count_call, &t);
            for (size_t item = 0; item < MOST_ITEMS; item++)
                CHECK(t.n_calls[item] == (item < t.n_items), "%zu threads, item %zu of %zu", sizes[i], item, t.n_items);
            CHECK(!t.clashed, "two calls ran at once under one thread number");
        }
        cria_pool_destroy(pool);
    }
}

/* Item 0 stands for a thread that the system has put aside. The wait has an end, so that a failure does not hang. */
static void finish_first_item_last(void *context, size_t item, __attribute__((unused)) size_t thread) {
    tally *t = context;
    for (size_t i = 0; item == 0 && t->n_finished + 1 < t->n_items && i < 30000; i++) usleep(1000);
    t->n_before[item] = t->n_finished++;
}

TEST(others_take_over_the_share_of_a_thread_that_is_held_up) {
    cria_pool *pool;
    tally t = {.n_items = MOST_ITEMS};
    CHECK_OK(cria_pool_create(2, &pool, &err));
    cria_pool_run(pool, t.n_items, finish_first_item_last, &t);
    CHECK(t.n_before[0] == MOST_ITEMS - 1, "only %zu items finished while the first waited", t.n_before[0]);
    cria_pool_destroy(pool);
}

static void meet_all_others(void *barrier, __attribute__((unused)) size_t item, __attribute__((unused)) size_t thread) {
    pthread_barrier_wait(barrier);
}

TEST(nobody_looks_into_shares_that_are_used_up) {
    cria_pool *pool;
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, MOST_THREADS);
    CHECK_OK(cria_pool_create(MOST_THREADS, &pool, &err));
    cria_pool_run(pool, MOST_THREADS, meet_all_others, &barrier);
    CHECK(cria_pool_count_visits(pool) == 0, "%zu looks found nothing", cria_pool_count_visits(pool));
    cria_pool_destroy(pool);
    pthread_barrier_destroy(&barrier);
}

/* Every thread takes an item. The first is then held up, with item 1 still in its share. */
typedef struct {
    pthread_barrier_t barrier;
    atomic_size_t n_begun;
} hold_up;

static void hold_up_one(void *context, size_t item, __attribute__((unused)) size_t thread) {
    hold_up *h = context;
    h->n_begun++;
    if (item != 1) pthread_barrier_wait(&h->barrier);
    for (size_t i = 0; item == 0 && h->n_begun <= MOST_THREADS && i < 30000; i++) usleep(1000);
}

TEST(threads_go_straight_to_the_share_that_is_left) {
    cria_pool *pool;
    hold_up h = {0};
    pthread_barrier_init(&h.barrier, NULL, MOST_THREADS);
    CHECK_OK(cria_pool_create(MOST_THREADS, &pool, &err));
    cria_pool_run(pool, MOST_THREADS + 1, hold_up_one, &h);
    size_t n_visits = cria_pool_count_visits(pool);
    CHECK(n_visits >= 1 && n_visits < MOST_THREADS, "%zu looks for one item", n_visits);
    cria_pool_destroy(pool);
    pthread_barrier_destroy(&h.barrier);
}

static long count_sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

TEST(a_short_loop_does_not_wake_threads_that_it_has_no_items_for) {
    enum { N_LOOPS = 50 };
    cria_pool *pool;
    CHECK_OK(cria_pool_create(MOST_THREADS, &pool, &err));
    long before = count_sleeps();
    for (size_t i = 0; i < N_LOOPS; i++) {
        usleep(2000);
        cria_pool_run(pool, 2, count_call, &(tally){0});
    }
    long n_sleeps = count_sleeps() - before;
    CHECK(n_sleeps < N_LOOPS * MOST_THREADS / 8, "threads went to sleep %ld times", n_sleeps);
    cria_pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once_and_no_thread_number_is_shared),
        cmocka_unit_test(others_take_over_the_share_of_a_thread_that_is_held_up),
        cmocka_unit_test(nobody_looks_into_shares_that_are_used_up),
        cmocka_unit_test(threads_go_straight_to_the_share_that_is_left),
        cmocka_unit_test(a_short_loop_does_not_wake_threads_that_it_has_no_items_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
