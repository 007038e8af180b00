/* How requests pass from their callers to the engine's thread, and their progress back. */
#include "engine/engine.h"

#include "base/turns.h"

#include <search.h>

/* ---- With the mutex ---- */

/* Returns how many of the request's sequences have not ended. */
static uint32_t publish_request(cria_request *request) {
    bool has_news = request->published.stats.n_processed != request->stats.n_processed;
    uint32_t n_unended = 0;
    for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices; choice++) {
        cria_choice_progress progress = {choice->len - request->stats.n_prompt, choice->finish};
        has_news |=
            progress.n_generated != choice->published.n_generated || progress.finish != choice->published.finish;
        choice->published = progress;
        n_unended += !cria_sequence_has_ended(choice);
    }
    request->published =
        (cria_request_progress){request->stats, request->choices[0].next_output, .has_ended = n_unended == 0};
    if (has_news || n_unended == 0) pthread_cond_broadcast(&request->has_news);
    return n_unended;
}

static void finish_as_cancelled(cria_request *request) {
    for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices; choice++)
        if (!cria_sequence_has_ended(choice)) choice->finish = CRIA_FINISH_CANCELLED;
}

static int compare_numbers(const void *a, const void *b) {
    uint64_t first = ((const cria_group *)a)->number, second = ((const cria_group *)b)->number;
    return (first > second) - (first < second);
}

/* NULL when memory runs out. */
static cria_group *find_or_add_group(cria_queue *queue, uint64_t number) {
    cria_group *const *known = tfind(&(cria_group){.number = number}, &queue->numbered, compare_numbers);
    if (known) return *known;
    cria_group *group = cria_malloc(1, sizeof *group);
    if (!group) return NULL;
    *group = (cria_group){number, .queue = TAILQ_HEAD_INITIALIZER(group->queue),
                          .is_urgent = queue->n_groups < queue->max_taken};
    if (number && !tsearch(group, &queue->numbered, compare_numbers)) {
        cria_free(group);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&queue->line, group, in_line);
    queue->n_groups++;
    return group;
}

static void remove_group(cria_queue *queue, cria_group *group) {
    if (!group->is_taken) TAILQ_REMOVE(&queue->line, group, in_line);
    if (group->number) tdelete(group, &queue->numbered, compare_numbers);
    queue->n_groups--;
    cria_free(group);
}

static bool enqueue(cria_engine *engine, cria_request *request) {
    if (!request->is_shared)
        request->root = cria_roots_make_private(&engine->roots);
    else if (!cria_roots_find(&engine->roots, request->root_name, &request->root))
        return false;
    request->group = find_or_add_group(&engine->queue, request->options.group);
    if (!request->group) return false;
    TAILQ_INSERT_TAIL(&request->group->queue, request, in_queue);
    request->is_queued = true;
    engine->queue.n_queued += request->options.n_choices;
    engine->published.n_waiting += request->options.n_choices;
    cria_engine_wake(engine);
    return true;
}

static void dequeue(cria_queue *queue, cria_request *request) {
    TAILQ_REMOVE(&request->group->queue, request, in_queue);
    request->is_queued = false;
    queue->n_queued -= request->options.n_choices;
}

/* ---- On callers' threads ---- */

cria_status cria_request_submit_with_spans(cria_engine *engine, const cria_request_options *options,
                                           cria_position_spans spans, cria_request **out, cria_error *err) {
    CRIA_TRY(cria_request_create(engine, options, spans, out, err));
    pthread_mutex_lock(&engine->mutex);
    bool is_queued = enqueue(engine, *out);
    pthread_mutex_unlock(&engine->mutex);
    if (is_queued) return CRIA_OK;
    cria_request_free(*out);
    *out = NULL;
    return cria_no_memory(err);
}

cria_status cria_request_submit(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                cria_error *err) {
    return cria_request_submit_with_spans(engine, options, (cria_position_spans){0}, out, err);
}

/* No step looks at a request that is still queued, so that ends here. */
void cria_request_cancel(cria_request *request) {
    cria_engine *engine = request->engine;
    pthread_mutex_lock(&engine->mutex); /* First, or the request could end and be destroyed by its owner meanwhile. */
    request->is_cancelled = true;
    if (!request->published.has_ended) cria_engine_wake(engine); /* It may be waiting for the disk. */
    if (request->is_queued) {
        cria_group *group = request->group;
        dequeue(&engine->queue, request);
        if (!group->is_taken && TAILQ_EMPTY(&group->queue)) remove_group(&engine->queue, group);
        engine->published.n_waiting -= request->options.n_choices;
        finish_as_cancelled(request);
        publish_request(request);
    }
    pthread_mutex_unlock(&engine->mutex);
}

