#include "engine/draft/step_cost.h"

#include <math.h>

enum { LOG_SCALE = CRIA_COST_LOG_SCALE, JUMP = CRIA_COST_JUMP, SHARE = CRIA_COST_SHARE, N = CRIA_COST_N_TERMS };

static const double PRIOR[N] = {[JUMP] = 0, [SHARE] = 0.04};
/* Standard deviations: of the prior, of one step's logarithm, and of the relative change from step to step. */
static const double PRIOR_SPREAD[N] = {0.5, 0.3, 0.3}, NOISE = 0.1, DRIFT = 0.02;
static const double LEAST_SHARE = 0.002;
/* Rows that seem too dear are not run, and so would seem dear for ever. Each lone row forgives them a little, and
 * more while little has been measured. */
static const double LEAST_FORGIVENESS = 0.001;

static double in_lone_rows(const cria_step_cost *cost, double n_rows) {
    return 1 + cost->terms[JUMP] * (n_rows > 1) + cost->terms[SHARE] * (n_rows - 1);
}

double cria_step_cost_ms(const cria_step_cost *cost, double n_rows) {
    return exp(cost->terms[LOG_SCALE]) * in_lone_rows(cost, n_rows);
}

double cria_step_cost_row_ms(const cria_step_cost *cost) {
    return exp(cost->terms[LOG_SCALE]) * cost->terms[SHARE];
}

static void begin(cria_step_cost *cost, uint32_t n_rows, double ms) {
    for (int i = 0; i < N; i++) {
        cost->terms[i] = PRIOR[i];
        cost->covariance[i][i] = PRIOR_SPREAD[i] * PRIOR_SPREAD[i];
    }
    cost->terms[LOG_SCALE] = log(ms / in_lone_rows(cost, n_rows));
}

/* `slopes` are those of the predicted logarithm in each term, and `surprise` is how far the measured one lay above. */
static void correct(cria_step_cost *cost, const double *slopes, double surprise) {
    double pull[N] = {0}, variance = NOISE * NOISE;
    for (int i = 0; i < N; i++) {
        for (int j = 0; j < N; j++) pull[i] += cost->covariance[i][j] * slopes[j];
        variance += slopes[i] * pull[i];
    }
    /* A step during which the system ran something else says little about the next. */
    variance *= fmax(1, surprise / (2 * sqrt(variance)));
    for (int i = 0; i < N; i++) {
        cost->terms[i] += pull[i] / variance * surprise;
        for (int j = 0; j < N; j++) cost->covariance[i][j] -= pull[i] * pull[j] / variance;
    }
}

static void drift(cria_step_cost *cost, uint32_t n_rows) {
    double forgiveness = fmax(LEAST_FORGIVENESS, 0.5 / (double)cost->n_steps);
    /* The jump's is kept small, or drafts of one length would let it trade places with the share. */
    const double sizes[N] = {1, cost->terms[JUMP] / 2 + 0.1, cost->terms[SHARE]};
    for (int i = 0; i < N; i++) {
        if (cost->covariance[i][i] < 1) cost->covariance[i][i] += pow(DRIFT * sizes[i], 2);
        if (i != LOG_SCALE && n_rows == 1) cost->terms[i] -= forgiveness * fmax(cost->terms[i] - PRIOR[i], 0);
    }
}

void cria_step_cost_measure(cria_step_cost *cost, uint32_t n_rows, double ms) {
    ms = fmax(ms, 1e-6);
    if (cost->n_steps++ == 0) begin(cost, n_rows, ms);
    drift(cost, n_rows);
    double relative = in_lone_rows(cost, n_rows);
    const double slopes[N] = {1, (n_rows > 1) / relative, (n_rows - 1) / relative};
    correct(cost, slopes, log(ms / cria_step_cost_ms(cost, n_rows)));
    cost->terms[JUMP] = fmax(cost->terms[JUMP], 0);
    cost->terms[SHARE] = fmax(cost->terms[SHARE], LEAST_SHARE);
}
