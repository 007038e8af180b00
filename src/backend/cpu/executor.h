/* executor.h: what an operator sees while it runs. */
#pragma once

#include "backend/cpu/pages.h"
#include "backend/cpu/program.h"
#include "base/span.h"
#include "base/system.h"
#include "base/thread_pool.h"

struct cria_executor {
    const cria_graph *graph;
    const cria_device_weights *weights;
    cria_executor_options options;
    cria_cpu_level level;
    char device[32];
    cria_pool *pool; /* The companion's, if there is one. */
    cria_program program;
    cria_region buffers, scratch; /* With shares_buffers, views of the companion's, which each step takes anew. */
    size_t added_bytes;           /* What this executor made them grow by. */

    cria_layer_layout *layers;
    size_t page_bytes[CRIA_POOL_COUNT];
    cria_region pages[CRIA_POOL_COUNT], states;

    cria_batch batch;      /* The step in progress, or the last. */
    cria_profile *profile; /* Optional. */
};

/* A task with products is cut into tiles of rows and columns. Other instructions then go over a tile in strips of a
 * few rows, so that what one hands to the next stays in the first-level cache. A task without products has only
 * strips, of whole rows. */
enum { CRIA_TILE_FLOATS = 64 * 1024, CRIA_STRIP_FLOATS = 2048 };

/* A tile or a strip. */
struct cria_tile {
    const cria_cpu_task *task;
    size_t first_row, n_rows;
    size_t first_column, n_columns; /* n_columns stops at the width of the instruction that runs. */
    size_t stride;                  /* n_columns before that, or 0 in a task without products. */
    size_t rows_above;              /* Of a strip: the rows of its tile that come before it. */
    uint8_t *scratch;               /* The thread's. */
    /* In a task of experts, a row is one choice of one of the step's rows, and these have an entry for each. */
    const uint32_t *choices, *chosen_by;
    size_t expert;
};

/* A tile's part of a result. */
typedef struct {
    uint8_t *data;
    size_t stride_bytes;
    const uint32_t *rows; /* NULL if they are consecutive. */
} cria_view;

static inline void *cria_view_row(cria_view view, size_t i) {
    return view.data + (view.rows ? view.rows[i] : i) * view.stride_bytes;
}

cria_view cria_tile_view(const cria_executor *executor, const cria_tile *tile, const cria_instruction *result);

/* The part of the thread's scratch that an operator may use. */
static inline void *cria_tile_scratch(const cria_tile *tile) {
    return tile->scratch + tile->task->local_bytes;
}

static inline void *cria_thread_scratch(const cria_executor *executor, size_t thread) {
    return executor->scratch.data + thread * executor->program.scratch_bytes;
}

/* A row of a result that lies in a buffer, as every result that crosses from one task to another does. */
static inline void *cria_buffer_row(const cria_executor *executor, const cria_instruction *result, size_t row) {
    return executor->buffers.data + result->offset + row * result->row_bytes;
}

static inline size_t cria_strip_rows(size_t width) {
    return cria_max(1, CRIA_STRIP_FLOATS / cria_max(1, width));
}

/* Runs one task of the step in progress. */
void cria_cpu_task_run(const cria_executor *executor, const cria_cpu_task *task);
/* Adds a task that has just run to the executor's profile. */
void cria_cpu_task_profile(const cria_executor *executor, const cria_cpu_task *task, double ms);
