/* thread_pool.h: a parallel loop on threads that stay.
 * Threads: one caller at a time. It works too, as thread 0. Idle threads spin briefly, then sleep.
 * If the process shares its threads (turns.h), all who create a pool of one size get the same, and take turns at it. */
#pragma once

#include "cria.h"

enum { CRIA_MAX_THREADS = 1024 };

typedef struct cria_pool cria_pool;

/* `thread` is below the pool's size, and no two calls run with the same one at once: it can index scratch memory. */
typedef void (*cria_task)(void *context, size_t item, size_t thread);

/* n_threads counts the caller; 0 means cria_default_threads. */
cria_status cria_pool_create(size_t n_threads, cria_pool **out, cria_error *err);
void cria_pool_destroy(cria_pool *pool);
size_t cria_pool_size(const cria_pool *pool);

/* Calls `task` once for each of fewer than 2^32 items, and returns when all have finished. A thread mostly gets
 * neighbouring items, in rising order. The call waits for items and not for threads, so one that the system has put
 * aside holds nobody up unless it has an item in hand. Threads beyond the number of items are left alone. */
void cria_pool_run(cria_pool *pool, size_t n_items, cria_task task, void *context);
/* The same for a loop that may take seconds, during which others get their turns. */
void cria_pool_run_long(cria_pool *pool, size_t n_items, cria_task task, void *context);

/* For tests: how often so far a thread has looked into another's share of the items. */
size_t cria_pool_count_visits(const cria_pool *pool);
