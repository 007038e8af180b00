/* sampling.h: what the sampling operator takes and gives for each row of logits. docs/sampling.md defines the stages.
 *
 * A row is plain data. Its pointers lead to flat arrays, which stay as they are until the step ends. Whatever depends
 * on a sequence's history has been worked out by the host, so a result is a function of the logits and the row. */
#pragma once

#include "cria.h"
#include "graph/any_device.h"

typedef enum {
    CRIA_SAMPLE_SKIP,  /* Only check that the logits are finite. A zeroed row does this. */
    CRIA_SAMPLE_DRAW,  /* Run the samplers and draw a token. */
    CRIA_SAMPLE_SCORE, /* Report `token`, which is a prompt's or is forced, with raw logprobs. */
} cria_sample_mode;

typedef enum { CRIA_LOGPROBS_NONE, CRIA_LOGPROBS_RAW, CRIA_LOGPROBS_POST_SAMPLING } cria_logprobs_kind;

/* What happens between the last stage and the draw. */
typedef enum {
    CRIA_SELECT_PLAIN,
    CRIA_SELECT_MIROSTAT_1,
    CRIA_SELECT_MIROSTAT_2,
    CRIA_SELECT_ADAPTIVE_P,
} cria_selector;

/* The part of a row that is the same throughout a request. The values have been checked, and a stage that its value
 * turns off is not listed. */
typedef struct {
    uint8_t stages[CRIA_MAX_SAMPLERS]; /* Each a cria_sampler_kind, but never adaptive-p, which is a selector. */
    uint32_t n_stages;
    cria_selector selector;
    uint32_t top_k, min_keep;
    float top_p, min_p, typical_p, top_n_sigma;
    float temperature, dynatemp_range, dynatemp_exponent;
    float xtc_probability, xtc_threshold;
    float repeat_penalty;
} cria_sample_chain;

/* What the infill stage knows of the vocabulary. */
typedef struct {
    const char *bytes;
    const uint32_t *offsets; /* Token t stands for the bytes from offsets[t] to offsets[t + 1]. */
    const uint8_t *is_end;   /* For each token: whether it ends generation. */
    cria_token end_of_turn;  /* CRIA_NO_TOKEN if there is none. */
} cria_sample_vocab;

/* No list of biases names a token twice. */
typedef struct {
    cria_sample_mode mode;
    cria_token token;
    const uint64_t *allowed; /* Optional: token t may be drawn if bit t % 64 of word t / 64 is set. */
    cria_logprobs_kind logprobs;
    uint32_t n_top;

    uint64_t key; /* From cria_noise_key. */
    cria_sample_chain chain;
    cria_bias_span biases;    /* Added before the first stage. Finite, or -INFINITY. */
    cria_bias_span penalties; /* The penalties stage applies repeat_penalty to these tokens, then adds their bias. */
    cria_bias_span dry;       /* Added by the DRY stage. */
    float target;             /* The selector's: mirostat's mu, or the probability that adaptive-p aims at. */
    cria_sample_vocab vocab;  /* Zeroed unless a stage is infill. */
} cria_sample_row;

typedef enum { CRIA_SAMPLED, CRIA_SAMPLE_NOT_FINITE, CRIA_SAMPLE_ALL_BANNED } cria_sample_outcome;

typedef struct {
    cria_sample_outcome outcome;
    cria_token token;
    /* Set by a draw whose selector is not plain: the token's log-probability after mirostat's cut, or before
     * adaptive-p's reshaping. The next row's target follows from it. */
    bool has_feedback;
    float feedback;
    float logprob;
    uint32_t n_top;
    cria_logprob top[CRIA_MAX_TOP_LOGPROBS]; /* Likeliest first. */
} cria_sample_result;

typedef struct {
    const cria_sample_result *data;
    size_t len;
} cria_sample_result_span;

/* ---- Noise: the same on every device ---- */

/* Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood 2014) that starts at `key`. */
CRIA_ANY_DEVICE static inline uint64_t cria_noise(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* `position` is that of the token to be drawn. */
static inline uint64_t cria_noise_key(uint64_t seed, uint32_t choice, uint32_t position) {
    return cria_noise(cria_noise(seed, choice), position);
}

typedef enum {
    CRIA_NOISE_DRAW, /* Indexed by token. */
    CRIA_NOISE_XTC,  /* Indexed by stage. */
} cria_noise_purpose;

/* Uniform, and strictly between 0 and 1. */
CRIA_ANY_DEVICE static inline double cria_noise_uniform(uint64_t key, cria_noise_purpose purpose, uint32_t index) {
    return ((double)(int64_t)(cria_noise(key, (uint64_t)purpose << 32 | index) >> 12) + 0.5) * 0x1p-52;
}
