/* program.h: a graph as the CPU runs it. Three passes make one when an executor is created:
 *
 *     lower     turns nodes into instructions, and adds those that no model mentions, such as quantising activations
 *     schedule  gathers instructions into tasks. A task is one parallel loop, so this is fusion
 *     place     gives each instruction's result its memory
 *
 * Fusion changes where a result lies and which thread computes it, never the arithmetic. */
#pragma once

#include "backend/cpu/weights.h"

typedef struct cria_instruction cria_instruction;
typedef struct cria_tile cria_tile;

/* How much of its inputs an operator needs in order to give a part of its result. */
typedef enum {
    CRIA_REACH_ELEMENT, /* The same columns of the same row. */
    CRIA_REACH_ROW,     /* The same row. */
    CRIA_REACH_PRODUCT, /* The same row, but threads should split the columns. */
    CRIA_REACH_EXPERTS, /* A product that takes rows in the order of their experts. */
    CRIA_REACH_STEP,    /* Anything. The operator runs its own loops. */
} cria_reach;

/* Memory that an instruction needs while it runs. */
typedef struct {
    size_t scratch_bytes; /* For each thread. */
    size_t shared_bytes;
} cria_cpu_needs;

typedef struct {
    cria_reach reach;
    void (*run_tile)(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile);
    void (*run_step)(const cria_executor *executor, const cria_instruction *self); /* Instead, for CRIA_REACH_STEP. */
    cria_cpu_needs (*needs)(const cria_executor *executor, const cria_instruction *self); /* Optional. */
    /* Optional: names the line, and adds the work that the last step did. */
    void (*count_work)(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line);
} cria_operator;

typedef enum {
    CRIA_PLACE_NONE,     /* There is no result, or it lies in the cache. */
    CRIA_PLACE_CONSTANT, /* In weights.vector. */
    CRIA_PLACE_BUFFER,   /* In the executor's block of buffers. */
    /* Only its own task reads it, so each thread keeps the part that it is working on. */
    CRIA_PLACE_TILE,
    CRIA_PLACE_STRIP,
} cria_place;

/* An instruction also stands for its result. */
struct cria_instruction {
    const cria_operator *op; /* NULL for a constant or a borrowed layer, which is in no task. */
    const cria_node *node;   /* For an added instruction, the first node that needs it. */
    cria_node_weights weights;
    cria_instruction *inputs[CRIA_MAX_INPUTS]; /* NULL after the last. */
    cria_rows rows;
    size_t width, row_bytes;
    bool is_output; /* The host reads it. */

    size_t task, last_task; /* The one that computes it and the last that reads it, counted from 1. */

    cria_place place;
    size_t offset; /* Within the block of buffers, or a thread's scratch. */
    size_t shared_offset, shared_bytes;
};

typedef struct {
    cria_reach reach; /* That of its first instruction, but never CRIA_REACH_ELEMENT. */
    cria_instruction **instructions;
    size_t n_instructions;
    size_t n_products; /* They come first. */
    cria_rows rows;    /* These two are the largest among its instructions. */
    size_t width;
    size_t work_per_row; /* Multiplications if it has products, else numbers written. */
    size_t local_bytes;  /* What results take at the start of each thread's scratch. */
} cria_cpu_task;

/* Zeroed means empty. */
typedef struct {
    CRIA_ARRAY(cria_instruction *) instructions; /* Inputs before their readers. */
    CRIA_ARRAY(cria_cpu_task) tasks;
    const cria_instruction *outputs[CRIA_OUTPUT_COUNT], **exports, *samples;
    size_t buffer_bytes, scratch_bytes;
    cria_arena arena;
} cria_program;

cria_status cria_program_lower(cria_program *program, const cria_graph *graph, const cria_device_weights *weights,
                               cria_error *err);
cria_status cria_program_schedule(cria_program *program, bool unfused, cria_error *err);
cria_status cria_program_place(cria_program *program, const cria_executor *executor, cria_error *err);
void cria_program_deinit(cria_program *program);
