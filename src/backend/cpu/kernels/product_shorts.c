/* A block of inputs and a block of one output's weights are each rounded as shorts.h rounds a key, so their dot product
 * is exact. Then total = fma(float(sum), weights' step * inputs' step, total). */
#include "backend/cpu/kernels/product_shorts.h"

#include "backend/cpu/kernels/dot.h"
#include "backend/cpu/kernels/float_weights.h"
#include "backend/cpu/kernels/shorts.h"

enum {
    N_PAIRS = CRIA_SHORT_BLOCK_LEN / 2,
    STEP_PAIRS = 16, /* Between prefetches: a cache line of inputs. */
};

static void prepare(const float *values, size_t len, cria_short_block *out) {
    for (size_t first = 0; first < len; first += CRIA_SHORT_BLOCK_LEN, out++) {
        float padded[CRIA_SHORT_BLOCK_LEN];
        const float *block = values + first;
        if (len - first < CRIA_SHORT_BLOCK_LEN)
            block = memcpy(memset(padded, 0, sizeof padded), block, (len - first) * sizeof(float));
        float step = out->step = step_for_dot(block, CRIA_SHORT_BLOCK_LEN);
        for (size_t i = 0; i < CRIA_SHORT_BLOCK_LEN; i += VEC_LANES)
            store_codes(out->codes + i, vec_load(block + i), step);
    }
}

/* ---- Weights ---- */

typedef struct {
    reg_i32 pairs[N_PAIRS][PANEL_REGS]; /* A lane has the codes of two neighbouring columns. */
    reg_f32 steps[PANEL_REGS];
} unpacked_block;
_Static_assert(sizeof(unpacked_block) <= CRIA_UNPACKED_BYTES, "it fits in the scratch");

/* Also gives what turns the weights into codes. A weight that is not finite lives on in its step. */
SIMD_INLINE void find_steps(cria_type type, const cria_chunk *chunk, reg_f32 *steps, reg_f32 *factors) {
    reg_f32 squares[PANEL_REGS], largest[PANEL_REGS];
    UNROLLED (r, PANEL_REGS) squares[r] = largest[r] = reg_splat_f32(0);
    for (size_t i = 0; i < chunk->len; i++)
        UNROLLED (r, PANEL_REGS) {
            reg_f32 weights = load_weights(type, chunk->weights, i, r);
            squares[r] = reg_fma(weights, weights, squares[r]);
            largest[r] = reg_max((reg_f32)((reg_i32)weights & INT32_MAX), largest[r]);
        }
    UNROLLED (r, PANEL_REGS) {
        reg_f32 lengths = squares[r];
        for (size_t lane = 0; lane < REG_LANES; lane++) lengths[lane] = sqrtf(lengths[lane]);
        steps[r] = reg_max(largest[r] / (float)INT16_MAX, lengths / (float)LARGEST_LENGTH);
        factors[r] = 1 / reg_max(steps[r], reg_splat_f32(SMALLEST_STEP));
    }
}

/* The code is in the low half. */
SIMD_INLINE reg_u32 round_weights(cria_type type, const cria_chunk *chunk, size_t column, size_t reg, reg_f32 factor) {
    if (column >= chunk->len) return (reg_u32){0};
    return (reg_u32)reg_fma(load_weights(type, chunk->weights, column, reg), factor, reg_splat_f32(0x1.8p23F));
}

SIMD_INLINE void unpack(cria_type type, const cria_chunk *chunk) {
    cria_chunk c = *chunk; /* A copy, which no store can alias. */
    unpacked_block *block = c.unpacked;
    reg_f32 factors[PANEL_REGS];
    find_steps(type, &c, block->steps, factors);
    for (size_t k = 0; k < N_PAIRS; k++)
        UNROLLED (r, PANEL_REGS)
            block->pairs[k][r] = (reg_i32)((round_weights(type, &c, 2 * k, r, factors[r]) & 0xFFFF) |
                                           round_weights(type, &c, 2 * k + 1, r, factors[r]) << 16);
}

static void unpack_f16(cria_chunk *chunk) {
    unpack(CRIA_TYPE_F16, chunk);
}

static void unpack_bf16(cria_chunk *chunk) {
    unpack(CRIA_TYPE_BF16, chunk);
}

/* ---- Products ---- */

SIMD_INLINE const cria_short_block *input_block(const cria_chunk *chunk, size_t row) {
    return (const cria_short_block *)chunk->rows[row] + chunk->first / CRIA_SHORT_BLOCK_LEN;
}

SIMD_INLINE void multiply_tile(__attribute__((unused)) const void *context, cria_chunk *chunk, tile at) {
    const unpacked_block *weights = chunk->unpacked;
    const cria_short_block *inputs[TILE_ROWS];
    reg_i32 sums[TILE_REGS][TILE_ROWS];
    UNROLLED (t, at.shape.n_rows) inputs[t] = input_block(chunk, at.row + t);
    EACH_OF_TILE (at.shape, r, t) sums[r][t] = reg_splat(0);
    for (size_t first = 0; first < N_PAIRS; first += STEP_PAIRS) {
        look_ahead(&chunk->next, at.lookahead_bytes);
        UNROLLED (t, at.shape.n_rows) __builtin_prefetch(input_block(chunk, at.row + TILE_ROWS + t)->codes + 2 * first);
        UNROLLED (i, STEP_PAIRS) {
            __asm__ volatile("" ::: "memory"); /* Or the compiler would do all the loads first. */
            size_t k = first + i;
            reg_i32 pairs[TILE_REGS];
            UNROLLED (r, at.shape.n_regs) pairs[r] = reg_hold(weights->pairs[k][at.reg + r]);
            EACH_OF_TILE (at.shape, r, t)
                sums[r][t] = reg_dot_halves(sums[r][t], pairs[r], reg_splat_quad(inputs[t]->codes + 2 * k));
        }
    }
    tile_floats totals;
    load_totals(chunk, at, totals);
    EACH_OF_TILE (at.shape, r, t)
        totals[r][t] = reg_fma(__builtin_convertvector(sums[r][t], reg_f32),
                               weights->steps[at.reg + r] * inputs[t]->step, totals[r][t]);
    store_totals(chunk, at, totals);
}

MULTIPLY_IN_TILES(multiply, ((tile_shape){TILE_REGS, TILE_ROWS}), N_PAIRS / STEP_PAIRS, multiply_tile, NULL)

const cria_short_products CRIA_THIS_LEVEL(cria_short_products) = {
    prepare,
    {[CRIA_TYPE_F16] = {CRIA_SHORT_BLOCK_LEN, unpack_f16, multiply, .stream = NULL},
     [CRIA_TYPE_BF16] = {CRIA_SHORT_BLOCK_LEN, unpack_bf16, multiply, .stream = NULL}}};
