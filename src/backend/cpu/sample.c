#include "backend/cpu/sample.h"

#include "backend/cpu/sample_stages.h"
#include "base/elementary.h"
#include "base/span.h"

#include <math.h>

size_t cria_cpu_sample_scratch_bytes(size_t n_vocab) {
    return cria_candidates_scratch_bytes(n_vocab);
}

static void ban_disallowed(cria_candidates *c, const uint64_t *allowed) {
    float *logits = cria_candidates_edit(c);
    for (size_t first = 0; first < c->len; first += 64) {
        uint64_t banned = ~allowed[first / 64];
        if (c->len - first < 64) banned &= (UINT64_C(1) << (c->len - first)) - 1;
        for (; banned; banned &= banned - 1) logits[first + __builtin_ctzll(banned)] = -INFINITY;
    }
}

/* The index with the largest logit + Gumbel noise, which has the softmax's distribution. Seen another way, each
 * candidate waits for a time -ln(u) / weight, and the first to arrive wins. As -ln(u) >= 1 - u, nearly all are known
 * to be late without a logarithm. */
static size_t draw(cria_candidates *c, uint64_t key) {
    float largest = c->kernels->largest(c->logits, c->len);
    c->kernels->exp_below(c->logits, c->len, largest, c->weights);
    double best_score = -INFINITY, deadline = 37; /* The likeliest has weight 1, and u >= 2^-53 > e^-37. */
    size_t best = 0;
    for (size_t i = 0; i < c->len; i++) {
        double u = cria_noise_uniform(key, CRIA_NOISE_DRAW, cria_candidates_token(c, i));
        if (1 - u > deadline * c->weights[i]) continue;
        double score = ((double)c->logits[i] - largest) - cria_ln(-cria_ln(u));
        if (score <= best_score) continue;
        best = i;
        best_score = score;
        deadline = fmin(deadline, 1.001 * cria_exp(-score)); /* The margin covers the weights' rounding. */
    }
    return best;
}

/* Basu et al. 2021, algorithm 1: fits Zipf's law to the likeliest, and keeps as many as give a surprise of mu. */
static void cut_mirostat_1(cria_candidates *c, float mu) {
    enum { N_FITTED = 100 };
    uint32_t sorted[N_FITTED];
    cria_candidates_list_best(c, c->logits, N_FITTED);
    cria_candidates_sort_listed(c, sorted);
    double products = 0, squares = 0;
    for (size_t i = 1; i < c->n_listed; i++) {
        double t = cria_ln((double)(i + 1) / (double)i);
        products += t * ((double)c->logits[sorted[i - 1]] - c->logits[sorted[i]]);
        squares += t * t;
    }
    double exponent = products / squares, epsilon = exponent - 1, n_vocab = (double)c->n_vocab;
    double zipf_factor = epsilon == 0 ? 1 / cria_ln(n_vocab) : epsilon / (1 - cria_pow(n_vocab, -epsilon));
    double k = cria_pow(zipf_factor * cria_pow(2, mu), 1 / exponent);
    cria_candidates_keep_likeliest(c, k >= 1 ? (size_t)fmin(k, n_vocab) : 1); /* NaN, from one candidate, keeps it. */
}

/* Keeps the candidates whose surprise, in bits, is at most mu. */
static void cut_mirostat_2(cria_candidates *c, float mu) {
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    cria_candidates_list_at_least(c, c->logits, softmax.largest + (softmax.log_total - mu * M_LN2));
    if (c->n_listed == 0) cria_candidates_list_best(c, c->logits, 1);
    cria_candidates_keep_listed(c);
}

/* Favours the candidates whose probability is near `aim`. Leaves their former log-probabilities in the keys. */
static void reshape_adaptive_p(cria_candidates *c, float aim) {
    const double width = 0.3, peak = 5, sharpness = 10;
    cria_candidates_drop_banned(c);
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    float *logits = cria_candidates_edit(c);
    for (size_t i = 0; i < c->len; i++) {
        c->keys[i] = (float)cria_log_probability(softmax, logits[i]);
        double distance = fabs(c->weights[i] / softmax.total - aim) / width;
        logits[i] = (float)(peak - sharpness * distance * distance / (1 + distance));
    }
}

static void select_token(cria_candidates *c, const cria_sample_row *row, cria_sample_result *out) {
    cria_selector selector = row->chain.selector;
    if (selector == CRIA_SELECT_MIROSTAT_1) cut_mirostat_1(c, row->target);
    if (selector == CRIA_SELECT_MIROSTAT_2) cut_mirostat_2(c, row->target);
    if (selector == CRIA_SELECT_ADAPTIVE_P) reshape_adaptive_p(c, row->target);
    size_t index = draw(c, row->key);
    out->token = cria_candidates_token(c, index);
    out->has_feedback = selector != CRIA_SELECT_PLAIN;
    if (selector == CRIA_SELECT_ADAPTIVE_P)
        out->feedback = c->keys[index];
    else if (out->has_feedback)
        out->feedback = (float)cria_log_probability(cria_candidates_weigh(c), c->logits[index]);
}

static void report_logprobs(cria_candidates *c, size_t n_top, cria_sample_result *out) {
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    out->logprob = (float)cria_log_probability(softmax, c->logits[cria_candidates_find(c, out->token)]);
    if (n_top == 0) return;
    uint32_t sorted[CRIA_MAX_TOP_LOGPROBS];
    cria_candidates_list_best(c, c->logits, cria_min(n_top, CRIA_MAX_TOP_LOGPROBS));
    cria_candidates_sort_listed(c, sorted);
    out->n_top = (uint32_t)c->n_listed;
    for (size_t i = 0; i < c->n_listed; i++)
        out->top[i] = (cria_logprob){cria_candidates_token(c, sorted[i]),
                                     (float)cria_log_probability(softmax, c->logits[sorted[i]])};
}

static cria_sample_outcome run_chain(cria_candidates *c, const cria_sample_row *row, cria_sample_result *out) {
    if (row->allowed) ban_disallowed(c, row->allowed);
    cria_stage_add_biases(c, row->biases);
    if ((row->allowed || row->biases.len) && c->kernels->largest(c->logits, c->len) == -INFINITY)
        return CRIA_SAMPLE_ALL_BANNED;
    for (uint32_t stage = 0; stage < row->chain.n_stages; stage++) cria_stage_run(c, row, stage);
    select_token(c, row, out);
    return CRIA_SAMPLED;
}

void cria_cpu_sample(cria_cpu_level level, cria_f32_span logits, const cria_sample_row *row, void *scratch,
                     cria_sample_result *out) {
    const cria_candidates raw = cria_candidates_of(CRIA_KERNELS(cria_logit_kernels, level), logits, scratch);
    cria_candidates c = raw;
    memset(out, 0, offsetof(cria_sample_result, top));
    out->token = row->token;
    out->outcome = raw.kernels->all_finite(logits.data, logits.len) ? CRIA_SAMPLED : CRIA_SAMPLE_NOT_FINITE;
    if (out->outcome == CRIA_SAMPLED && row->mode == CRIA_SAMPLE_DRAW) out->outcome = run_chain(&c, row, out);

    if (out->outcome != CRIA_SAMPLED || row->mode == CRIA_SAMPLE_SKIP) return;
    if (row->mode == CRIA_SAMPLE_DRAW && row->logprobs == CRIA_LOGPROBS_NONE) return;
    if (row->logprobs != CRIA_LOGPROBS_POST_SAMPLING) c = raw;
    report_logprobs(&c, row->n_top, out);
}
