/* Products with quantised weights. Dot products and whole-numbered scales are summed exactly, in integers, and then
 *     total = fma(float(sum), d of the weights * d of the inputs, total)
 * once for each d, in the order of the columns. A type with minima then folds those in the same way. */
#include "backend/cpu/kernels/unpack_grids.h"

enum {
    CHUNK_RUNS = CRIA_INPUT_SPAN / CRIA_RUN_LEN,
    SIGNED = 128, /* As a bias: the codes are signed bytes, plus the level's DOT_SIGNED_BIAS. */
};

/* How to read a weight_run. Always a constant. */
typedef struct {
    bool nested;     /* Whole-numbered scales under one d for 256 weights. Otherwise each group has its own d. */
    size_t n_groups; /* In a run: 1 or 2. */
    size_t largest;  /* A power of two that no code, less the bias, exceeds in magnitude. */
    unsigned bias;   /* 0, `largest`, or SIGNED. */
    bool has_minima;
} recipe;

/* The sums of a tile. */
typedef reg_i32 integers[TILE_REGS][TILE_ROWS];

typedef const cria_input_run *input_rows[TILE_ROWS];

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

/* Adds scale * dot(codes - bias, inputs) for one group of run j. Starting at -bias * sum(inputs) removes the bias. */
SIMD_INLINE void add_dots(recipe how, tile_shape shape, const weight_run *w, input_rows x, size_t j, size_t group,
                          integers sums) {
    size_t n_quads = RUN_QUADS / how.n_groups, capacity = cria_min(n_quads, partial_capacity(how.largest));
    unsigned bias = how.bias == SIGNED ? DOT_SIGNED_BIAS : how.bias;
    integers partials;
    UNROLLED (step, n_quads) {
        size_t q = group * n_quads + step;
        EACH_OF_TILE (shape, r, t) {
            if (step % capacity == 0)
                partials[r][t] = bias ? partial_times(minus_sum(how, x[t] + j, group), bias) : reg_splat(0);
            partials[r][t] = how.bias == SIGNED ? reg_dot_signed(partials[r][t], w[r].codes[q], x[t][j].codes, q)
                                                : reg_dot(partials[r][t], w[r].codes[q], x[t][j].codes, q);
            if ((step + 1) % capacity == 0)
                sums[r][t] = add_scaled(sums[r][t], partials[r][t], scale_of(how, &w[r].scale[group]));
        }
    }
}

/* Two runs' minima fit one multiplication, which the second run makes. */
SIMD_INLINE bool pairs_minima(recipe how) {
    return how.nested && how.n_groups == 1;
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
    UNROLLED (q, RUN_QUADS) out->codes[q] = run.codes[q];
    UNROLLED (group, how.n_groups) {
        if (how.nested) out->scale[group] = multiplier(run.scale[group]);
        if (how.nested && how.has_minima)
            out->min[group] = pairs_minima(how) ? run.min[group] : multiplier(run.min[group]);
        if (!how.nested || j + group == 0) out->d[group] = run.d[group];
    }
    if (how.has_minima && j == 0) out->dmin = run.dmin;
}

/* Several rows. */

typedef weight_run unpacked_runs[PANEL_REGS];
_Static_assert(CHUNK_RUNS * sizeof(unpacked_runs) <= CRIA_UNPACKED_BYTES, "a chunk fits");

SIMD_INLINE void unpack_chunk(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, cria_chunk *chunk) {
    cria_chunk c = *chunk;
    unpacked_runs *runs = c.unpacked;
    for (size_t j = 0; j < c.len / CRIA_RUN_LEN; j++) {
        look_ahead(&c.next, CRIA_PANEL_ROWS * block_bytes / block_runs / 3);
        for (size_t reg = 0; reg < PANEL_REGS; reg++)
            unpack_run(how, unpack, strip_at(c.weights, block_bytes, j / block_runs, reg), j % block_runs,
                       &runs[j][reg]);
    }
    chunk->next = c.next;
}

SIMD_INLINE const cria_input_run *inputs_of(const cria_chunk *chunk, size_t row) {
    return (const cria_input_run *)chunk->rows[row] + chunk->first / CRIA_RUN_LEN;
}

SIMD_INLINE void prefetch_for_run(tile_shape shape, cria_chunk *chunk, size_t row, size_t j, size_t pace) {
    look_ahead(&chunk->next, pace);

    UNROLLED (t, shape.n_rows) __builtin_prefetch(inputs_of(chunk, row + TILE_ROWS + t) + j);
}

