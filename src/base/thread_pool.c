#include "base/thread_pool.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"
#include "base/system.h"
#include "base/topology.h"
#include "base/turns.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

/* The gaps between a step's loops last microseconds, and waking a thread costs tens of them. */
static const double SPIN_MS = 0.3;
enum { PAUSES_PER_YIELD = 64 };
enum { STACK_BYTES = 1 << 20 }; /* Tasks do not recurse, and keep anything large in their scratch. */

enum { WORD_BITS = 64 };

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
    atomic_size_t n_visits;
    /* Each sleeps apart, so that a loop wakes only those that it has items for. */
    atomic_bool is_asleep;
    pthread_mutex_t mutex;
    pthread_cond_t woken;
} worker;

struct cria_pool {
    /* A thread reads the job only after claiming an item of it, and the job cannot end before that item does. */
    cria_task task;
    void *context;
    alignas(64) atomic_size_t n_unfinished;
    /* A bit for each share that has items left, so that a thread which runs out need not look at all the others. */
    alignas(64) _Atomic uint64_t stocked[CRIA_MAX_THREADS / WORD_BITS];
    alignas(64) atomic_size_t n_sleepers;
    alignas(64) atomic_bool stopping;
    size_t n_threads;
    bool is_shared;
    size_t n_sharers;
    cria_pool *next_shared;
    worker workers[]; /* The first is the caller's place. */
};

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_until(bool (*holds)(worker *), worker *self) {
    if (holds(self)) return;
    for (double deadline = cria_now_ms() + SPIN_MS; cria_now_ms() < deadline; sched_yield())
        for (int i = 0; i < PAUSES_PER_YIELD; i++, pause_briefly())
            if (holds(self)) return;
    pthread_mutex_lock(&self->mutex);
    self->is_asleep = true;
    self->pool->n_sleepers++;
    while (!holds(self)) pthread_cond_wait(&self->woken, &self->mutex);
    self->pool->n_sleepers--;
    self->is_asleep = false;
    pthread_mutex_unlock(&self->mutex);
}

static void wake(cria_pool *pool, size_t first, size_t end) {
    /* As an addition, this comes after the caller's stores: a thread either is counted or sees them. */
    if (atomic_fetch_add(&pool->n_sleepers, 0) == 0) return;
    for (worker *each = pool->workers + first; each < pool->workers + end; each++) {
        if (!each->is_asleep) continue;
        pthread_mutex_lock(&each->mutex); /* Once this succeeds, the thread has begun to wait. */
        pthread_mutex_unlock(&each->mutex);
        pthread_cond_signal(&each->woken);
    }
}

static bool has_work_or_stops(worker *self) {
    range share = self->share;
    return share.first < share.end || self->pool->stopping;
}

static bool is_finished(worker *self) {
    return self->pool->n_unfinished == 0;
}

static bool claim(cria_pool *pool, size_t owner, bool from_end, size_t *item) {
    _Atomic range *unclaimed = &pool->workers[owner].share;
    for (range share = *unclaimed; share.first < share.end;) {
        range rest = {share.first + !from_end, share.end - from_end};
        if (!atomic_compare_exchange_weak(unclaimed, &share, rest)) continue;
        if (rest.first == rest.end) pool->stocked[owner / WORD_BITS] &= ~(UINT64_C(1) << owner % WORD_BITS);
        *item = from_end ? rest.end : share.first;
        return true;
    }
    return false;
}

/* Returns how many items it ran. */
static size_t work_off_share(cria_pool *pool, size_t owner, size_t thread) {
    size_t n_finished = 0;
    for (size_t item; claim(pool, owner, owner != thread, &item); n_finished++) pool->task(pool->context, item, thread);
    return n_finished;
}

/* The first thread from `first` on whose share has items left. If there is none before `end`, `end` or more. */
static size_t next_stocked(cria_pool *pool, size_t first, size_t end) {
    for (; first < end; first = cria_round_up(first + 1, WORD_BITS)) {
        uint64_t bits = pool->stocked[first / WORD_BITS] >> first % WORD_BITS;
        if (bits) return first + (size_t)__builtin_ctzll(bits);
    }
    return end;
}

static size_t help_others(cria_pool *pool, size_t first, size_t end, size_t thread) {
    size_t n_finished = 0;
    for (size_t owner = first; (owner = next_stocked(pool, owner, end)) < end; owner++) {
        atomic_fetch_add_explicit(&pool->workers[thread].n_visits, 1, memory_order_relaxed);
        n_finished += work_off_share(pool, owner, thread);
    }
    return n_finished;
}

static void work_off_items(cria_pool *pool, size_t thread) {
    size_t n_finished = work_off_share(pool, thread, thread);
    /* Each begins with the next after itself, so that they do not all fall on the same share. */
    n_finished += help_others(pool, thread + 1, pool->n_threads, thread);
    n_finished += help_others(pool, 0, thread, thread);
    if (n_finished && atomic_fetch_sub(&pool->n_unfinished, n_finished) == n_finished) wake(pool, 0, 1);
}

static void *run_worker(void *argument) {
    worker *self = argument;
    for (;;) {
        wait_until(has_work_or_stops, self);
        if (self->pool->stopping) return NULL;
        work_off_items(self->pool, (size_t)(self - self->pool->workers));
    }
}

