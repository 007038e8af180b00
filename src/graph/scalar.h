/* scalar.h: the parts of operators that work on a handful of numbers, which every back end runs as they stand. */
#pragma once

#include "graph/graph.h"
#include "graph/sampling.h"

/* What a temperature takes the logarithm of. */
CRIA_ANY_DEVICE static inline double cria_count_periods(cria_temperature temperature, uint32_t position) {
    size_t count = (size_t)position + temperature.counts_from_one, n_whole = count / temperature.period;
    if (!temperature.is_smooth) return 1 + (double)n_whole;
    return n_whole > 0 ? (double)count / (double)temperature.period : 1;
}

CRIA_ANY_DEVICE static inline float cria_sum_of_best_two(const float *x, size_t len) {
    float best = x[0], second = CRIA_ABSENT_LOGIT;
    for (size_t i = 1; i < len; i++) {
        second = x[i] > best ? best : x[i] > second ? x[i] : second;
        best = x[i] > best ? x[i] : best;
    }
    return best + second;
}

/* cria_sinkhorn, in place. */
CRIA_ANY_DEVICE static inline void cria_balance_matrix(const cria_node *node, float *matrix) {
    size_t side = node->sinkhorn.side;
    for (size_t pass = 1; pass < 2 * node->sinkhorn.n_rounds; pass++) {
        size_t along = pass % 2 ? side : 1, across = pass % 2 ? 1 : side;
        for (float *line = matrix; line < matrix + side * across; line += across) {
            float sum = 0;
            for (size_t i = 0; i < side; i++) sum += line[i * along];
            for (size_t i = 0; i < side; i++) line[i * along] /= sum + node->sinkhorn.epsilon;
        }
    }
}

CRIA_ANY_DEVICE static inline size_t cria_key_head_of(const cria_node *recurrence, size_t head, size_t n_heads) {
    size_t n_key_heads = recurrence->state.n_key_heads;
    return recurrence->op == CRIA_OP_STATE_SPACE ? head / (n_heads / n_key_heads) : head % n_key_heads;
}

CRIA_ANY_DEVICE static inline uint32_t cria_ngram_select(const cria_ngram_hash *hash, const float *recent_tokens) {
    uint64_t mixed = 0;
    for (int i = 0; i < CRIA_MAX_NGRAM_LEN && hash->multipliers[i]; i++)
        mixed ^= (uint64_t)recent_tokens[i] * hash->multipliers[i];
    return hash->first_row + (uint32_t)(mixed % hash->n_rows);
}

/* Brings the tokens before a row, newest first, up to the row itself, and gives cria_recent_tokens' result. They are
 * kept XORed with the boundary, so that a state of zeros means the start. */
CRIA_ANY_DEVICE static inline void cria_recall_tokens(const cria_node *node, cria_token token, float *kept,
                                                      float *out) {
    cria_token boundary = node->state.boundary;
    out[0] = (float)token;
    for (size_t i = 1; i < node->width; i++) out[i] = (float)((cria_token)kept[i - 1] ^ boundary);
    for (size_t i = 0; i + 1 < node->width; i++)
        kept[i] = token == boundary ? 0 : (float)((cria_token)out[i] ^ boundary);
}