SIMD_INLINE void multiply_tile(recipe how, tile_shape shape, cria_chunk *chunk, tile_corner at, size_t pace) {
    unpacked_runs *runs = chunk->unpacked;
    input_rows x;
    tile_floats totals;
    UNROLLED (t, shape.n_rows) x[t] = inputs_of(chunk, at.row + t);
    if (!how.nested) {
        load_totals(shape, chunk, at, totals);
        for (size_t j = 0; j < chunk->len / CRIA_RUN_LEN; j++) {
            prefetch_for_run(shape, chunk, at.row, j, pace);
            fold_run(how, shape, &runs[j][at.reg], x, j, totals);
        }
        store_totals(shape, chunk, at, totals);
        return;
    }
    integers sums;
    clear(shape, sums);
    for (size_t j = 0; j < CHUNK_RUNS; j++) {
        prefetch_for_run(shape, chunk, at.row, j, pace);
        UNROLLED (group, how.n_groups) add_dots(how, shape, &runs[j][at.reg], x, j, group, sums);
    }
    load_totals(shape, chunk, at, totals);
    EACH_OF_TILE (shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], runs[0][at.reg + r].d[0], x[t]->d);
    if (how.has_minima) {
        clear(shape, sums);
        for (size_t j = pairs_minima(how); j < CHUNK_RUNS; j += 1 + pairs_minima(how))
            add_minima(how, shape, &runs[j][at.reg], x, j, sums);
        EACH_OF_TILE (shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], runs[0][at.reg + r].dmin, x[t]->d);
    }
    store_totals(shape, chunk, at, totals);
}

SIMD_INLINE void multiply_chunk(recipe how, cria_chunk chunk) {
    size_t pace = lookahead_pace(&chunk, CHUNK_RUNS), row = 0;
    for (; row + TILE_ROWS <= chunk.n_rows; row += TILE_ROWS)
        for (size_t reg = 0; reg < PANEL_REGS; reg += TILE_REGS)
            multiply_tile(how, (tile_shape){TILE_REGS, TILE_ROWS}, &chunk, (tile_corner){reg, row}, pace);
    for (; row < chunk.n_rows; row++)
        for (size_t reg = 0; reg < PANEL_REGS; reg += TILE_REGS)
            multiply_tile(how, (tile_shape){TILE_REGS, 1}, &chunk, (tile_corner){reg, row}, pace);
}

/* One row. */

/* Adds one block to a register of totals, and prefetches as many bytes as it reads, from `ahead` on. */
SIMD_INLINE reg_f32 stream_block(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, strip s,
                                 const uint8_t *ahead, input_rows x, reg_f32 total) {
    const tile_shape shape = {1, 1};
    size_t run_bytes = REG_LANES * block_bytes / block_runs;
    weight_run w;
    integers sums, minima;
    tile_floats totals;
    clear(shape, sums);
    clear(shape, minima);
    totals[0][0] = total;
    UNROLLED (j, block_runs) {
        __asm__ volatile("" ::: "memory"); /* Or the compiler would do all the loads and prefetches first. */
        stream_ahead(ahead + j * run_bytes, run_bytes);
        unpack_run(how, unpack, s, j, &w);
        if (!how.nested) fold_run(how, shape, &w, x, j, totals);
        UNROLLED (group, how.nested ? how.n_groups : 0) add_dots(how, shape, &w, x, j, group, sums);
        if (how.nested && how.has_minima) add_minima(how, shape, &w, x, j, minima);
    }
    if (!how.nested) return totals[0][0];
    total = fold(total, sums[0][0], w.d[0], x[0]->d);
    return how.has_minima ? fold(total, minima[0][0], w.dmin, x[0]->d) : total;
}

SIMD_INLINE void stream(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, cria_chunk chunk) {
    reg_f32 totals[PANEL_REGS] = {0};
    const uint8_t *ahead = chunk.weights;
    for (size_t block = 0; block < chunk.len / CRIA_RUN_LEN / block_runs; block++) {
        input_rows x = {inputs_of(&chunk, 0) + block * block_runs};
        for (size_t reg = 0; reg < PANEL_REGS; reg++, ahead += REG_LANES * block_bytes) {
            strip s = strip_at(chunk.weights, block_bytes, block, reg);
            totals[reg] = stream_block(how, unpack, block_runs, block_bytes, s, ahead, x, totals[reg]);
        }
    }
    memcpy(chunk.after, totals, sizeof totals);
}

/* The instances. Types with the same recipe share the code that multiplies. */

#define RECIPE(name, ...)                                                                                              \
    static const recipe name = {__VA_ARGS__};                                                                          \
    static void multiply_##name(const cria_chunk *chunk) {                                                             \
        multiply_chunk(name, *chunk);                                                                                  \
    }

