/* The engine's thread: the phases of a step, and what is counted of it. */
#include "engine/engine.h"

#include "backend/devices.h"
#include "base/span.h"
#include "base/system.h"
#include "base/turns.h"
#include "engine/places.h"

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

/* The group has got a token, or a prompt's result. */
static void count_service(cria_engine *engine, cria_group *group) {
    group->last_served = engine->stats.n_steps;
    group->is_urgent = false;
    if (group != engine->queue.favoured) return;
    engine->queue.favoured = NULL;
    engine->queue.last_favour = engine->stats.n_steps;
}

static void time_chunks(cria_engine *engine, double step_ms) {
    cria_step_load load = {0};
    double position_sum = 0;
    for (const cria_step_part *part = engine->step.parts; part < engine->step.parts + engine->step.n_parts; part++) {
        load.n_replies += !part->is_prompt;
        if (!part->is_prompt) continue;
        load.n_prompt_rows += part->rows.end - part->rows.begin;
        position_sum += (double)(part->rows.end - part->rows.begin) * part->rows.begin;
    }
    load.position = position_sum / (double)cria_max(load.n_prompt_rows, 1);
    cria_chunk_timer_measure(&engine->chunk_timer, load, step_ms);
}

static void count_step(cria_engine *engine, double start_ms) {
    const cria_step *step = &engine->step;
    double now_ms = cria_now_ms();
    uint32_t n_prompt_rows = 0;
    engine->stats.n_steps++;
    for (const cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++) {
        n_prompt_rows += count_part(part, now_ms);
        if (part->is_last) count_service(engine, part->sequence->request->group);
    }
    double prompt_share = (double)n_prompt_rows / step->batch.n_rows;
    engine->stats.n_sequence_steps += step->n_parts;
    engine->stats.n_prompt_tokens += n_prompt_rows;
    engine->stats.prompt_ms += (now_ms - start_ms) * prompt_share;
    engine->stats.generation_ms += (now_ms - start_ms) * (1 - prompt_share);
    time_chunks(engine, now_ms - start_ms);
}

static bool is_only_generating(const cria_step *step) {
    uint32_t n_drafted = 0;
    for (uint32_t i = 0; i < step->n_parts; i++) n_drafted += step->parts[i].rows.n_drafted;
    return step->batch.n_outputs == step->batch.n_rows && step->batch.n_rows == step->n_parts + n_drafted;
}

/* Returns how long it took. */
static double run_step(cria_engine *engine) {
    const cria_backend *backend = engine->model->backend;
    cria_step *step = &engine->step;
    double start_ms = cria_now_ms();
    cria_step_schedule(engine);
    if (step->n_parts == 0) return 0;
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
        cria_disk_commit(&part->sequence->trail, part->sequence->cached);
    }
    count_step(engine, start_ms);
    return cria_now_ms() - start_ms;
}

void *cria_engine_run(void *argument) {
    cria_engine *engine = argument;
    bool has_encoded = false, uses_cores = engine->model->backend != cria_gpu_backend;
    double step_ms = 0;
    while (cria_queue_wait_for_work(engine)) {
        engine->chunk_timer.has_rivals = uses_cores && cria_turn_take();
        if (engine->disk) cria_places_take_in_from_disk(engine);
        has_encoded = !has_encoded && cria_sight_encode(engine, step_ms);
        if (!has_encoded && engine->queue.n_taken > 0) step_ms = run_step(engine);
        cria_queue_finish_cancelled(&engine->queue);
        cria_sight_drop_ended(&engine->sight);
        cria_places_retire_ended(engine);
        if (engine->disk) cria_disk_hand_out(engine->disk, engine->step.batch.n_rows);
    }
    cria_turn_end();
    if (engine->disk) cria_disk_finish(engine->disk);
    return NULL;
}
