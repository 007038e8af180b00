/* step_cost.h: how long a step of some rows takes, learnt from the steps that run.
 *
 *     ms = scale * (1 + jump * (rows > 1) + share * (rows - 1))
 *
 * The jump is there because a lone row has kernels of its own. The scale drifts with the context and the machine's
 * load while the other two hardly move, so a Kalman filter can tell a slower machine from dearer rows. */
#pragma once

#include <stdint.h>

enum { CRIA_COST_LOG_SCALE, CRIA_COST_JUMP, CRIA_COST_SHARE, CRIA_COST_N_TERMS };

/* Zeroed means that nothing has been measured. */
typedef struct {
    uint64_t n_steps;
    double terms[CRIA_COST_N_TERMS], covariance[CRIA_COST_N_TERMS][CRIA_COST_N_TERMS];
} cria_step_cost;

void cria_step_cost_measure(cria_step_cost *cost, uint32_t n_rows, double ms);
double cria_step_cost_ms(const cria_step_cost *cost, double n_rows);
/* What one more row adds to several. */
double cria_step_cost_row_ms(const cria_step_cost *cost);
