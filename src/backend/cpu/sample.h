/* sample.h: the sampling operator on the CPU, for one row. The executor spreads rows over its threads. */
#pragma once

#include "backend/cpu/level.h"
#include "graph/sampling.h"

size_t cria_cpu_sample_scratch_bytes(size_t n_vocab);

/* Leaves the logits as they are. `scratch` is aligned to 64 bytes, and its contents do not matter. */
void cria_cpu_sample(cria_cpu_level level, cria_f32_span logits, const cria_sample_row *row, void *scratch,
                     cria_sample_result *out);
