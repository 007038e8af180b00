/* pooling.h: from the outputs of a request's rows to its embedding or its scores. */
#pragma once

#include "engine/request.h"
#include "load/loaded.h"

/* Runs the model's graph for pooled vectors (model/pooled.h), on the engine's own thread. Zeroed means none. */
typedef struct {
    const cria_graph *graph;
    cria_executor *executor;
    cria_batch batch;
} cria_pooled_head;

/* Deinit after a failure too. */
cria_status cria_pooled_head_init(cria_pooled_head *head, const cria_model *model, cria_arena *arena, cria_error *err);
void cria_pooled_head_deinit(cria_pooled_head *head);

static inline cria_output_kind cria_pooled_output(cria_pooling pooling) {
    return pooling == CRIA_POOLING_RANK ? CRIA_OUTPUT_SCORES : CRIA_OUTPUT_HIDDEN;
}

bool cria_all_finite(cria_f32_span values);

/* For a request that embeds. False when memory runs out. */
bool cria_pooling_allocate(cria_request *request);
/* Takes the output of each position in turn. After the last one, the request's embedding is complete. */
cria_status cria_pooling_add(cria_engine *engine, cria_request *request, uint32_t position, cria_f32_span values,
                             cria_error *err);
