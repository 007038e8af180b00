/* budget.h: the one answer to what a model and an engine need on each device.
 *
 * It is not an estimate. The back ends go through uploading and planning as they would in earnest, in a rehearsal that
 * reads no weight and reserves nothing (graph/backend.h). What it leaves out grows with requests or is small: the
 * tokenizer, the cache's index, threads' stacks, and the host's copies of a GPU's results. */
#pragma once

#include "load/blueprint.h"

typedef struct {
    uint64_t weight_bytes, draft_weight_bytes;
    uint64_t cache_bytes, step_bytes; /* The drafter's are among these. */
    uint64_t archive_bytes;           /* Only on the host. */
    uint64_t tower_bytes;             /* Its weights too, which wait for the first image. */
} cria_need;

static inline uint64_t cria_need_total(cria_need need) {
    return need.weight_bytes + need.draft_weight_bytes + need.cache_bytes + need.step_bytes + need.archive_bytes +
           need.tower_bytes;
}

typedef struct {
    cria_need on[CRIA_MAX_DEVICES]; /* All zero for a device that runs nothing. */
} cria_budget;

cria_status cria_budget_measure(const cria_blueprint *blueprint, const cria_placement *placement, cria_budget *out,
                                cria_error *err);