RECIPE(centred_4, .n_groups = 1, .largest = 8, .bias = 8)
RECIPE(centred_5, .n_groups = 1, .largest = 16, .bias = 16)
RECIPE(centred_5_halves, .n_groups = 2, .largest = 16, .bias = 16)
RECIPE(offset_5, .n_groups = 1, .largest = 32, .has_minima = true)
RECIPE(signed_8, .n_groups = 1, .largest = 128, .bias = SIGNED)
RECIPE(nested_centred_5, .nested = true, .n_groups = 1, .largest = 16, .bias = 16)
RECIPE(nested_centred_6_halves, .nested = true, .n_groups = 2, .largest = 32, .bias = 32)
RECIPE(nested_offset_4, .nested = true, .n_groups = 1, .largest = 16, .has_minima = true)
RECIPE(nested_offset_4_halves, .nested = true, .n_groups = 2, .largest = 16, .has_minima = true)
RECIPE(nested_offset_5, .nested = true, .n_groups = 1, .largest = 32, .has_minima = true)
RECIPE(nested_signed_7_halves, .nested = true, .n_groups = 2, .largest = 64, .bias = SIGNED)
RECIPE(nested_signed_8, .nested = true, .n_groups = 1, .largest = 128, .bias = SIGNED)

enum { IS_PORTABLE = CRIA_THIS_LEVEL(cria_level) == cria_level_portable };

/* Type, unpack_<name>, cria_block_<block>, runs in a block, recipe, and whether one row has code of its own. That is
 * left out where unpacking costs much more than storing the result, which includes all of the portable level. */
#define EACH_TYPE(X)                                                                                                   \
    X(Q4_0, q4_0, q4_0, 1, centred_4, true)                                                                            \
    X(Q4_1, q4_1, q4_1, 1, offset_5, true)                                                                             \
    X(Q5_0, q5_0, q5_0, 1, centred_5, true)                                                                            \
    X(Q5_1, q5_1, q5_1, 1, offset_5, true)                                                                             \
    X(Q8_0, q8_0, q8_0, 1, signed_8, true)                                                                             \
    X(IQ4_NL, iq4_nl, q4_0, 1, signed_8, true)                                                                         \
    X(MXFP4, mxfp4, mxfp4, 1, centred_5, true)                                                                         \
    X(NVFP4, nvfp4, nvfp4, 2, centred_5_halves, true)                                                                  \
    X(Q2_K, q2_k, q2_k, 8, nested_offset_4_halves, true)                                                               \
    X(Q3_K, q3_k, q3_k, 8, nested_centred_6_halves, true)                                                              \
    X(Q4_K, q4_k, q4_k, 8, nested_offset_4, true)                                                                      \
    X(Q5_K, q5_k, q5_k, 8, nested_offset_5, true)                                                                      \
    X(Q6_K, q6_k, q6_k, 8, nested_centred_6_halves, true)                                                              \
    X(IQ4_XS, iq4_xs, iq4_xs, 8, nested_signed_8, true)                                                                \
    X(TQ1_0, tq1_0, tq1_0, 8, nested_centred_5, false)                                                                 \
    X(TQ2_0, tq2_0, tq2_0, 8, nested_centred_5, true)                                                                  \
    X(IQ1_S, iq1_s, iq1_s, 8, nested_centred_5, false)                                                                 \
    X(IQ1_M, iq1_m, iq1_m, 8, nested_centred_6_halves, false)                                                          \
    X(IQ2_XXS, iq2_xxs, iq2_xxs, 8, nested_signed_8, false)                                                            \
    X(IQ2_XS, iq2_xs, iq2_xs, 8, nested_signed_7_halves, false)                                                        \
    X(IQ2_S, iq2_s, iq2_s, 8, nested_signed_7_halves, false)                                                           \
    X(IQ3_XXS, iq3_xxs, iq3_xxs, 8, nested_signed_8, false)                                                            \
    X(IQ3_S, iq3_s, iq3_s, 8, nested_centred_5, false)

#define FUNCTIONS(type, name, block, block_runs, how, streams)                                                         \
    static void unpack_chunk_##name(cria_chunk *chunk) {                                                               \
        unpack_chunk(how, unpack_##name, block_runs, sizeof(cria_block_##block), chunk);                               \
    }                                                                                                                  \
    static inline void stream_##name(const cria_chunk *chunk) {                                                        \
        stream(how, unpack_##name, block_runs, sizeof(cria_block_##block), *chunk);                                    \
    }
EACH_TYPE(FUNCTIONS)

#define ENTRY(type, name, block, block_runs, how, streams)                                                             \
    [CRIA_TYPE_##type] = {CRIA_INPUT_SPAN, unpack_chunk_##name, multiply_##how,                                        \
                          (streams) && !IS_PORTABLE ? stream_##name : NULL},
const cria_integer_products CRIA_THIS_LEVEL(cria_integer_products) = {{EACH_TYPE(ENTRY)}};
