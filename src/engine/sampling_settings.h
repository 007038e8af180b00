/* sampling_settings.h: reading and checking a cria_sampling. Errors name the field. */
#pragma once

#include "graph/sampling.h"

enum { CRIA_MAX_DRY_BREAKERS = 256, CRIA_MAX_DRY_BREAKER_BYTES = 256, CRIA_MAX_BIASES = 1 << 19 };

/* A field of cria_sampling that is one number. A request's JSON sets it under the same name. */
typedef struct {
    const char *name;
    size_t offset;
    /* A float; or a uint32_t, for which a negative number in a file or a request means 0, or else CRIA_UNLIMITED. */
    enum { CRIA_REAL, CRIA_COUNT_OR_OFF, CRIA_COUNT_OR_ALL } kind;
    float usual, low, high; /* The default, and the range outside which it is refused. */
    const char *key;        /* Optional: where a GGUF file recommends a value. */
} cria_sampling_number;

/* Ends with a zeroed row. */
extern const cria_sampling_number cria_sampling_numbers[];

static inline uint32_t cria_sampling_if_negative(const cria_sampling_number *number) {
    return number->kind == CRIA_COUNT_OR_ALL ? CRIA_UNLIMITED : 0;
}

cria_status cria_sampling_check(const cria_sampling *sampling, size_t n_vocab, cria_error *err);
/* What a back end needs of settings that have been checked. */
cria_sample_chain cria_sampling_chain(const cria_sampling *s);

/* Each replaces the order of the samplers, or leaves it alone on failure. Names are separated by semicolons or
 * commas, as in "top_k;min_p;temperature"; that order in letters is "kmt". */
cria_status cria_sampling_order_by_names(cria_sampling *sampling, cria_str names, cria_error *err);
cria_status cria_sampling_order_by_letters(cria_sampling *sampling, cria_str letters, cria_error *err);

const char *cria_sampler_name(cria_sampler_kind kind);
