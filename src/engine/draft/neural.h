/* neural.h: drafts with a small model, by any of the methods of model/drafter.h. It samples with the request's own
 * settings and noise, so where its distribution is close to the target's, so is its draw. */
#pragma once

#include "engine/draft/drafter.h"
#include "load/draft.h"

typedef struct {
    const cria_backend *backend;
    const cria_graph *graph; /* Its exports are the drafter's taps. */
    cria_executor *executor;
    cria_executor_options options;
    uint32_t n_sequences;
} cria_draft_target;

/* The rows that a draft of at most max_len guesses may write, from the last token's position on. */
uint32_t cria_neural_drafter_reach(const cria_draft_model *model, uint32_t max_len);

/* Borrows the model and the target. */
cria_status cria_neural_drafter_create(const cria_draft_model *model, cria_draft_target target, uint32_t max_len,
                                       cria_drafter **out, cria_error *err);
