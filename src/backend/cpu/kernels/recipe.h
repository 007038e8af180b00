/* recipe.h: the arithmetic of products with quantised weights, for a tile of any shape.
 *
 * Dot products and whole-numbered scales are summed exactly, in integers, and then
 *     total = fma(float(sum), d of the weights * d of the inputs, total)
 * once for each d, in the order of the columns. A type with minima then folds those in the same way. */
#pragma once

#include "backend/cpu/kernels/unpack.h"

/* As a bias: the codes are signed bytes, plus the level's DOT_SIGNED_BIAS. */
enum { SIGNED = 128 };

/* How to read a weight_run. Always a constant. */
typedef struct {
    bool nested;     /* Whole-numbered scales under one d for 256 weights. Otherwise each group has its own d. */
    size_t n_groups; /* In a run: 1 or 2. */
    size_t largest;  /* A power of two that no code, less the bias, exceeds in magnitude. */
    unsigned bias;   /* 0, `largest`, or SIGNED. */
    bool has_minima;
    bool by_squares; /* The codes are arranged for reg_dot_square. */
} recipe;

/* Squares pay only with many rows. */
SIMD_INLINE recipe for_tiles(recipe how) {
    how.by_squares = DOT_HAS_SQUARES;
    return how;
}

/* The exact sums of a tile, or of rows that stream, and their inputs. */
typedef reg_i32 integers[TILE_REGS][CRIA_STREAM_ROWS];
typedef const cria_input_run *input_rows[CRIA_STREAM_ROWS];

typedef void unpacker(strip s, size_t j, weight_run *run);

SIMD_INLINE reg_f32 fold(reg_f32 total, reg_i32 sum, reg_f32 d_weights, float d_inputs) {
    return reg_fma(__builtin_convertvector(sum, reg_f32), d_weights * d_inputs, total);
}

SIMD_INLINE reg_i32 minus_sum(recipe how, const cria_input_run *inputs, size_t group) {
    return reg_splat(inputs->minus_sum[how.n_groups == 1 ? 2 : group]);
}

SIMD_INLINE reg_i32 scale_of(recipe how, const reg_i32 *scale) {
    return how.nested ? *scale : multiplier(reg_splat(1));
}

SIMD_INLINE unsigned bias_of(recipe how) {
    return how.bias == SIGNED ? DOT_SIGNED_BIAS : how.bias;
}

/* What the inputs' sums come multiplied by. The bias of signed weights differs between levels, so it is not in it. */
SIMD_INLINE unsigned sum_factor(recipe how) {
    return how.bias == 0 || how.bias == SIGNED ? 1 : how.bias;
}

/* Starting at -bias * sum(inputs) removes the bias. */
SIMD_INLINE reg_i32 empty_partial(recipe how, const cria_input_run *inputs, size_t group) {
    return bias_of(how) ? partial_times(minus_sum(how, inputs, group), bias_of(how) / sum_factor(how)) : reg_splat(0);
}

#if DOT_HAS_SQUARES
/* add_dots, two rows at a time. A row on its own is paired with itself. */
SIMD_INLINE void add_squares(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j, size_t group,
                             integers sums) {
    size_t n_quads = RUN_QUADS / how.n_groups;
    UNROLLED (pair, (shape.n_rows + 1) / 2)
        UNROLLED (r, shape.n_regs) {
            size_t t = 2 * pair, u = cria_min(t + 1, shape.n_rows - 1);
            reg_i32 squares[2] = {0};
            UNROLLED (step, n_quads) {
                size_t q = group * n_quads + step;
                squares[q % 2] = reg_dot_square(squares[q % 2], w[r].codes[q], x[t][j].codes, x[u][j].codes, q / 2);
            }
            UNROLLED (i, u - t + 1) {
                reg_i32 partial = empty_partial(how, x[t + i] + j, group) + row_of_squares(squares, i);
                sums[r][t + i] = add_scaled(sums[r][t + i], partial, scale_of(how, &w[r].scale[group]));
            }
        }
}
#endif

/* add_dots, where a partial sum holds only one quad, and so has no room to take the bias away. */
SIMD_INLINE void add_single_quads(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j,
                                  size_t group, integers sums) {
    size_t n_quads = RUN_QUADS / how.n_groups;
    EACH_OF_TILE (shape, r, t) {
        reg_i32 scaled_bias = partial_times(scale_of(how, &w[r].scale[group]), bias_of(how));
        sums[r][t] = add_scaled(sums[r][t], minus_sum(how, x[t] + j, group), scaled_bias);
    }
    UNROLLED (step, n_quads) {
        size_t q = group * n_quads + step;
        reg_i32 codes[TILE_REGS], partials[TILE_REGS];
        UNROLLED (r, shape.n_regs) codes[r] = shape.n_regs > 1 ? reg_hold(w[r].codes[q]) : w[r].codes[q];
        UNROLLED (t, shape.n_rows) {
            UNROLLED (r, shape.n_regs) partials[r] = reg_dot(reg_splat(0), codes[r], x[t][j].codes, q);
            UNROLLED (r, shape.n_regs)
                sums[r][t] = add_scaled(sums[r][t], partials[r], scale_of(how, &w[r].scale[group]));
        }
    }
}

