#include "tune/grid.h"

#include <math.h>
#include <string.h>

cria_grid cria_grid_alloc(cria_arena *arena, size_t n_rows, size_t width) {
    return (cria_grid){cria_arena_alloc(arena, n_rows, width * sizeof(float)), n_rows, width, width};
}

bool cria_grids_alloc(cria_arena *arena, const cria_grid_order *orders, size_t n_orders) {
    for (const cria_grid_order *order = orders; order < orders + n_orders; order++) {
        *order->out = cria_grid_alloc(arena, order->n_rows, order->width);
        if (!order->out->data) return false;
    }
    return true;
}

void cria_grid_clear(cria_grid grid) {
    for (size_t row = 0; row < grid.n_rows; row++) memset(cria_grid_row(grid, row), 0, grid.width * sizeof(float));
}

void cria_grid_copy(cria_grid from, cria_grid to) {
    for (size_t row = 0; row < from.n_rows; row++)
        memcpy(cria_grid_row(to, row), cria_grid_row(from, row), from.width * sizeof(float));
}

void cria_grid_scale(cria_grid grid, float factor) {
    for (size_t row = 0; row < grid.n_rows; row++)
        for (size_t i = 0; i < grid.width; i++) cria_grid_row(grid, row)[i] *= factor;
}

float cria_dot(const float *a, const float *b, size_t len) {
    float sum = 0;
    for (size_t i = 0; i < len; i++) sum += a[i] * b[i];
    return sum;
}

float cria_rms_normalise(float *x, size_t len, float epsilon) {
    float factor = 1 / sqrtf(cria_dot(x, x, len) / (float)len + epsilon);
    cria_grid_scale((cria_grid){x, 1, len, len}, factor);
    return factor;
}
