/* sample_stages.h: the samplers, as docs/sampling.md defines them. Each is given at least one candidate that is not
 * banned, and leaves at least one. */
#pragma once

#include "backend/cpu/candidates.h"
#include "graph/sampling.h"

/* The exception: a bias of -INFINITY can ban the last candidate. */
void cria_stage_add_biases(cria_candidates *c, cria_bias_span biases);
/* Runs stage number `stage` of the row's chain. */
void cria_stage_run(cria_candidates *c, const cria_sample_row *row, uint32_t stage);
void cria_stage_infill(cria_candidates *c, const cria_sample_row *row);
