/* product_types.h: the quantised types that have products. Those with the same recipe share the code that multiplies.
 */
#pragma once

#include "backend/cpu/kernels/outliers.h"
#include "backend/cpu/kernels/unpack_grids.h"

enum {
    CHUNK_RUNS = CRIA_SPAN_RUNS,
    /* A nested type keeps three sums for each row of a group. On Zen 3, tiles are quicker than a second group. */
    NESTED_GROUP_ROWS = 5,
    NESTED_STREAM_ROWS = REG_COUNT > 16 ? (int)CRIA_STREAM_ROWS : NESTED_GROUP_ROWS,
};

#define EACH_RECIPE(X)                                                                                                 \
    X(centred_4, .n_groups = 1, .largest = 8, .bias = 8)                                                               \
    X(centred_5, .n_groups = 1, .largest = 16, .bias = 16)                                                             \
    X(centred_5_halves, .n_groups = 2, .largest = 16, .bias = 16)                                                      \
    X(offset_5, .n_groups = 1, .largest = 32, .has_minima = true)                                                      \
    X(signed_8, .n_groups = 1, .largest = 128, .bias = SIGNED)                                                         \
    X(nested_centred_5, .nested = true, .n_groups = 1, .largest = 16, .bias = 16)                                      \
    X(nested_centred_6_halves, .nested = true, .n_groups = 2, .largest = 32, .bias = 32)                               \
    X(nested_offset_4, .nested = true, .n_groups = 1, .largest = 16, .has_minima = true)                               \
    X(nested_offset_4_halves, .nested = true, .n_groups = 2, .largest = 16, .has_minima = true)                        \
    X(nested_offset_5, .nested = true, .n_groups = 1, .largest = 32, .has_minima = true)                               \
    X(nested_signed_7_halves, .nested = true, .n_groups = 2, .largest = 64, .bias = SIGNED)                            \
    X(nested_signed_8, .nested = true, .n_groups = 1, .largest = 128, .bias = SIGNED)

#define DEFINE_RECIPE(name, ...) static const recipe name = {__VA_ARGS__};
EACH_RECIPE(DEFINE_RECIPE)

/* Type, unpack_<name>, cria_block_<block>, runs in a block, recipe, and the most rows that stream, which is
 * 1 where unpacking costs much more than storing the result. At the portable level it always does, so none do. */
#define EACH_TYPE(X)                                                                                                   \
    X(Q1_0, q1_0, q1_0, 4, centred_4, CRIA_STREAM_ROWS)                                                                \
    X(Q2_0, q2_0, q2_0, 2, centred_4, CRIA_STREAM_ROWS)                                                                \
    X(Q4_0, q4_0, q4_0, 1, centred_4, CRIA_STREAM_ROWS)                                                                \
    X(Q4_1, q4_1, q4_1, 1, offset_5, CRIA_STREAM_ROWS)                                                                 \
    X(Q5_0, q5_0, q5_0, 1, centred_5, CRIA_STREAM_ROWS)                                                                \
    X(Q5_1, q5_1, q5_1, 1, offset_5, CRIA_STREAM_ROWS)                                                                 \
    X(Q8_0, q8_0, q8_0, 1, signed_8, CRIA_STREAM_ROWS)                                                                 \
    X(IQ4_NL, iq4_nl, q4_0, 1, signed_8, CRIA_STREAM_ROWS)                                                             \
    X(MXFP4, mxfp4, mxfp4, 1, centred_5, CRIA_STREAM_ROWS)                                                             \
    X(NVFP4, nvfp4, nvfp4, 2, centred_5_halves, CRIA_STREAM_ROWS)                                                      \
    X(Q2_K, q2_k, q2_k, 8, nested_offset_4_halves, NESTED_STREAM_ROWS)                                                 \
    X(Q3_K, q3_k, q3_k, 8, nested_centred_6_halves, NESTED_STREAM_ROWS)                                                \
    X(Q4_K, q4_k, q4_k, 8, nested_offset_4, NESTED_STREAM_ROWS)                                                        \
    X(Q5_K, q5_k, q5_k, 8, nested_offset_5, NESTED_STREAM_ROWS)                                                        \
    X(Q6_K, q6_k, q6_k, 8, nested_centred_6_halves, NESTED_STREAM_ROWS)                                                \
    X(IQ4_XS, iq4_xs, iq4_xs, 8, nested_signed_8, NESTED_STREAM_ROWS)                                                  \
    X(TQ1_0, tq1_0, tq1_0, 8, nested_centred_5, 1)                                                                     \
    X(TQ2_0, tq2_0, tq2_0, 8, nested_centred_5, NESTED_STREAM_ROWS)                                                    \
    X(IQ1_S, iq1_s, iq1_s, 8, nested_centred_5, 1)                                                                     \
    X(IQ1_M, iq1_m, iq1_m, 8, nested_centred_6_halves, 1)                                                              \
    X(IQ2_XXS, iq2_xxs, iq2_xxs, 8, nested_signed_8, 1)                                                                \
    X(IQ2_XS, iq2_xs, iq2_xs, 8, nested_signed_7_halves, 1)                                                            \
    X(IQ2_S, iq2_s, iq2_s, 8, nested_signed_7_halves, 1)                                                               \
    X(IQ3_XXS, iq3_xxs, iq3_xxs, 8, nested_signed_8, 1)                                                                \
    X(IQ3_S, iq3_s, iq3_s, 8, nested_centred_5, 1)

/* The span of a row at which the chunk begins. */
SIMD_INLINE const cria_input_span *inputs_of(const cria_chunk *chunk, size_t row) {
    return (const cria_input_span *)chunk->rows[row] + chunk->first / CRIA_INPUT_SPAN;
}
