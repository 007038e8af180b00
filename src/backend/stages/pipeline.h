/* pipeline.h: the weights and the executor of the back end that drives others. Private to this folder. */
#pragma once

#include "backend/stages/placement.h"

typedef struct {
    cria_placement placement;
    bool is_drafter, is_rehearsal;
    cria_device_weights *on_device[CRIA_MAX_DEVICES]; /* NULL where a device has nothing to run. */
} cria_placed_weights;

typedef struct cria_stage cria_stage;

struct cria_stage {
    uint32_t device;
    const cria_stage *lender; /* Of a drafter's stage: the target's, whose cache it reads. */
    cria_graph_part part;
    bool needs_all_rows; /* If not, it has nothing to do for a chunk without outputs. */
    const cria_backend *backend;
    cria_executor *executor;
    cria_batch batch; /* Of the chunk that it is working on, with these imports: */
    const float **imports;
};

/* Some of a step's rows on their way through the stages. */
typedef struct {
    cria_batch_slice slice; /* Where they lie in the step. */
    cria_batch batch;
    cria_packed_batch *copy; /* If chunks overlap: what the batch points to, so that it can outlive its step. */
    size_t stage;            /* The next that it goes through. */
} cria_stage_chunk;

/* A value that later stages read, unless it is an import, which each chunk has with it. */
typedef struct {
    size_t n_slots;    /* The most chunks that hold one at a time. 0 if chunks do not overlap. */
    float *slots;      /* Each has room for the largest step. */
    const float *view; /* Without slots: where its stage left it. */
} cria_crossing;

typedef struct {
    const cria_placed_weights *weights;
    const cria_graph *graph;
    cria_executor_options options;
    cria_arena arena;
    uint64_t row_bytes; /* Of the rows that the host keeps between stages and after them. */
    char device[256];

    CRIA_ARRAY(cria_stage) stages; /* The last one has the outputs. */
    cria_crossing *crossings;      /* For each node. */
    bool overlaps;                 /* Stages can work on different chunks at the same time. */
    uint32_t n_devices;            /* In use. */
    uint32_t overhead_rows;        /* The largest among them. */

    cria_stage_chunk *chunks; /* A ring, with room for one at each stage if they overlap. */
    size_t ring_len;
    uint64_t n_entered, n_left;
    uint64_t n_before_step; /* Chunks below this number belong to steps that are thought to have run. */

    /* The results of the last step. Outputs from row n_kept_outputs on are still in the last stage. */
    uint32_t n_rows, n_outputs, n_kept_outputs;
    float **exports, *outputs[CRIA_OUTPUT_COUNT];
    cria_sample_result *samples;
    cria_error error;
    bool is_broken;
} cria_pipeline;

/* Makes the stages, all but their executors, and the crossings. `target` is optional. */
cria_status cria_pipeline_cut(cria_pipeline *pipeline, const cria_pipeline *target, cria_error *err);

/* Room on the host for rows of a value, which a rehearsal only counts. False when memory runs out. */
bool cria_pipeline_allocate_rows(cria_pipeline *pipeline, cria_value x, size_t n_rows, float **out);

/* Sends a step through the stages. Both leave any failure in `error`. */
void cria_pipeline_run(cria_pipeline *pipeline, const cria_batch *step);
/* Finishes the chunks that earlier steps left on their way. */
void cria_pipeline_flush(cria_pipeline *pipeline);

static inline cria_stage *cria_pipeline_last_stage(const cria_pipeline *pipeline) {
    return &pipeline->stages.data[pipeline->stages.len - 1];
}
