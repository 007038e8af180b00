#include "backend/cpu/candidates.h"

#include "base/elementary.h"
#include "base/half.h"
#include "base/span.h"

#include <float.h>
#include <math.h>

enum { N_ARRAYS = 6, BUCKET_BITS = 9, MAX_GROUPS = 2048 };

static size_t array_bytes(size_t n_vocab) {
    return cria_round_up(n_vocab * sizeof(float), 64);
}

size_t cria_candidates_scratch_bytes(size_t n_vocab) {
    return N_ARRAYS * array_bytes(n_vocab);
}

cria_candidates cria_candidates_of(const cria_logit_kernels *kernels, cria_f32_span logits, void *scratch) {
    void *arrays[N_ARRAYS];
    for (size_t i = 0; i < N_ARRAYS; i++) arrays[i] = (char *)scratch + i * array_bytes(logits.len);
    return (cria_candidates){
        .kernels = kernels,
        .n_vocab = logits.len,
        .len = logits.len,
        .logits = logits.data,
        .weights = arrays[0],
        .keys = arrays[1],
        .listed = arrays[2],
        .own_logits = arrays[3],
        .own_tokens = arrays[4],
        .contenders = arrays[5],
    };
}

size_t cria_candidates_find(const cria_candidates *c, cria_token token) {
    if (!c->tokens) return token;
    size_t low = 0, high = c->len;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (c->tokens[middle] < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low < c->len && c->tokens[low] == token ? low : SIZE_MAX;
}

float *cria_candidates_edit(cria_candidates *c) {
    if (c->logits != c->own_logits) c->logits = memcpy(c->own_logits, c->logits, c->len * sizeof(float));
    return c->own_logits;
}

cria_softmax_terms cria_candidates_weigh(cria_candidates *c) {
    float largest = c->kernels->largest(c->logits, c->len);
    c->kernels->exp_below(c->logits, c->len, largest, c->weights);
    uint64_t total_mass = 0;
    for (size_t i = 0; i < c->len; i++) total_mass += cria_mass(c->weights[i]);
    double total = (double)total_mass / CRIA_UNIT_MASS;
    return (cria_softmax_terms){largest, total_mass, total, cria_ln(total)};
}

/* ---- Selection ---- */

/* A whole number that orders candidates by key and then by id. No two are equal. */
static uint64_t rank_of(const float *keys, uint32_t index) {
    uint32_t bits = cria_f32_bits(keys[index] + 0.0F); /* The addition turns -0 into 0. */
    uint32_t ordered = bits ^ (-(bits >> 31) | 0x80000000);
    return (uint64_t)ordered << 32 | ~index;
}

typedef struct {
    const float *keys;
    const float *weights; /* NULL gives each a mass of 1. */
    const uint32_t *indices;
    size_t len;
} ranking;

/* The index at which the mass, added up from the best down, reaches `target`; the worst if it never does. A radix
 * selection: each round spreads the ranks over buckets, and goes on with the one in which the sum crosses. */
static uint32_t find_crossing(ranking r, uint64_t target, uint32_t *contenders) {
    while (r.len > 1) {
        uint64_t best = 0, worst = UINT64_MAX;
        for (size_t i = 0; i < r.len; i++) {
            uint64_t rank = rank_of(r.keys, r.indices[i]);
            best = rank > best ? rank : best;
            worst = rank < worst ? rank : worst;
        }
        int shift = 0;
        while ((best - worst) >> shift >> BUCKET_BITS) shift++;

        uint64_t mass[1 << BUCKET_BITS] = {0};
        for (size_t i = 0; i < r.len; i++) {
            uint32_t index = r.indices[i];
            mass[(best - rank_of(r.keys, index)) >> shift] += r.weights ? cria_mass(r.weights[index]) : 1;
        }
        size_t crossing = 0, last = (best - worst) >> shift;
        while (crossing < last && mass[crossing] < target) target -= mass[crossing++];

        size_t n_contenders = 0;
        for (size_t i = 0; i < r.len; i++) {
            uint32_t index = r.indices[i];
            contenders[n_contenders] = index;
            n_contenders += (best - rank_of(r.keys, index)) >> shift == crossing;
        }
        r.indices = contenders;
        r.len = n_contenders;
    }
    return r.indices[0];
}

static void shorten_list(cria_candidates *c, const float *keys, const float *weights, uint64_t target) {
    uint32_t crossing = find_crossing((ranking){keys, weights, c->listed, c->n_listed}, target, c->contenders);
    uint64_t cut = rank_of(keys, crossing);
    size_t n_kept = 0;
    for (size_t i = 0, n_listed = c->n_listed; i < n_listed; i++) {
        uint32_t index = c->listed[i];
        c->listed[n_kept] = index;
        n_kept += rank_of(keys, index) >= cut;
    }
    c->n_listed = n_kept;
}

void cria_candidates_list_at_least(cria_candidates *c, const float *keys, double threshold) {
    float bound = threshold > -FLT_MAX ? (float)fmin(threshold, FLT_MAX) : -FLT_MAX;
    if (bound < threshold) bound = nextafterf(bound, INFINITY);
    c->n_listed = c->kernels->find_at_least(keys, c->len, bound, c->listed);
}

/* A number that at least k keys reach, and usually few more: the k-th largest among the maxima of 4k groups. */
static float bound_on_best(cria_candidates *c, const float *keys, size_t k) {
    size_t n_groups = cria_round_up(4 * k, 256);
    if (n_groups > MAX_GROUPS || 4 * n_groups > c->len) return -INFINITY;
    float maxima[MAX_GROUPS];
    c->kernels->group_maxima(keys, c->len, n_groups, maxima);
    for (uint32_t i = 0; i < n_groups; i++) c->contenders[i] = i;
    return maxima[find_crossing((ranking){maxima, NULL, c->contenders, n_groups}, k, c->contenders)];
}

void cria_candidates_list_best(cria_candidates *c, const float *keys, size_t k) {
    cria_candidates_list_at_least(c, keys, bound_on_best(c, keys, k));
    if (c->n_listed > k) shorten_list(c, keys, NULL, k);
}

void cria_candidates_list_until_mass(cria_candidates *c, const float *keys, uint64_t target) {
    shorten_list(c, keys, c->weights, target);
}

/* By insertion, since qsort may allocate. */
void cria_candidates_sort_listed(const cria_candidates *c, uint32_t *sorted) {
    for (size_t i = 0; i < c->n_listed; i++) {
        size_t place = i;
        for (; place > 0 && c->logits[sorted[place - 1]] < c->logits[c->listed[i]]; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = c->listed[i];
    }
}

void cria_candidates_keep_listed(cria_candidates *c) {
    if (c->n_listed == c->len) return;
    for (size_t i = 0; i < c->n_listed; i++) {
        c->own_tokens[i] = cria_candidates_token(c, c->listed[i]);
        c->own_logits[i] = c->logits[c->listed[i]];
    }
    c->logits = c->own_logits;
    c->tokens = c->own_tokens;
    c->len = c->n_listed;
}

void cria_candidates_keep_likeliest(cria_candidates *c, size_t k) {
    cria_candidates_list_best(c, c->logits, k);
    cria_candidates_keep_listed(c);
}

void cria_candidates_drop_banned(cria_candidates *c) {
    cria_candidates_list_at_least(c, c->logits, -INFINITY);
    cria_candidates_keep_listed(c);
}

void cria_candidates_keep_only(cria_candidates *c, cria_token token) {
    c->own_logits[0] = 0;
    c->own_tokens[0] = token;
    c->logits = c->own_logits;
    c->tokens = c->own_tokens;
    c->len = 1;
}
