/* candidates.h: the tokens that a row may still draw, and ways to cut them down in linear time, without sorting.
 *
 * Candidates stay in the order of their ids. One whose logit is -INFINITY is banned: it is as good as gone, and the
 * next cut removes it. A cut has two steps: put candidates on the list, then keep what is listed. */
#pragma once

#include "backend/cpu/kernels/logits.h"

typedef struct {
    const cria_logit_kernels *kernels;
    size_t n_vocab, len;
    const float *logits;      /* The model's own, until the first change. */
    const cria_token *tokens; /* NULL until the first cut, while a candidate's index is its token. */
    float *weights;           /* Set by cria_candidates_weigh, until the next change. */
    float *keys;              /* A number for each candidate, for a stage's own use. */
    uint32_t *listed;         /* Indices of candidates, rising. */
    size_t n_listed;

    float *own_logits;
    cria_token *own_tokens;
    uint32_t *contenders;
} cria_candidates;

size_t cria_candidates_scratch_bytes(size_t n_vocab);
/* Every token, with its logit. */
cria_candidates cria_candidates_of(const cria_logit_kernels *kernels, cria_f32_span logits, void *scratch);

static inline cria_token cria_candidates_token(const cria_candidates *c, size_t index) {
    return c->tokens ? c->tokens[index] : (cria_token)index;
}

/* SIZE_MAX if the token has been cut. */
size_t cria_candidates_find(const cria_candidates *c, cria_token token);
/* The logits, for changing. */
float *cria_candidates_edit(cria_candidates *c);

/* ---- Probabilities ---- */

/* Mass is weight in fixed point, so that its sum is the same in any order. 2^23 candidates fit. */
#define CRIA_UNIT_MASS 0x1p40F

static inline uint64_t cria_mass(float weight) {
    return (uint64_t)(int64_t)(weight * CRIA_UNIT_MASS);
}

typedef struct {
    float largest; /* Of the logits. A candidate's weight is exp(logit - largest). */
    uint64_t total_mass;
    double total, log_total; /* Of the weights. */
} cria_softmax_terms;

/* Needs a candidate that is not banned. */
cria_softmax_terms cria_candidates_weigh(cria_candidates *c);

static inline double cria_log_probability(cria_softmax_terms softmax, float logit) {
    return ((double)logit - softmax.largest) - softmax.log_total;
}

/* ---- Cutting. A larger key is better, a tie goes to the lower id, and a key of -INFINITY is never listed. ---- */

void cria_candidates_list_at_least(cria_candidates *c, const float *keys, double threshold);
/* For k >= 1. */
void cria_candidates_list_best(cria_candidates *c, const float *keys, size_t k);
/* Shortens the list to the fewest of its best whose mass reaches `target`, and at least one. */
void cria_candidates_list_until_mass(cria_candidates *c, const float *keys, uint64_t target);
/* Copies the list, likeliest first. For a few hundred at most. */
void cria_candidates_sort_listed(const cria_candidates *c, uint32_t *sorted);

void cria_candidates_keep_listed(cria_candidates *c);
void cria_candidates_keep_likeliest(cria_candidates *c, size_t k);
void cria_candidates_drop_banned(cria_candidates *c);
/* Replaces them all. */
void cria_candidates_keep_only(cria_candidates *c, cria_token token);
