#include "engine/draft/pacer.h"

#include "base/span.h"

#include <math.h>

static const double FADING = 0.98;
/* Until steps of different sizes have been seen, a row is taken to cost this share of reading the weights. The guess
 * counts as much as two steps whose sizes differ by four rows. */
static const double PRIOR_ROW_SHARE = 0.08, PRIOR_WEIGHT = 8;
/* Chances and times are estimates, so a draft must promise more than this to be run. */
static const double LEAST_GAIN = 1.03;

typedef struct {
    double base_ms, row_ms;
} line;

static line step_time(const cria_pacer *pacer) {
    if (pacer->weight == 0) return (line){1, PRIOR_ROW_SHARE};
    double rows = pacer->rows / pacer->weight, ms = pacer->ms / pacer->weight;
    double prior = ms * PRIOR_ROW_SHARE / (1 + PRIOR_ROW_SHARE * rows);
    double slope = (pacer->rows_ms - pacer->rows * ms + PRIOR_WEIGHT * prior) /
                   (pacer->rows_squared - pacer->rows * rows + PRIOR_WEIGHT);
    slope = fmin(fmax(slope, prior / 10), ms / rows);
    return (line){ms - slope * rows, slope};
}

void cria_pacer_measure(cria_pacer *pacer, uint32_t n_rows, double ms) {
    double rows = n_rows;
    line time = step_time(pacer);
    /* A step during which the system ran something else says little about the next. */
    if (pacer->weight > 0) ms = fmin(ms, 2 * (time.base_ms + time.row_ms * rows));
    pacer->weight = FADING * pacer->weight + 1;
    pacer->rows = FADING * pacer->rows + rows;
    pacer->ms = FADING * pacer->ms + ms;
    pacer->rows_squared = FADING * pacer->rows_squared + rows * rows;
    pacer->rows_ms = FADING * pacer->rows_ms + rows * ms;
}

/* How many guesses are accepted with more than `least_chance`. Adds the tokens that they promise. */
static uint32_t worthwhile_len(const cria_pacer *pacer, const cria_draft *draft, double least_chance,
                               double *n_tokens) {
    uint32_t len = 0, min_len = cria_min(pacer->min_len, draft->max_len);
    for (double chance = 1; len < draft->len && draft->len >= min_len; len++) {
        chance *= draft->chances[len];
        if (chance <= least_chance && (len == 0 || len >= min_len)) break;
        *n_tokens += chance;
    }
    return len;
}

/* The chance from which a guess pays for itself, or infinity if drafting does not. A guess pays if it yields tokens
 * faster than the step as a whole, whose rate depends in turn on the guesses kept (Dinkelbach 1967). */
static double break_even_chance(const cria_pacer *pacer, const cria_draft *drafts, size_t n_drafts,
                                cria_draft_price price) {
    enum { N_ROUNDS = 4 };
    line time = step_time(pacer);
    double plain_ms = time.base_ms + time.row_ms * pacer->n_sequences, plain_rate = pacer->n_sequences / plain_ms;
    double rate = plain_rate, least_chance = 0;
    for (int round = 0; round < N_ROUNDS; round++) {
        least_chance = fmax(rate, plain_rate) * (time.row_ms + price.per_guess_ms / (double)n_drafts);
        double n_tokens = pacer->n_sequences, n_rows = 0, longest = 0;
        for (size_t i = 0; i < n_drafts; i++) {
            double len = worthwhile_len(pacer, &drafts[i], least_chance, &n_tokens);
            n_rows += len;
            longest = fmax(longest, len);
        }
        rate = n_tokens / (plain_ms + time.row_ms * n_rows + price.fixed_ms + price.per_guess_ms * longest);
    }
    return rate > LEAST_GAIN * plain_rate ? least_chance : INFINITY;
}

void cria_pacer_trim(const cria_pacer *pacer, cria_draft *drafts, size_t n_drafts, cria_draft_price price) {
    double least_chance = pacer->is_fixed ? -1 : break_even_chance(pacer, drafts, n_drafts, price), n_tokens = 0;
    for (size_t i = 0; i < n_drafts; i++) drafts[i].len = worthwhile_len(pacer, &drafts[i], least_chance, &n_tokens);
}
