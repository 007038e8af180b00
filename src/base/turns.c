#include "base/turns.h"

#include "base/system.h"

#include <stdatomic.h>
#include <sys/queue.h>

typedef struct claimant {
    TAILQ_ENTRY(claimant) link;
    bool is_in_line;
    double turn_began_ms, step_began_ms, step_ms;
    pthread_cond_t is_first;
} claimant;

static atomic_bool are_shared;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, claimant) line = TAILQ_HEAD_INITIALIZER(line); /* The first has the turn. */
static _Thread_local claimant self = {.is_first = PTHREAD_COND_INITIALIZER};

void cria_threads_share(void) {
    are_shared = true;
}

bool cria_threads_are_shared(void) {
    return are_shared;
}

static void leave_line(void) {
    TAILQ_REMOVE(&line, &self, link);
    self.is_in_line = false;
    if (!TAILQ_EMPTY(&line)) pthread_cond_signal(&TAILQ_FIRST(&line)->is_first);
}

static void wait_in_line(void) {
    TAILQ_INSERT_TAIL(&line, &self, link);
    self.is_in_line = true;
    while (TAILQ_FIRST(&line) != &self) pthread_cond_wait(&self.is_first, &mutex);
    self.turn_began_ms = cria_now_ms();
}

static bool has_had_its_share(double now_ms) {
    for (const claimant *other = TAILQ_NEXT(&self, link); other; other = TAILQ_NEXT(other, link))
        if (now_ms - self.turn_began_ms < other->step_ms) return false;
    return true;
}

bool cria_turn_take(void) {
    if (!are_shared) return false;
    double now_ms = cria_now_ms();
    pthread_mutex_lock(&mutex);
    self.step_ms = self.is_in_line ? now_ms - self.step_began_ms : 0;
    if (self.is_in_line && has_had_its_share(now_ms)) leave_line();
    if (!self.is_in_line) wait_in_line();
    bool others_wait = TAILQ_NEXT(&self, link) != NULL;
    pthread_mutex_unlock(&mutex);
    self.step_began_ms = cria_now_ms();
    return others_wait;
}

void cria_turn_end(void) {
    if (!self.is_in_line) return;
    pthread_mutex_lock(&mutex);
    leave_line();
    pthread_mutex_unlock(&mutex);
}

bool cria_turn_is_mine(void) {
    return self.is_in_line;
}
