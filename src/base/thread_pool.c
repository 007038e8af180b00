#include "base/thread_pool.h"

#include "base/alloc.h"
#include "base/span.h"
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
enum { STACK_BYTES = 1 << 20 }; /* Tasks do not recurse, and keep anything large in their scratch. */

/* Where threads sleep until a condition holds. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_size_t n_sleepers;
} gate;

/* Items that nobody has claimed. */
typedef struct {
    alignas(8) uint32_t first;
    uint32_t end;
} range;

/* Each thread starts with neighbouring items, since what one item prefetches past its end is then of use to the next.
 * A thread that runs out takes the last items of the others, so none waits for one that is slow or not running. */
typedef struct {
    alignas(64) _Atomic range share;
    cria_pool *pool;
    pthread_t thread;
} worker;

struct cria_pool {
    /* A thread reads the job only after claiming an item of it, and the job cannot end before that item does. */
    cria_task task;
    void *context;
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

static void wait_until(bool (*holds)(worker *), worker *self, gate *at) {
    if (holds(self)) return;
    for (double deadline = cria_now_ms() + SPIN_MS; cria_now_ms() < deadline; sched_yield())
        for (int i = 0; i < PAUSES_PER_YIELD; i++, pause_briefly())
            if (holds(self)) return;
    pthread_mutex_lock(&at->mutex);
    at->n_sleepers++;
    while (!holds(self)) pthread_cond_wait(&at->changed, &at->mutex);
    at->n_sleepers--;
    pthread_mutex_unlock(&at->mutex);
}

static void wake(gate *at) {
    /* As an addition, this comes after the caller's stores: a thread either is counted or sees them. */
    if (atomic_fetch_add(&at->n_sleepers, 0) == 0) return;
    pthread_mutex_lock(&at->mutex);
    pthread_cond_broadcast(&at->changed);
    pthread_mutex_unlock(&at->mutex);
}

static bool has_work_or_stops(worker *self) {
    range share = self->share;
    return share.first < share.end || self->pool->stopping;
}

static bool is_finished(worker *self) {
    return self->pool->n_unfinished == 0;
}

static bool claim(worker *owner, bool from_end, size_t *item) {
    for (range share = owner->share; share.first < share.end;) {
        range rest = {share.first + !from_end, share.end - from_end};
        if (!atomic_compare_exchange_weak(&owner->share, &share, rest)) continue;
        *item = from_end ? rest.end : share.first;
        return true;
    }
    return false;
}

static void work_off_items(worker *self) {
    cria_pool *pool = self->pool;
    size_t thread = (size_t)(self - pool->workers), n_finished = 0, item;
    for (size_t i = 0; i < pool->n_threads; i++)
        for (; claim(&pool->workers[(thread + i) % pool->n_threads], i > 0, &item); n_finished++)
            pool->task(pool->context, item, thread);
    if (n_finished && atomic_fetch_sub(&pool->n_unfinished, n_finished) == n_finished) wake(&pool->done);
}

static void *run_worker(void *argument) {
    worker *self = argument;
    for (;;) {
        wait_until(has_work_or_stops, self, &self->pool->work);
        if (self->pool->stopping) return NULL;
        work_off_items(self);
    }
}

void cria_pool_run(cria_pool *pool, size_t n_items, cria_task task, void *context) {
    if (n_items <= 1 || pool->n_threads == 1) {
        for (size_t item = 0; item < n_items; item++) task(context, item, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->n_unfinished = n_items;
    for (size_t i = 0, n = pool->n_threads; i < n; i++) {
        range share = {cria_ceil_div(i * n_items, n), cria_ceil_div((i + 1) * n_items, n)};
        atomic_store_explicit(&pool->workers[i].share, share, memory_order_release);
    }
    wake(&pool->work);
    work_off_items(pool->workers);
    wait_until(is_finished, pool->workers, &pool->done);
}

cria_status cria_pool_create(size_t n_threads, cria_pool **out, cria_error *err) {
    *out = NULL;
    if (n_threads > CRIA_MAX_THREADS)
        return cria_fail(err, CRIA_ERR_LIMIT, "%zu threads were asked for; use at most %d", n_threads,
                         CRIA_MAX_THREADS);
    if (n_threads == 0) n_threads = cria_default_threads();
    cria_pool *pool = cria_calloc_aligned(1, sizeof *pool + n_threads * sizeof(worker));
    if (!pool) return cria_no_memory(err);
    pool->work = pool->done = (gate){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pool->workers[0].pool = pool;
    for (pool->n_threads = 1; pool->n_threads < n_threads; pool->n_threads++) {
        worker *next = &pool->workers[pool->n_threads];
        next->pool = pool;
        int failure = cria_thread_start(&next->thread, STACK_BYTES, run_worker, next);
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
