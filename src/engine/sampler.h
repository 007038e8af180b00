/* sampler.h: the host's half of sampling for one sequence. It turns a request's settings and the sequence's history
 * into rows for the sampling operator.
 * Threads: one at a time. Rows allocate nothing. */
#pragma once

#include "base/arena.h"
#include "graph/sampling.h"

typedef struct cria_sampler cria_sampler;

typedef struct {
    uint32_t choice;      /* Keys the noise, with the seed and the position. */
    uint32_t max_history; /* The most tokens that the sequence can have. */
    uint32_t max_rows;    /* The most rows that are filled for one step: 1, plus the longest draft. */
} cria_sampler_shape;

/* Checks settings, and moves what they point to into `arena`, with one bias for each token that has any. An error names
 * the field. */
cria_status cria_sampler_settle(const cria_model *model, cria_sampling *settings, cria_arena *arena, cria_error *err);

/* The settings are settled, and their seed is chosen. What they point to must outlive the sampler. */
cria_status cria_sampler_create(const cria_model *model, const cria_sampling *settings, cria_sampler_shape shape,
                                cria_sampler **out, cria_error *err);
void cria_sampler_destroy(cria_sampler *sampler);

/* Makes the row that draws the token after `history`, which is the whole sequence, prompt included. The row borrows
 * storage number `index`, below max_rows. The caller then sets `allowed`, `logprobs` and `n_top`. */
cria_sample_row cria_sampler_row(cria_sampler *sampler, cria_token_span history, uint32_t index);
/* Takes note of a draw that was kept. */
void cria_sampler_accept(cria_sampler *sampler, const cria_sample_result *result);
/* True if a row depends on the previous row's result, which rules out drafting. */
bool cria_sampler_is_adaptive(const cria_sampler *sampler);
