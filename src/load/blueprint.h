/* blueprint.h: an engine before it has any memory: its graphs, its drafter, and the sizes of all that it will hold.
 * It needs none of the model's weights, so it can be drawn up and measured (budget.h) before they are loaded.
 * Ownership: zeroed means empty; deinit after a failure too. The model must outlive it. */
#pragma once

#include "cache/cache.h"
#include "load/draft.h"
#include "load/drafting.h"

typedef struct {
    const cria_model *model;
    cria_engine_options asked; /* Its strings are borrowed, until the blueprint has been fitted. */
    cria_drafting drafting;

    cria_graph *graph;         /* Its exports are the drafter's taps. */
    cria_draft_model drafter;  /* Opened if drafting.uses_model, but not uploaded. */
    uint32_t draft_block_rows; /* Of a drafter that guesses a block at a time; otherwise 0. */
    uint32_t n_archives;       /* For n-gram drafting. None until fitting has found room for them. */

    uint32_t n_ctx;
    uint32_t n_ubatch;      /* The executor may have more rows, for an image that cannot be cut. */
    uint32_t max_head_rows; /* The most rows whose logits are held at a time. */
    cria_cache_shape cache;
    cria_executor_options executor;
} cria_blueprint;

/* With the sizes that it would have if memory were no object. `options` is optional. */
cria_status cria_blueprint_init(cria_blueprint *blueprint, const cria_model *model, const cria_engine_options *options,
                                cria_error *err);
void cria_blueprint_deinit(cria_blueprint *blueprint);

/* Derives the other sizes from these two. The graphs do not depend on them. */
void cria_blueprint_resize(cria_blueprint *blueprint, uint32_t n_ctx, uint32_t max_head_rows);
/* Builds the graphs again for another drafter, or none. After a failure, only this and deinit may be called. */
cria_status cria_blueprint_set_drafting(cria_blueprint *blueprint, cria_drafting drafting, cria_error *err);
/* Exports what a tuned drafter would tap, and gives its width. For a blueprint that has no drafter. */
cria_status cria_blueprint_export_tuning_taps(cria_blueprint *blueprint, size_t *d_features, cria_error *err);
/* The options of the drafter's executors, beside the target's. */
cria_executor_options cria_blueprint_draft_executor(const cria_blueprint *blueprint, cria_executor *target);

/* For the model's graph that follows pooling. Without pooling every token's vector passes it, so many at a time. */
enum { CRIA_POOLED_ROWS = 32 };
static inline cria_executor_options cria_pooled_executor_options(void) {
    uint32_t n = CRIA_POOLED_ROWS;
    return (cria_executor_options){.max_rows = n, .max_outputs = n, .max_runs = 1, .max_positions = n, .n_threads = 1};
}

/* What is only embedded or ranked stays off the disk. */
static inline bool cria_blueprint_uses_disk(const cria_blueprint *blueprint) {
    return blueprint->asked.cache_dir && blueprint->model->info.generates;
}
