/* queue.h: the requests that an engine knows, in groups. A group is what gets a fair share: the requests with one
 * number, or one request without. The oldest groups are taken in, and the scheduler sees only those, so a step costs
 * the same however long the queue is. Threads: the engine's mutex guards what is marked so. The rest is the engine's
 * thread's. */
#pragma once

#include "engine/request.h"

/* So many groups beyond the number of sequences are taken in, to take turns. With more, their paused sequences would
 * only push each other out of the cache. */
enum { CRIA_N_EXTRA_GROUPS = 12 };

struct cria_group {
    uint64_t number;
    TAILQ_ENTRY(cria_group) in_line;  /* Guarded, like the next two. */
    TAILQ_HEAD(, cria_request) queue; /* Its requests that are not yet active, oldest first. */
    bool is_taken;

    cria_request *active; /* Oldest first, and no more than there are sequences. */
    uint32_t n_running;   /* Of their sequences. */
    bool has_begun;       /* One of them has run. */
    uint64_t last_served; /* The step at which it last got a token or a result, or else was taken in. */
    /* It has had none yet, and did not have to wait to be taken in. Others give way to it. */
    bool is_urgent;

    /* In the step that is being scheduled. */
    uint32_t n_scheduled; /* Its sequences with rows. CRIA_UNLIMITED once it is to get no more. */
    uint64_t rank;
};

typedef struct {
    TAILQ_HEAD(, cria_group) line; /* Guarded: the groups that are not yet taken in, oldest first. */
    void *numbered;                /* Guarded: all that have a number, as a tree of tsearch. */
    size_t n_groups;               /* Guarded. */
    uint32_t n_queued;             /* Guarded: the sequences of requests that are not active. */

    cria_group **taken, **order; /* Oldest first, and by rank. */
    uint32_t n_taken, max_taken;
    cria_group *favoured; /* Optional: one that has waited so long that nothing displaces it until it is served. */
    uint64_t last_favour; /* The step at which the last such group was. */
} cria_queue;

/* Lets callers see what the last step did, lets go of what has ended, and takes in more. Sleeps while there is nothing
 * to do. False when the engine is being destroyed. */
bool cria_queue_wait_for_work(cria_engine *engine);
/* Ends the active requests that have been cancelled. */
void cria_queue_finish_cancelled(cria_queue *queue);
