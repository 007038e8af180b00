/* sampling_settings.h: reading and checking a cria_sampling. Errors name the field. */
#pragma once

#include "graph/sampling.h"

enum { CRIA_MAX_DRY_BREAKERS = 256, CRIA_MAX_DRY_BREAKER_BYTES = 256 };

cria_status cria_sampling_check(const cria_sampling *sampling, size_t n_vocab, cria_error *err);
/* What a back end needs of settings that have been checked. */
cria_sample_chain cria_sampling_chain(const cria_sampling *s);

/* Each replaces the order of the samplers, or leaves it alone on failure. Names are separated by semicolons or
 * commas, as in "top_k;min_p;temperature"; that order in letters is "kmt". */
cria_status cria_sampling_order_by_names(cria_sampling *sampling, cria_str names, cria_error *err);
cria_status cria_sampling_order_by_letters(cria_sampling *sampling, cria_str letters, cria_error *err);
