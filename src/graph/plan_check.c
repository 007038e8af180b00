/* The check looks at no lifetime that the planner worked out. It replays the tasks: a write spoils whatever else lies
 * in its bytes, and nothing spoiled may be used again. */
#include "graph/plan.h"

#include "base/status.h"

#include <inttypes.h>

typedef enum { UNWRITTEN, INTACT, SPOILED } contents;

typedef struct {
    const cria_plan *plan;
    struct {
        contents contents;
        uint32_t spoiled_by, latest_task;
    } * buffers;
    uint32_t *intact; /* The buffers that are, in any order. */
    size_t n_intact;
} replay;

static bool overlap(const cria_plan_buffer *a, const cria_plan_buffer *b) {
    return a->size_bytes && b->size_bytes && a->offset < b->offset + b->size_bytes &&
           b->offset < a->offset + a->size_bytes;
}

static cria_status report_overlap(uint32_t a, uint32_t b, cria_error *err) {
    return cria_fail(err, CRIA_ERR_INTERNAL,
                     "the memory plan overlaps buffers %" PRIu32 " and %" PRIu32 " while both are alive", a, b);
}

static cria_status replay_first_write(replay *r, cria_plan_use use, cria_error *err) {
    const cria_plan_buffer *buffers = r->plan->buffers.data, *written = &buffers[use.buffer];
    if (written->offset > r->plan->size_bytes || written->size_bytes > r->plan->size_bytes - written->offset)
        return cria_fail(err, CRIA_ERR_INTERNAL, "the memory plan puts buffer %" PRIu32 " outside its block",
                         use.buffer);
    for (size_t i = r->n_intact; i-- > 0;) {
        uint32_t other = r->intact[i];
        if (!overlap(written, &buffers[other])) continue;
        if (buffers[other].is_output || r->buffers[other].latest_task == use.task)
            return report_overlap(other, use.buffer, err);
        r->buffers[other].contents = SPOILED;
        r->buffers[other].spoiled_by = use.buffer;
        r->intact[i] = r->intact[--r->n_intact];
    }
    r->buffers[use.buffer].contents = INTACT;
    r->intact[r->n_intact++] = use.buffer;
    return CRIA_OK;
}

static cria_status replay_use(replay *r, cria_plan_use use, cria_error *err) {
    r->buffers[use.buffer].latest_task = use.task;
    if (r->buffers[use.buffer].contents == INTACT) return CRIA_OK;
    if (r->buffers[use.buffer].contents == SPOILED)
        return report_overlap(use.buffer, r->buffers[use.buffer].spoiled_by, err);
    if (use.writes) return replay_first_write(r, use, err);
    return cria_fail(err, CRIA_ERR_INTERNAL,
                     "task %" PRIu32 " of the memory plan reads buffer %" PRIu32 " before it is written", use.task,
                     use.buffer);
}

cria_status cria_plan_check(const cria_plan *plan, cria_error *err) {
    replay r = {.plan = plan};
    r.buffers = cria_calloc(plan->buffers.len, sizeof *r.buffers);
    r.intact = cria_calloc(plan->buffers.len, sizeof *r.intact);
    cria_status status = r.buffers && r.intact ? CRIA_OK : cria_no_memory(err);
    for (size_t i = 0; i < plan->uses.len && status == CRIA_OK; i++) status = replay_use(&r, plan->uses.data[i], err);
    cria_free(r.buffers);
    cria_free(r.intact);
    return status;
}
