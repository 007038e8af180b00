/* engine.h: the engine's state, and the phases of a step: schedule, bind, run, accept, commit.
 * Threads: the engine's own thread does all of those. Callers touch only what the mutex guards, and what never changes.
 */
#pragma once

#include "cache/roots.h"
#include "engine/chunks.h"
#include "engine/draft/speculation.h"
#include "engine/pooling.h"
#include "engine/queue.h"
#include "engine/sight/sight.h"
#include "load/loaded.h"

typedef struct {
    cria_sequence *sequence;
    cria_part_rows rows;
    bool is_prompt; /* Or rows that are being recomputed, and not just a reply's next token. */
    bool is_last;   /* It reaches the sequence's end. */
} cria_step_part;

/* Storage for the largest step, reused by every one. */
typedef struct {
    cria_step_part *parts;
    uint32_t n_parts;
    uint32_t *part_indices; /* By a cache sequence's index. Stale unless that part is the sequence's. */
    cria_draft *drafts;

    cria_batch batch;
    uint64_t *masks; /* mask_len words for each output row. */
    size_t mask_len;
} cria_step;

struct cria_engine {
    /* These never change. */
    const cria_model *model;
    cria_engine_info info;
    cria_blueprint blueprint;
    const cria_graph *graph; /* The blueprint's. */
    uint32_t max_outputs;
    size_t d_kept_features; /* 0 unless the engine is tapped. */
    cria_digest identity;   /* Only with a disk: see load/identity.h. */
    cria_arena arena;
    pthread_t thread;
    bool has_thread;

    /* The engine's thread owns these. */
    cria_executor *executor;
    cria_cache *cache;
    cria_disk *disk; /* Optional. */
    cria_speculation speculation;
    cria_sight sight;
    cria_pooled_head pooled_head; /* Its graph never changes. */
    cria_chunk_timer chunk_timer;
    cria_sequence **running; /* In the order in which they were admitted. */
    uint32_t n_running;
    cria_step step;
    cria_engine_stats stats;

    cria_queue queue; /* In part the thread's, and in part guarded. */

    pthread_mutex_t mutex; /* Guards the rest, and what requests publish. */
    pthread_cond_t has_work;
    cria_roots roots;
    bool is_woken, is_stopping;
    cria_engine_stats published;
};

/* For tests: an engine that overwrites each buffer when its value dies. */
cria_status cria_engine_create_poisoned(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                                        cria_error *err);
/* For tuning: an engine without a drafter, whose requests keep the features that a tuned drafter would read. */
cria_status cria_engine_create_tapped(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                                      cria_error *err);

/* cria_request_submit, for a prompt with spans. They are in order, and do not overlap. */
cria_status cria_request_submit_with_spans(cria_engine *engine, const cria_request_options *options,
                                           cria_position_spans spans, cria_request **out, cria_error *err);

/* The engine's thread. */
void *cria_engine_run(void *argument);

/* Chooses the step's parts, admitting and pausing sequences. */
void cria_step_schedule(cria_engine *engine);
/* Turns the parts into the batch. */
void cria_step_bind(cria_engine *engine);
/* Takes a part's results row by row, and notes how many of its positions to commit. */
void cria_step_accept(cria_engine *engine, cria_step_part *part);

/* With the mutex. The engine's thread goes round once more. */
static inline void cria_engine_wake(cria_engine *engine) {
    engine->is_woken = true;
    pthread_cond_signal(&engine->has_work);
}

/* It has rows in the step that is being scheduled. */
static inline bool cria_sequence_is_in_step(const cria_engine *engine, const cria_sequence *sequence) {
    return sequence->last_step > engine->stats.n_steps;
}

/* LongRoPE turns all of such a text by its other factors, from the first token on. */
static inline bool cria_engine_is_long(const cria_engine *engine, size_t n_tokens) {
    return engine->graph->long_after && n_tokens > engine->graph->long_after;
}
