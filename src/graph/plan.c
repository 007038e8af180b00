#include "graph/plan.h"

#include "base/span.h"
#include "base/status.h"

#include <stdlib.h>

enum { ALIGNMENT = 64 };

void cria_plan_deinit(cria_plan *plan) {
    cria_free(plan->buffers.data);
    cria_free(plan->uses.data);
    *plan = (cria_plan){0};
}

uint32_t cria_plan_add_buffer(cria_plan *plan, size_t size_bytes, bool is_output) {
    cria_plan_buffer buffer = {.size_bytes = size_bytes, .is_output = is_output};
    if (!plan->failed && !cria_array_push(&plan->buffers, buffer)) plan->failed = true;
    return plan->failed ? 0 : (uint32_t)plan->buffers.len - 1;
}

void cria_plan_add_use(cria_plan *plan, cria_plan_use use) {
    if (!plan->failed && !cria_array_push(&plan->uses, use)) plan->failed = true;
}

static void find_lifetimes(cria_plan *plan) {
    for (size_t i = 0; i < plan->buffers.len; i++) {
        plan->buffers.data[i].first_task = SIZE_MAX;
        plan->buffers.data[i].last_task = plan->buffers.data[i].is_output ? SIZE_MAX : 0;
    }
    for (size_t i = 0; i < plan->uses.len; i++) {
        cria_plan_use use = plan->uses.data[i];
        cria_plan_buffer *buffer = &plan->buffers.data[use.buffer];
        buffer->first_task = cria_min(buffer->first_task, use.task);
        buffer->last_task = cria_max(buffer->last_task, use.task);
    }
}

static int by_first_task(const void *left, const void *right) {
    const cria_plan_buffer *a = *(cria_plan_buffer *const *)left, *b = *(cria_plan_buffer *const *)right;
    if (a->first_task != b->first_task) return a->first_task < b->first_task ? -1 : 1;
    return (a > b) - (a < b);
}

/* The buffers that are alive, by rising offset. */
typedef struct {
    cria_plan_buffer **data;
    size_t len;
} living;

static void drop_dead(living *alive, size_t task) {
    size_t n_kept = 0;
    for (size_t i = 0; i < alive->len; i++)
        if (alive->data[i]->last_task >= task) alive->data[n_kept++] = alive->data[i];
    alive->len = n_kept;
}

/* Takes the lowest gap that is large enough. Every layer then reuses the same few addresses, which stay in cache. */
static void place_in_first_gap(living *alive, cria_plan_buffer *buffer) {
    size_t i = 0;
    for (buffer->offset = 0; i < alive->len && buffer->offset + buffer->size_bytes > alive->data[i]->offset; i++)
        buffer->offset = cria_round_up(alive->data[i]->offset + alive->data[i]->size_bytes, ALIGNMENT);
    memmove(alive->data + i + 1, alive->data + i, (alive->len - i) * sizeof *alive->data);
    alive->data[i] = buffer;
    alive->len++;
}

cria_status cria_plan_place(cria_plan *plan, cria_error *err) {
    size_t n_buffers = plan->buffers.len;
    cria_plan_buffer **order = plan->failed ? NULL : cria_malloc(2 * n_buffers, sizeof *order);
    if (!order) return cria_no_memory(err);
    find_lifetimes(plan);
    for (size_t i = 0; i < n_buffers; i++) order[i] = &plan->buffers.data[i];
    qsort(order, n_buffers, sizeof *order, by_first_task);

    living alive = {order + n_buffers, 0};
    plan->size_bytes = 0;
    for (size_t i = 0; i < n_buffers && order[i]->first_task != SIZE_MAX; i++) {
        drop_dead(&alive, order[i]->first_task);
        place_in_first_gap(&alive, order[i]);
        plan->size_bytes = cria_max(plan->size_bytes, order[i]->offset + order[i]->size_bytes);
    }
    cria_free(order);
    return cria_plan_check(plan, err);
}
