/* descent.h: what both of tuning's gradient descents use: Adam (Kingma and Ba 2015), and repeatable random numbers. */
#pragma once

#include "graph/sampling.h"
#include "tune/algebra.h"

/* Grids of one shape, without gaps between their rows. */
typedef struct {
    cria_grid values, gradient;
    cria_grid mean, mean_square; /* Of the recent gradients. */
} cria_parameters;

/* Zeroed. False when memory runs out. */
bool cria_parameters_init(cria_parameters *parameters, size_t n_rows, size_t width, cria_arena *arena);

typedef struct {
    float rate;  /* At its peak: it rises over the first steps, and falls to 0 at the last. */
    float decay; /* Pulls the values towards 0, in proportion to the rate. */
    size_t step, n_steps;
} cria_schedule;

void cria_parameters_descend(cria_parameters *parameters, cria_schedule schedule);

/* Zeroed is a fine start. */
typedef struct {
    uint64_t n_thrown;
} cria_dice;

static inline uint64_t cria_dice_throw(cria_dice *dice) {
    return cria_noise(0, dice->n_thrown++);
}

/* From 0 to 1. */
static inline float cria_dice_fraction(cria_dice *dice) {
    return (float)(cria_dice_throw(dice) >> 40) * 0x1p-24F;
}

/* Uniform around 0, with that standard deviation. */
void cria_dice_fill(cria_dice *dice, cria_grid grid, float spread);
