/* run.h: the memory, the limits and the error of one compilation or rendering.
 * The first failure is kept and later work does nothing, so code checks only where it loops. */
#pragma once

#include "base/arena.h"

typedef struct {
    cria_arena arena;
    cria_error error;
    size_t n_steps;
    size_t depth;
    size_t n_changes;             /* To namespaces and lists, which are all that a template can change. */
    struct jinja_value *counting; /* The integers below n_counted, upwards and then downwards, which ranges share. */
    size_t n_counted;
    int line; /* Of the source, for messages. */
} jinja_run;

static inline bool cria_jinja_ok(const jinja_run *run) {
    return run->error.status == CRIA_OK;
}

void cria_jinja_fail(jinja_run *run, const char *format, ...) CRIA_PRINTF(2);
void cria_jinja_fail_as(jinja_run *run, cria_status status, const char *format, ...) CRIA_PRINTF(3);
/* Passes the run's outcome on. */
cria_status cria_jinja_status(const jinja_run *run, cria_error *err);

/* Zeroed memory that lasts as long as the run, or NULL once it has failed. */
void *cria_jinja_alloc(jinja_run *run, size_t count, size_t size);
/* Counts work. False once the run has failed. */
bool cria_jinja_spend(jinja_run *run, size_t n_steps);
/* Counts a step and a level of recursion. If it returns true, the caller leaves again. */
bool cria_jinja_enter(jinja_run *run);

static inline void cria_jinja_leave(jinja_run *run) {
    run->depth--;
}