void cria_request_destroy(cria_request *request) {
    if (!request) return;
    cria_request_cancel(request);
    pthread_mutex_lock(&request->engine->mutex);
    while (!request->published.has_ended) pthread_cond_wait(&request->has_news, &request->engine->mutex);
    pthread_mutex_unlock(&request->engine->mutex);
    cria_request_free(request);
}

/* ---- On the engine's thread, between steps ---- */

void cria_queue_finish_cancelled(cria_queue *queue) {
    for (uint32_t i = 0; i < queue->n_taken; i++)
        for (cria_request *request = queue->taken[i]->active; request; request = request->next)
            if (request->is_cancelled) finish_as_cancelled(request);
}

/* Publishes the group's active requests, and replaces those that have ended, unless other groups are waiting to be
 * taken in. Returns how many of their sequences have not ended. */
static uint32_t update_group(cria_engine *engine, cria_group *group) {
    bool must_leave = group->has_begun && engine->queue.n_groups > engine->queue.max_taken;
    uint32_t n_unended = 0, n_active = 0, max_active = must_leave ? 0 : engine->info.n_sequences;
    for (cria_request **link = &group->active; *link || (!TAILQ_EMPTY(&group->queue) && n_active < max_active);) {
        if (!*link) {
            *link = TAILQ_FIRST(&group->queue);
            dequeue(&engine->queue, *link);
        }
        n_unended += publish_request(*link);
        if ((*link)->published.has_ended) {
            *link = (*link)->next;
        } else {
            link = &(*link)->next;
            n_active++;
        }
    }
    return n_unended;
}

static cria_group *take_in_group(cria_queue *queue, uint64_t step) {
    cria_group *group = TAILQ_FIRST(&queue->line);
    TAILQ_REMOVE(&queue->line, group, in_line);
    group->is_taken = true;
    group->is_urgent &= queue->n_groups <= queue->max_taken;
    group->last_served = step;
    return group;
}

static void let_go_of_group(cria_queue *queue, cria_group *group) {
    if (queue->favoured == group) queue->favoured = NULL;
    if (TAILQ_EMPTY(&group->queue)) {
        remove_group(queue, group);
        return;
    }
    group->is_taken = group->has_begun = group->is_urgent = false;
    TAILQ_INSERT_TAIL(&queue->line, group, in_line);
}

static void exchange_with_callers(cria_engine *engine) {
    cria_queue *queue = &engine->queue;
    uint32_t n_unended = 0, n_kept = 0;
    for (uint32_t i = 0; i < queue->n_taken || (!TAILQ_EMPTY(&queue->line) && n_kept < queue->max_taken); i++) {
        cria_group *group = i < queue->n_taken ? queue->taken[i] : take_in_group(queue, engine->stats.n_steps);
        n_unended += update_group(engine, group);
        if (group->active)
            queue->taken[n_kept++] = group;
        else
            let_go_of_group(queue, group);
    }
    queue->n_taken = n_kept;
    engine->published = engine->stats;
    engine->published.n_running = engine->n_running;
    engine->published.n_waiting = queue->n_queued + n_unended - engine->n_running;
    engine->published.n_held_tokens = cria_cache_n_pages_in_use(engine->cache) * CRIA_PAGE_LEN;
}

/* Or it only waits for the disk. */
static bool is_idle(const cria_engine *engine) {
    if (engine->is_woken || engine->is_stopping) return false;
    for (uint32_t i = 0; engine->step.n_parts == 0 && !engine->sight.served && i < engine->n_running; i++)
        if (engine->running[i]->trail.state == CRIA_DISK_READING) return true;
    return engine->queue.n_taken == 0;
}

bool cria_queue_wait_for_work(cria_engine *engine) {
    pthread_mutex_lock(&engine->mutex);
    for (exchange_with_callers(engine); is_idle(engine); exchange_with_callers(engine)) {
        cria_turn_end();
        pthread_cond_wait(&engine->has_work, &engine->mutex);
    }
    engine->is_woken = false;
    bool goes_on = !engine->is_stopping;
    pthread_mutex_unlock(&engine->mutex);
    return goes_on;
}
