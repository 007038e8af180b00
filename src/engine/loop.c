/* The engine's thread, and how requests pass to it and back. It sleeps while there are none. */
#include "engine/engine.h"

#include "base/span.h"
#include "base/system.h"

/* Needs the mutex. Returns how many of the request's sequences have not ended. */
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

/* Needs the mutex. */
static void dequeue(cria_engine *engine, cria_request *request) {
    TAILQ_REMOVE(&engine->queue, request, in_queue);
    request->is_queued = false;
    engine->n_queued -= request->options.n_choices;
}

/* ---- On callers' threads ---- */

cria_status cria_request_submit(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                cria_error *err) {
    CRIA_TRY(cria_request_create(engine, options, out, err));
    pthread_mutex_lock(&engine->mutex);
    TAILQ_INSERT_TAIL(&engine->queue, *out, in_queue);
    (*out)->is_queued = true;
    engine->n_queued += (*out)->options.n_choices;
    engine->published.n_waiting += (*out)->options.n_choices;
    pthread_cond_signal(&engine->has_work);
    pthread_mutex_unlock(&engine->mutex);
    return CRIA_OK;
}

/* No step looks at the queue, so a request that is still there ends here. */
void cria_request_cancel(cria_request *request) {
    cria_engine *engine = request->engine;
    pthread_mutex_lock(&engine->mutex); /* First, or the request could end and be destroyed by its owner meanwhile. */
    request->is_cancelled = true;
    if (request->is_queued) {
        dequeue(engine, request);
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

/* ---- A step ---- */

static void finish_cancelled(cria_engine *engine) {
    for (cria_request *request = engine->active; request; request = request->next)
        if (request->is_cancelled) finish_as_cancelled(request);
}

/* Counts a part's rows and time towards its request. Returns how many of the rows were the prompt's. */
static uint32_t count_part(const cria_step_part *part, double now_ms) {
    cria_request *request = part->sequence->request;
    cria_request_stats *stats = &request->stats;
    double elapsed_ms = now_ms - request->start_ms;
    if (stats->n_processed < stats->n_prompt) {
        /* Not the cache's length, which a recurrent layer takes back to the step's start when a guess is dropped. */
        stats->n_processed = cria_max(stats->n_processed, cria_min(part->rows.kept_end, stats->n_prompt));
        stats->prompt_ms = elapsed_ms;
    } else {
        stats->generation_ms = elapsed_ms - stats->prompt_ms;
    }
    return cria_min(part->rows.end, stats->n_prompt) - cria_min(part->rows.begin, stats->n_prompt);
}

static void count_step(cria_engine *engine, double start_ms) {
    const cria_step *step = &engine->step;
    double now_ms = cria_now_ms();
    uint32_t n_prompt_rows = 0;
    for (uint32_t i = 0; i < step->n_parts; i++) n_prompt_rows += count_part(&step->parts[i], now_ms);
    double prompt_share = (double)n_prompt_rows / step->batch.n_rows;
    engine->stats.n_steps++;
    engine->stats.n_sequence_steps += step->n_parts;
    engine->stats.n_prompt_tokens += n_prompt_rows;
    engine->stats.prompt_ms += (now_ms - start_ms) * prompt_share;
    engine->stats.generation_ms += (now_ms - start_ms) * (1 - prompt_share);
}

static bool is_only_generating(const cria_step *step) {
    uint32_t n_drafted = 0;
    for (uint32_t i = 0; i < step->n_parts; i++) n_drafted += step->parts[i].rows.n_drafted;
    return step->batch.n_outputs == step->batch.n_rows && step->batch.n_rows == step->n_parts + n_drafted;
}

static void run_step(cria_engine *engine) {
    const cria_backend *backend = engine->model->backend;
    cria_step *step = &engine->step;
    double start_ms = cria_now_ms();
    cria_step_schedule(engine);
    if (step->n_parts == 0) return;
    double scheduled_ms = cria_now_ms();
    cria_step_bind(engine);
    backend->submit(engine->executor, &step->batch);
    cria_error error;
    bool has_run = backend->wait(engine->executor, &error) == CRIA_OK;
    engine->stats.last_step_failed = !has_run;
    if (is_only_generating(step))
        cria_pacer_measure(&engine->speculation.pacer, step->batch.n_rows, cria_now_ms() - scheduled_ms);

    for (cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++) {
        if (has_run) {
            cria_step_accept(engine, part);
            cria_speculation_observe(&engine->speculation, part->sequence->cached, &part->rows);
        } else {
            part->sequence->request->error = error;
        }
        cria_cache_commit(engine->cache, part->sequence->cached, has_run ? part->rows.kept_end : part->rows.begin);
    }
    count_step(engine, start_ms);
}

/* ---- Between steps, with the mutex ---- */

/* Lets callers see what the step did, lets go of the requests that have ended, and takes in others. It takes no more
 * than can run at once, so a step costs the same however long the queue is. */
static void exchange_with_callers(cria_engine *engine) {
    uint32_t n_unended = 0, n_active = 0;
    for (cria_request **link = &engine->active; *link || (engine->n_queued && n_active < engine->info.n_sequences);) {
        if (!*link) {
            *link = TAILQ_FIRST(&engine->queue);
            dequeue(engine, *link);
        }
        n_unended += publish_request(*link);
        if ((*link)->published.has_ended) {
            *link = (*link)->next;
        } else {
            link = &(*link)->next;
            n_active++;
        }
    }
    engine->published = engine->stats;
    engine->published.n_running = engine->n_running;
    engine->published.n_waiting = engine->n_queued + n_unended - engine->n_running;
    engine->published.n_held_tokens = cria_cache_n_pages_in_use(engine->cache) * CRIA_PAGE_LEN;
}

/* False when the engine is being destroyed. */
static bool wait_for_work(cria_engine *engine) {
    pthread_mutex_lock(&engine->mutex);
    for (exchange_with_callers(engine); !engine->active && !engine->is_stopping; exchange_with_callers(engine))
        pthread_cond_wait(&engine->has_work, &engine->mutex);
    bool goes_on = !engine->is_stopping;
    pthread_mutex_unlock(&engine->mutex);
    return goes_on;
}

void *cria_engine_run(void *engine) {
    while (wait_for_work(engine)) {
        run_step(engine);
        finish_cancelled(engine);
        cria_retire_ended(engine);
    }
    return NULL;
}
