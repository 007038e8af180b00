#include "text/template/run.h"

#include "text/template/template.h"

#include <stdarg.h>
#include <stdio.h>

static void record(jinja_run *run, cria_status status, const char *format, va_list args) {
    if (!cria_jinja_ok(run)) return;
    char message[sizeof run->error.message];
    vsnprintf(message, sizeof message, format, args);
    if (run->line)
        cria_error_set(&run->error, status, "line %d: %s", run->line, message);
    else
        cria_error_set(&run->error, status, "%s", message);
}

void cria_jinja_fail(jinja_run *run, const char *format, ...) {
    va_list args;
    va_start(args, format);
    record(run, CRIA_ERR_INVALID, format, args);
    va_end(args);
}

void cria_jinja_fail_as(jinja_run *run, cria_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    record(run, status, format, args);
    va_end(args);
}

cria_status cria_jinja_status(const jinja_run *run, cria_error *err) {
    if (err && !cria_jinja_ok(run)) *err = run->error;
    return run->error.status;
}

void *cria_jinja_alloc(jinja_run *run, size_t count, size_t size) {
    enum { FRESH_BYTES_PER_STEP = 16 }; /* The system's time for new pages. */
    if (count > CRIA_TEMPLATE_MAX_MEMORY_BYTES || run->arena.size_bytes + count * size > CRIA_TEMPLATE_MAX_MEMORY_BYTES)
        cria_jinja_fail_as(run, CRIA_ERR_LIMIT, "rendering needs more than the limit of %d MiB",
                           CRIA_TEMPLATE_MAX_MEMORY_BYTES >> 20);
    if (!cria_jinja_spend(run, count * size / FRESH_BYTES_PER_STEP)) return NULL;
    void *memory = cria_arena_alloc(&run->arena, count, size);
    if (!memory) cria_jinja_fail_as(run, CRIA_ERR_NO_MEMORY, "out of memory");
    return memory;
}

bool cria_jinja_spend(jinja_run *run, size_t n_steps) {
    run->n_steps += n_steps;
    if (run->n_steps > CRIA_TEMPLATE_MAX_STEPS)
        cria_jinja_fail_as(run, CRIA_ERR_LIMIT, "rendering takes more than the limit of %d steps",
                           CRIA_TEMPLATE_MAX_STEPS);
    return cria_jinja_ok(run);
}

bool cria_jinja_enter(jinja_run *run) {
    if (run->depth == CRIA_TEMPLATE_MAX_DEPTH)
        cria_jinja_fail_as(run, CRIA_ERR_LIMIT, "rendering goes deeper than the limit of %d levels",
                           CRIA_TEMPLATE_MAX_DEPTH);
    if (!cria_jinja_spend(run, 1)) return false;
    run->depth++;
    return true;
}
