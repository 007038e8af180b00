/* plan.h: gives a back end's buffers their places in one block of memory. Buffers share bytes only if they are never
 * alive at once. Sizes are those of the largest batch, so one plan serves every step. */
#pragma once

#include "base/array.h"

typedef struct {
    size_t size_bytes;
    bool is_output; /* The host reads it, so it lives to the end. */
    /* Set by cria_plan_place. It is alive from the first task that uses it to the last, both included. */
    size_t offset, first_task, last_task;
} cria_plan_buffer;

typedef struct {
    uint32_t task, buffer;
    bool writes;
} cria_plan_use;

/* Zeroed means empty. After memory runs out, adding does nothing and cria_plan_place reports it. */
typedef struct {
    CRIA_ARRAY(cria_plan_buffer) buffers;
    CRIA_ARRAY(cria_plan_use) uses;
    size_t size_bytes; /* Of the block. Offsets are multiples of 64. */
    bool failed;
} cria_plan;

void cria_plan_deinit(cria_plan *plan);
/* Returns the buffer's index. */
uint32_t cria_plan_add_buffer(cria_plan *plan, size_t size_bytes, bool is_output);
/* Tasks are whatever the back end runs one after another, numbered from 0. Add uses in the order of their tasks. */
void cria_plan_add_use(cria_plan *plan, cria_plan_use use);

/* Chooses the offsets, then checks them. */
cria_status cria_plan_place(cria_plan *plan, cria_error *err);
/* Replays the uses, sharing nothing with the planner, and fails if a buffer is read before it is written, if two that
 * are alive overlap, or if one lies outside the block. */
cria_status cria_plan_check(const cria_plan *plan, cria_error *err);
