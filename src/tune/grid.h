/* grid.h: matrices of floats, and the small operations that need no library. No function checks that sizes agree. */
#pragma once

#include "base/arena.h"

/* A view. */
typedef struct {
    float *data;
    size_t n_rows, width, stride;
} cria_grid;

/* Zeroed, and without gaps between its rows. `data` is NULL when memory runs out. */
cria_grid cria_grid_alloc(cria_arena *arena, size_t n_rows, size_t width);

typedef struct {
    cria_grid *out;
    size_t n_rows, width;
} cria_grid_order;

/* Several at once. False when memory runs out. */
bool cria_grids_alloc(cria_arena *arena, const cria_grid_order *orders, size_t n_orders);

static inline float *cria_grid_row(cria_grid grid, size_t row) {
    return grid.data + row * grid.stride;
}

static inline cria_grid cria_grid_rows(cria_grid grid, size_t first, size_t n) {
    return (cria_grid){cria_grid_row(grid, first), n, grid.width, grid.stride};
}

static inline cria_grid cria_grid_columns(cria_grid grid, size_t first, size_t n) {
    return (cria_grid){grid.data + first, grid.n_rows, n, grid.stride};
}

void cria_grid_clear(cria_grid grid);
void cria_grid_copy(cria_grid from, cria_grid to);
void cria_grid_scale(cria_grid grid, float factor);

/* ---- One row ---- */

static inline void cria_add_scaled(float *restrict sum, const float *restrict x, float factor, size_t len) {
    for (size_t i = 0; i < len; i++) sum[i] += factor * x[i];
}

float cria_dot(const float *a, const float *b, size_t len);
/* An RMS norm in place. Returns the factor that it applied. */
float cria_rms_normalise(float *x, size_t len, float epsilon);
