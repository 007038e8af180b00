#include "tune/descent.h"

#include "base/span.h"

#include <math.h>

static const float MEAN_KEPT = 0.9F, SQUARE_KEPT = 0.99F, EPSILON = 1e-8F;
static const float WARM_UP_STEPS = 20;

bool cria_parameters_init(cria_parameters *p, size_t n_rows, size_t width, cria_arena *arena) {
    cria_grid_order orders[] = {{&p->values, n_rows, width},
                                {&p->gradient, n_rows, width},
                                {&p->mean, n_rows, width},
                                {&p->mean_square, n_rows, width}};
    return cria_grids_alloc(arena, orders, CRIA_COUNT(orders));
}

void cria_parameters_descend(cria_parameters *p, cria_schedule schedule) {
    float n_taken = (float)schedule.step + 1;
    float rate = schedule.rate * fminf(1, n_taken / WARM_UP_STEPS) * (1 - (n_taken - 1) / (float)schedule.n_steps);
    /* Both averages start from 0, which this makes up for. */
    float stride = rate * sqrtf(1 - powf(SQUARE_KEPT, n_taken)) / (1 - powf(MEAN_KEPT, n_taken));
    float kept = 1 - rate * schedule.decay;
    float *values = p->values.data, *mean = p->mean.data, *mean_square = p->mean_square.data;
    for (size_t i = 0; i < p->values.n_rows * p->values.width; i++) {
        /* A gradient that stayed 0 would let the averages sink into the slow subnormal range. */
        float gradient = p->gradient.data[i] + EPSILON * EPSILON;
        mean[i] = MEAN_KEPT * mean[i] + (1 - MEAN_KEPT) * gradient;
        mean_square[i] = SQUARE_KEPT * mean_square[i] + (1 - SQUARE_KEPT) * gradient * gradient;
        values[i] = kept * values[i] - stride * mean[i] / (sqrtf(mean_square[i]) + EPSILON);
    }
}

void cria_dice_fill(cria_dice *dice, cria_grid grid, float spread) {
    for (size_t row = 0; row < grid.n_rows; row++)
        for (size_t i = 0; i < grid.width; i++)
            cria_grid_row(grid, row)[i] = (cria_dice_fraction(dice) - 0.5F) * sqrtf(12) * spread;
}
