#include "base/thread_pool.h"

#include "base/alloc.h"
#include "base/status.h"
#include "base/system.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

/* The gaps between a step's loops last microseconds, and waking a thread costs tens of them. */
static const double SPIN_MS = 0.3;
enum { PAUSES_PER_YIELD = 64 };

/* Where threads sleep until a condition holds. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_size_t n_sleepers;
} gate;

typedef struct {
    cria_pool *pool;
    pthread_t thread;
} worker;

struct cria_pool {
    alignas(64) atomic_size_t n_unclaimed;
    /* A thread reads the job only after claiming an item of it, and the job cannot end before that item does. */
    cria_task task;
    void *context;
    size_t n_items;
    alignas(64) atomic_size_t n_unfinished;
    alignas(64) atomic_bool stopping;
    gate work, done;
    size_t n_threads;
    worker workers[]; /* The first is the caller's place. */
};

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_until(bool (*holds)(cria_pool *), cria_pool *pool, gate *at) {
    if (holds(pool)) return;
    for (double deadline = cria_now_ms() + SPIN_MS; cria_now_ms() < deadline; sched_yield())
        for (int i = 0; i < PAUSES_PER_YIELD; i++, pause_briefly())
            if (holds(pool)) return;
    pthread_mutex_lock(&at->mutex);
    at->n_sleepers++;
    while (!holds(pool)) pthread_cond_wait(&at->changed, &at->mutex);
    at->n_sleepers--;
    pthread_mutex_unlock(&at->mutex);
}

static void wake(gate *at) {
    if (at->n_sleepers == 0) return;
    pthread_mutex_lock(&at->mutex);
    pthread_cond_broadcast(&at->changed);
    pthread_mutex_unlock(&at->mutex);
}

static bool has_work_or_stops(cria_pool *pool) {
    return pool->n_unclaimed > 0 || pool->stopping;
}

static bool is_finished(cria_pool *pool) {
    return pool->n_unfinished == 0;
}

static void work_off_items(cria_pool *pool, size_t thread) {
    size_t n_finished = 0;
    for (size_t left = pool->n_unclaimed; left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->n_unclaimed, &left, left - 1)) continue;
        pool->task(pool->context, pool->n_items - left, thread);
        n_finished++;
        left = pool->n_unclaimed;
    }
    if (n_finished && atomic_fetch_sub(&pool->n_unfinished, n_finished) == n_finished) wake(&pool->done);
}

static void *run_worker(void *argument) {
    worker *self = argument;
    cria_pool *pool = self->pool;
    while (!pool->stopping) {
        wait_until(has_work_or_stops, pool, &pool->work);
        work_off_items(pool, (size_t)(self - pool->workers));
    }
    return NULL;
}

void cria_pool_run(cria_pool *pool, size_t n_items, cria_task task, void *context) {
    if (n_items <= 1 || pool->n_threads == 1) {
        for (size_t item = 0; item < n_items; item++) task(context, item, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->n_items = n_items;
    pool->n_unfinished = n_items;
    pool->n_unclaimed = n_items;
    wake(&pool->work);
    work_off_items(pool, 0);
    wait_until(is_finished, pool, &pool->done);
}

cria_status cria_pool_create(size_t n_threads, cria_pool **out, cria_error *err) {
    *out = NULL;
    if (n_threads > CRIA_MAX_THREADS)
        return cria_fail(err, CRIA_ERR_LIMIT, "%zu threads were asked for; use at most %d", n_threads,
                         CRIA_MAX_THREADS);
    if (n_threads == 0) n_threads = cria_usable_cores();
    cria_pool *pool = cria_calloc_aligned(1, sizeof *pool + n_threads * sizeof(worker));
    if (!pool) return cria_no_memory(err);
    pool->work = pool->done = (gate){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    for (pool->n_threads = 1; pool->n_threads < n_threads; pool->n_threads++) {
        worker *next = &pool->workers[pool->n_threads];
        next->pool = pool;
        int failure = pthread_create(&next->thread, NULL, run_worker, next);
        if (!failure) continue;
        cria_pool_destroy(pool);
        return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot start %zu threads (%s); ask for fewer", n_threads,
                         strerror(failure));
    }
    *out = pool;
    return CRIA_OK;
}

void cria_pool_destroy(cria_pool *pool) {
    if (!pool) return;
    pool->stopping = true;
    wake(&pool->work);
    for (size_t i = 1; i < pool->n_threads; i++) pthread_join(pool->workers[i].thread, NULL);
    cria_free(pool);
}

size_t cria_pool_size(const cria_pool *pool) {
    return pool->n_threads;
}
