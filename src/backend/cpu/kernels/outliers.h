/* outliers.h: the products of activations that were too large to round, with their columns of quantised weights.
 *
 * Each is folded as recipe.h would fold a block of its own, whose only code is 1 and whose d is the value. A span's
 * outliers follow its runs, in the order of their list. */
#pragma once

#include "backend/cpu/kernels/recipe.h"

/* A quad of a run, and the numbers that scale it. */
typedef struct {
    reg_i32 codes, scale, min;
    reg_f32 d, dmin;
} weight_quad;

SIMD_INLINE size_t group_of(recipe how, size_t column) {
    return column % CRIA_RUN_LEN * how.n_groups / CRIA_RUN_LEN;
}

SIMD_INLINE void fold_outlier(recipe how, weight_quad w, size_t column, float value, float *totals) {
    static const int8_t ones[4][CRIA_RUN_LEN] = {
        {1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}}; /* reg_dot may load a whole run. */
    static const int16_t minus_ones[2][2] = {{-1}, {0, -1}};
    reg_i32 zero = reg_splat(0), minus_bias = reg_splat(partial_of(-(int32_t)bias_of(how), 0));
    reg_i32 partial = reg_dot(minus_bias, w.codes, ones[column % 4], 0);
    reg_f32 total = fold((reg_f32)reg_load(totals), add_scaled(zero, partial, scale_of(how, &w.scale)), w.d, value);
    if (how.has_minima) {
        reg_i32 minus_one = reg_splat_quad(minus_ones[pairs_minima(how) ? column / CRIA_RUN_LEN % 2 : 0]);
        total = fold(total, reg_dot_halves(zero, minus_one, scale_of(how, &w.min)), w.dmin, value);
    }
    reg_store(totals, (reg_i32)total);
}

/* Adds one outlier to its row's 64 totals, from a span of weights that unpack_run has written. */
SIMD_INLINE void add_unpacked_outlier(recipe how, weight_run (*runs)[PANEL_REGS], size_t column, float value,
                                      float *totals) {
    size_t group = group_of(how, column);
    const weight_run *run = runs[column / CRIA_RUN_LEN], *block = how.nested ? runs[0] : run;
    UNROLLED (r, PANEL_REGS) {
        weight_quad w = {.codes = quad_of(how, run[r].codes, column % CRIA_RUN_LEN / 4),
                         .d = block[r].d[how.nested ? 0 : group]};
        if (how.nested) w.scale = run[r].scale[group];
        if (how.nested && how.has_minima) w.min = run[r].min[group];
        if (how.has_minima) w.dmin = block[r].dmin;
        fold_outlier(how, w, column, value, totals + r * REG_LANES);
    }
}

/* The same from a span of a panel. With a constant for the quad, the compiler leaves the others unpacked. */
SIMD_INLINE void add_packed_outlier(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes,
                                    const uint8_t *weights, size_t column, float value, float *totals) {
    size_t j = column / CRIA_RUN_LEN;
    UNROLLED (q, RUN_QUADS) {
        if (q != column % CRIA_RUN_LEN / 4) continue;
        size_t group = group_of(how, 4 * q);
        for (size_t r = 0; r < PANEL_REGS; r++) {
            weight_run run;
            unpack(strip_at(weights, block_bytes, j / block_runs, r), j % block_runs, &run);
            weight_quad w = {.codes = run.codes[q], .d = run.d[how.nested ? 0 : group]};
            if (how.nested) w.scale = multiplier(run.scale[group]);
            if (how.nested && how.has_minima) w.min = minimum_of(how, &run, group);
            if (how.has_minima) w.dmin = run.dmin;
            fold_outlier(how, w, column, value, totals + r * REG_LANES);
        }
    }
}

/* add_packed_outlier for one type. It is a call, since it is long and seldom needed. */
typedef void outlier_adder(const uint8_t *weights, size_t column, float value, float *totals);

#define OUTLIER_ADDER(name, block, block_runs, how)                                                                    \
    __attribute__((noinline)) static void add_outlier_##name(const uint8_t *weights, size_t column, float value,       \
                                                             float *totals) {                                          \
        add_packed_outlier(how, unpack_##name, block_runs, sizeof(cria_block_##block), weights, column, value,         \
                           totals);                                                                                    \
    }

/* The outliers of up to 8 rows, as a byte of bits for each. One loop then takes them all, where a loop for each row
 * would cost as much in wrongly predicted branches as in arithmetic. */
typedef uint64_t outlier_set;
_Static_assert(CRIA_MAX_OUTLIERS <= 8 && CRIA_STREAM_ROWS <= 8, "a set has a bit for each");

SIMD_INLINE outlier_set outliers_of(const cria_input_span *span, size_t row) {
    return (((outlier_set)1 << span->outliers.len) - 1) << 8 * row;
}

typedef struct {
    size_t row, index;
} outlier_place;

SIMD_INLINE outlier_place take_outlier(outlier_set *set) {
    size_t bit = (size_t)__builtin_ctzll(*set);
    *set &= *set - 1;
    return (outlier_place){bit / 8, bit % 8};
}