/* The bits come first, since a share may be emptied as soon as it is there. */
static void deal(cria_pool *pool, size_t n_items, size_t n_shares) {
    for (size_t i = 0; i < n_shares; i += WORD_BITS) {
        uint64_t bits = UINT64_MAX >> (WORD_BITS - cria_min(WORD_BITS, n_shares - i));
        atomic_store_explicit(&pool->stocked[i / WORD_BITS], bits, memory_order_relaxed);
    }
    for (size_t i = 0; i < n_shares; i++) {
        range share = {cria_ceil_div(i * n_items, n_shares), cria_ceil_div((i + 1) * n_items, n_shares)};
        atomic_store_explicit(&pool->workers[i].share, share, memory_order_release);
    }
}

void cria_pool_run(cria_pool *pool, size_t n_items, cria_task task, void *context) {
    size_t n_shares = cria_min(n_items, pool->n_threads);
    if (n_shares <= 1) {
        for (size_t item = 0; item < n_items; item++) task(context, item, 0);
        return;
    }
    bool borrows_turn = pool->is_shared && !cria_turn_is_mine();
    if (borrows_turn) cria_turn_take();
    pool->task = task;
    pool->context = context;
    pool->n_unfinished = n_items;
    deal(pool, n_items, n_shares);
    wake(pool, 1, n_shares);
    work_off_items(pool, 0);
    wait_until(is_finished, pool->workers);
    if (borrows_turn) cria_turn_end();
}

typedef struct {
    cria_task task;
    void *context;
    size_t n_items;
    atomic_size_t next;
    double deadline_ms;
} long_loop;

static void run_slice(void *context, CRIA_UNUSED size_t item, size_t thread) {
    long_loop *loop = context;
    for (size_t next; (next = loop->next++) < loop->n_items;) {
        loop->task(loop->context, next, thread);
        if (cria_now_ms() > loop->deadline_ms) return;
    }
}

void cria_pool_run_long(cria_pool *pool, size_t n_items, cria_task task, void *context) {
    enum { SLICE_MS = 20 };
    if (!pool->is_shared) {
        cria_pool_run(pool, n_items, task, context);
        return;
    }
    bool had_turn = cria_turn_is_mine();
    for (long_loop loop = {task, context, .n_items = n_items}; loop.next < n_items;) {
        cria_turn_take();
        loop.deadline_ms = cria_now_ms() + SLICE_MS;
        cria_pool_run(pool, pool->n_threads, run_slice, &loop);
    }
    if (!had_turn) cria_turn_end();
}

static void stop_threads(cria_pool *pool) {
    pool->stopping = true;
    wake(pool, 1, pool->n_threads);
    for (size_t i = 1; i < pool->n_threads; i++) pthread_join(pool->workers[i].thread, NULL);
    cria_free(pool);
}

static cria_status start_threads(size_t n_threads, cria_pool **out, cria_error *err) {
    cria_pool *pool = cria_calloc_aligned(1, sizeof *pool + n_threads * sizeof(worker));
    if (!pool) return cria_no_memory(err);
    for (size_t i = 0; i < n_threads; i++)
        pool->workers[i] =
            (worker){.pool = pool, .mutex = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};
    for (pool->n_threads = 1; pool->n_threads < n_threads; pool->n_threads++) {
        worker *next = &pool->workers[pool->n_threads];
        int failure = cria_thread_start(&next->thread, STACK_BYTES, run_worker, next);
        if (!failure) continue;
        stop_threads(pool);
        return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot start %zu threads (%s); ask for fewer", n_threads,
                         strerror(failure));
    }
    *out = pool;
    return CRIA_OK;
}

static pthread_mutex_t sharing_mutex = PTHREAD_MUTEX_INITIALIZER;
static cria_pool *shared_pools;

/* What points to the shared pool of that size, or else ends the list. */
static cria_pool **link_to_shared(size_t n_threads) {
    cria_pool **link = &shared_pools;
    while (*link && (*link)->n_threads != n_threads) link = &(*link)->next_shared;
    return link;
}

cria_status cria_pool_create(size_t n_threads, cria_pool **out, cria_error *err) {
    *out = NULL;
    if (n_threads > CRIA_MAX_THREADS)
        return cria_fail(err, CRIA_ERR_LIMIT, "%zu threads were asked for; use at most %d", n_threads,
                         CRIA_MAX_THREADS);
    if (n_threads == 0) n_threads = cria_default_threads();
    if (!cria_threads_are_shared()) return start_threads(n_threads, out, err);
    pthread_mutex_lock(&sharing_mutex);
    cria_pool **link = link_to_shared(n_threads);
    cria_status status = *link ? CRIA_OK : start_threads(n_threads, link, err);
    *out = *link;
    if (*out && (*out)->n_sharers++ == 0) (*out)->is_shared = true;
    pthread_mutex_unlock(&sharing_mutex);
    return status;
}

void cria_pool_destroy(cria_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&sharing_mutex);
    bool is_last = !pool->is_shared || --pool->n_sharers == 0;
    if (pool->is_shared && is_last) *link_to_shared(pool->n_threads) = pool->next_shared;
    pthread_mutex_unlock(&sharing_mutex);
    if (is_last) stop_threads(pool);
}

size_t cria_pool_size(const cria_pool *pool) {
    return pool->n_threads;
}

size_t cria_pool_count_visits(const cria_pool *pool) {
    size_t n_visits = 0;
    for (size_t i = 0; i < pool->n_threads; i++) n_visits += pool->workers[i].n_visits;
    return n_visits;
}
