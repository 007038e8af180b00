/* sampling.h: what the sampling operator takes and gives for each row of logits. */
#pragma once

#include "cria.h"

typedef enum {
    CRIA_SAMPLE_SKIP,  /* Only check that the logits are finite. A zeroed row does this. */
    CRIA_SAMPLE_DRAW,  /* Run the samplers and draw a token. */
    CRIA_SAMPLE_SCORE, /* Report `token`, which is a prompt's or is forced, with raw logprobs. */
} cria_sample_mode;

typedef enum { CRIA_LOGPROBS_NONE, CRIA_LOGPROBS_RAW, CRIA_LOGPROBS_POST_SAMPLING } cria_logprobs_kind;

typedef struct {
    cria_sample_mode mode;
    cria_token token;
    const uint64_t *allowed; /* Optional: token t may be drawn if bit t % 64 of word t / 64 is set. */
    cria_logprobs_kind logprobs;
    uint32_t n_top;
} cria_sample_row;

typedef enum { CRIA_SAMPLED, CRIA_SAMPLE_NOT_FINITE, CRIA_SAMPLE_ALL_BANNED } cria_sample_outcome;

typedef struct {
    cria_sample_outcome outcome;
    cria_token token;
    float logprob;
    uint32_t n_top;
    cria_logprob top[CRIA_MAX_TOP_LOGPROBS]; /* Likeliest first. */
} cria_sample_result;

typedef struct {
    const cria_sample_result *data;
    size_t len;
} cria_sample_result_span;
