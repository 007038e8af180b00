#include "backend/cpu/sample_stages.h"

#include "base/elementary.h"

#include <math.h>

/* No setting takes a logit past this, so differences of logits stay finite. */
static const float MAX_LOGIT = 1e30F;

static float saturate(float logit) {
    return logit > MAX_LOGIT ? MAX_LOGIT : logit < -MAX_LOGIT ? -MAX_LOGIT : logit;
}

static void penalise(cria_candidates *c, cria_bias_span biases, float repeat_penalty) {
    for (size_t i = 0; i < biases.len; i++) {
        size_t index = cria_candidates_find(c, biases.data[i].token);
        if (index == SIZE_MAX || c->logits[index] == -INFINITY) continue;
        float logit = c->logits[index], bias = biases.data[i].bias;
        logit = saturate(logit <= 0 ? logit * repeat_penalty : logit / repeat_penalty);
        cria_candidates_edit(c)[index] = bias == -INFINITY ? bias : saturate(logit + bias);
    }
}

void cria_stage_add_biases(cria_candidates *c, cria_bias_span biases) {
    penalise(c, biases, 1);
}

/* The list holds the best by `keys`, so a longer run of the best contains it. */
static void keep_listed_or_more(cria_candidates *c, const float *keys, size_t min_keep) {
    if (c->n_listed < min_keep) cria_candidates_list_best(c, keys, min_keep);
    cria_candidates_keep_listed(c);
}

static void top_n_sigma(cria_candidates *c, float n_sigma) {
    cria_candidates_drop_banned(c);
    double sum = 0, squares = 0;
    for (size_t i = 0; i < c->len; i++) sum += c->logits[i];
    double mean = sum / (double)c->len;
    for (size_t i = 0; i < c->len; i++) squares += (c->logits[i] - mean) * (c->logits[i] - mean);
    double sigma = sqrt(squares / (double)c->len);
    cria_candidates_list_at_least(c, c->logits, c->kernels->largest(c->logits, c->len) - n_sigma * sigma);
    cria_candidates_keep_listed(c);
}

static void top_p(cria_candidates *c, const cria_sample_chain *chain) {
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    /* Candidates lighter than this hold less than 1 - p between them, so they cannot be needed. Most are. */
    double lightest = 0.99 * (1 - (double)chain->top_p) * softmax.total / (double)c->len;
    cria_candidates_list_at_least(c, c->weights, lightest);
    cria_candidates_list_until_mass(c, c->logits, (uint64_t)ceil(chain->top_p * (double)softmax.total_mass));
    keep_listed_or_more(c, c->logits, chain->min_keep);
}

static void min_p(cria_candidates *c, const cria_sample_chain *chain) {
    cria_candidates_list_at_least(c, c->logits, c->kernels->largest(c->logits, c->len) + cria_ln(chain->min_p));
    keep_listed_or_more(c, c->logits, chain->min_keep);
}

/* How far a drawn logit lies below the largest, on average. The entropy is this plus log_total. None is banned. */
static double expected_gap(const cria_candidates *c, cria_softmax_terms softmax) {
    uint64_t sum = 0;
    for (size_t i = 0; i < c->len; i++)
        if (c->weights[i] > 0) sum += cria_mass(c->weights[i] * (softmax.largest - c->logits[i]));
    return (double)sum / (double)softmax.total_mass;
}

/* Meister et al. 2022. Surprise minus entropy is the expected logit minus the candidate's own. */
static void typical(cria_candidates *c, const cria_sample_chain *chain) {
    cria_candidates_drop_banned(c);
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    double expected = softmax.largest - expected_gap(c, softmax);
    for (size_t i = 0; i < c->len; i++) c->keys[i] = saturate((float)-fabs(c->logits[i] - expected));
    cria_candidates_list_at_least(c, c->keys, -INFINITY);
    cria_candidates_list_until_mass(c, c->keys, (uint64_t)(chain->typical_p * (double)softmax.total_mass) + 1);
    keep_listed_or_more(c, c->keys, chain->min_keep);
}

/* Exclude top choices: of the likely candidates, only the least likely stays. */
static void xtc(cria_candidates *c, const cria_sample_row *row, uint32_t stage) {
    const cria_sample_chain *chain = &row->chain;
    if (cria_noise_uniform(row->key, CRIA_NOISE_XTC, stage) > chain->xtc_probability) return;
    cria_candidates_drop_banned(c);
    cria_candidates_list_at_least(c, c->weights, chain->xtc_threshold * cria_candidates_weigh(c).total);
    if (c->n_listed < 2 || c->len - (c->n_listed - 1) < chain->min_keep) return;

    float *logits = cria_candidates_edit(c);
    uint32_t least = c->listed[0];
    for (size_t i = 1; i < c->n_listed; i++)
        if (logits[c->listed[i]] <= logits[least]) least = c->listed[i];
    for (size_t i = 0; i < c->n_listed; i++)
        if (c->listed[i] != least) logits[c->listed[i]] = -INFINITY;
}

/* Hotter where the model is unsure, by the entropy's share of its greatest possible value. */
static float dynamic_temperature(cria_candidates *c, const cria_sample_chain *chain) {
    cria_candidates_drop_banned(c);
    if (c->len < 2) return 1;
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    double share = fmin((softmax.log_total + expected_gap(c, softmax)) / cria_ln((double)c->len), 1);
    double low = fmax((double)chain->temperature - chain->dynatemp_range, 0);
    double high = (double)chain->temperature + chain->dynatemp_range;
    return saturate((float)(low + (high - low) * cria_pow(share, chain->dynatemp_exponent)));
}

static void temperature(cria_candidates *c, const cria_sample_chain *chain) {
    float t = chain->dynatemp_range > 0 ? dynamic_temperature(c, chain) : chain->temperature;
    if (t <= 0 || fabsf(c->kernels->largest(c->logits, c->len) / t) > MAX_LOGIT) {
        cria_candidates_keep_likeliest(c, 1);
        return;
    }
    c->kernels->divide(c->logits, c->len, t, c->own_logits);
    c->logits = c->own_logits;
}

void cria_stage_run(cria_candidates *c, const cria_sample_row *row, uint32_t stage) {
    const cria_sample_chain *chain = &row->chain;
    switch ((cria_sampler_kind)chain->stages[stage]) {
    case CRIA_SAMPLER_PENALTIES: penalise(c, row->penalties, chain->repeat_penalty); break;
    case CRIA_SAMPLER_DRY: cria_stage_add_biases(c, row->dry); break;
    case CRIA_SAMPLER_TOP_N_SIGMA: top_n_sigma(c, chain->top_n_sigma); break;
    case CRIA_SAMPLER_TOP_K: cria_candidates_keep_likeliest(c, chain->top_k); break;
    case CRIA_SAMPLER_TYPICAL: typical(c, chain); break;
    case CRIA_SAMPLER_TOP_P: top_p(c, chain); break;
    case CRIA_SAMPLER_MIN_P: min_p(c, chain); break;
    case CRIA_SAMPLER_XTC: xtc(c, row, stage); break;
    case CRIA_SAMPLER_TEMPERATURE: temperature(c, chain); break;
    case CRIA_SAMPLER_INFILL: cria_stage_infill(c, row); break;
    case CRIA_SAMPLER_ADAPTIVE_P: break;
    }
}