/* Adds scale * dot(codes - bias, inputs) for one group of run j. */
SIMD_INLINE void add_dots(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j, size_t group,
                          integers sums) {
#if DOT_HAS_SQUARES
    if (how.by_squares) {
        add_squares(how, shape, w, x, j, group, sums);
        return;
    }
#endif
    if (how.bias == SIGNED && DOT_SIGNED_BIAS != 0 && DOT_PARTIAL_BITS == 16) {
        add_single_quads(how, shape, w, x, j, group, sums);
        return;
    }
    size_t n_quads = RUN_QUADS / how.n_groups, capacity = cria_min(n_quads, partial_capacity(how.largest));
    integers partials;
    UNROLLED (step, n_quads) {
        size_t q = group * n_quads + step;
        reg_i32 codes[TILE_REGS];
        UNROLLED (r, shape.n_regs) codes[r] = shape.n_regs > 1 ? reg_hold(w[r].codes[q]) : w[r].codes[q];
        EACH_OF_TILE (shape, r, t) {
            if (step % capacity == 0) partials[r][t] = empty_partial(how, x[t] + j, group);
            partials[r][t] = reg_dot(partials[r][t], codes[r], x[t][j].codes, q);
            if ((step + 1) % capacity == 0)
                sums[r][t] = add_scaled(sums[r][t], partials[r][t], scale_of(how, &w[r].scale[group]));
        }
    }
}

/* Two runs' minima fit one multiplication, which the second run makes. */
SIMD_INLINE bool pairs_minima(recipe how) {
    return how.nested && how.n_groups == 1;
}

/* From a run as its type unpacked it, in the form that add_minima takes. */
SIMD_INLINE reg_i32 minimum_of(recipe how, const weight_run *run, size_t group) {
    return pairs_minima(how) ? run->min[group] : multiplier(run->min[group]);
}

/* Adds -min * sum(inputs) for each group of run j. */
SIMD_INLINE void add_minima(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j, integers sums) {
    if (pairs_minima(how) && j % 2 == 0) return;
    UNROLLED (group, how.n_groups)
        EACH_OF_TILE (shape, r, t) {
            reg_i32 inputs =
                pairs_minima(how) ? reg_splat_quad(x[t][j].minus_sum_pair) : minus_sum(how, x[t] + j, group);
            sums[r][t] = reg_dot_halves(sums[r][t], inputs, scale_of(how, &w[r].min[group]));
        }
}

SIMD_INLINE void clear(tile_shape shape, integers sums) {
    EACH_OF_TILE (shape, r, t) sums[r][t] = reg_splat(0);
}

/* For types that are not nested: the whole of run j. */
SIMD_INLINE void fold_run(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j,
                          tile_floats totals) {
    integers sums;
    UNROLLED (group, how.n_groups) {
        clear(shape, sums);
        add_dots(how, shape, w, x, j, group, sums);
        EACH_OF_TILE (shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], w[r].d[group], x[t][j].d);
        if (!how.has_minima) continue;
        clear(shape, sums);
        add_minima(how, shape, w, x, j, sums);
        EACH_OF_TILE (shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], w[r].dmin, x[t][j].d);
    }
}

/* Unpacks a run and writes only the fields that count, since stores are what unpacking a chunk costs. */
SIMD_INLINE void unpack_run(recipe how, unpacker unpack, strip s, size_t j, weight_run *out) {
    weight_run run;
    unpack(s, j, &run);
#if DOT_HAS_SQUARES
    UNROLLED (q, how.by_squares ? RUN_QUADS / 2 : 0) arrange_for_squares(run.codes + 2 * q);
#endif
    UNROLLED (q, RUN_QUADS) out->codes[q] = run.codes[q];
    UNROLLED (group, how.n_groups) {
        if (how.nested) out->scale[group] = multiplier(run.scale[group]);
        if (how.nested && how.has_minima) out->min[group] = minimum_of(how, &run, group);
        if (!how.nested || j + group == 0) out->d[group] = run.d[group];
    }
    if (how.has_minima && j == 0) out->dmin = run.dmin;
}

/* Quad q of the codes that unpack_run wrote. */
SIMD_INLINE reg_i32 quad_of(__attribute__((unused)) recipe how, const reg_i32 *codes, size_t q) {
#if DOT_HAS_SQUARES
    if (how.by_squares) return quad_of_squares(codes + q / 2 * 2, q % 2);
#endif
    return codes[q];
}
