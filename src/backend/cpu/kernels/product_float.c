/* Products with F32, F16 and BF16 weights: total = fma(weight, input, total), column by column. */
#include "backend/cpu/kernels/float_weights.h"

enum {
    CHUNK_LEN = 64,
    STEP_LEN = 16, /* Columns between prefetches: a cache line of inputs. */
};

typedef reg_f32 unpacked_column[PANEL_REGS];

SIMD_INLINE void unpack(cria_type type, cria_chunk *chunk) {
    cria_chunk c = *chunk; /* A copy, which no store can alias. */
    unpacked_column *columns = c.unpacked;
    for (size_t i = 0; i < c.len; i++) {
        look_ahead(&c.next, CRIA_CACHE_LINE);
        UNROLLED (r, PANEL_REGS) columns[i][r] = load_weights(type, c.weights, i, r);
    }
    chunk->next = c.next;
}

SIMD_INLINE void multiply_tile(__attribute__((unused)) const void *context, cria_chunk *chunk, tile at) {
    unpacked_column *columns = chunk->unpacked;
    const float *inputs[TILE_ROWS];
    tile_floats totals;
    UNROLLED (t, at.shape.n_rows) inputs[t] = (const float *)chunk->rows[at.row + t] + chunk->first;
    load_totals(chunk, at, totals);
    for (size_t step = 0; step < chunk->len; step += STEP_LEN) {
        look_ahead(&chunk->next, at.lookahead_bytes);
        UNROLLED (t, at.shape.n_rows)
            __builtin_prefetch((const float *)chunk->rows[at.row + FLOAT_TILE_ROWS + t] + chunk->first + step);
        for (size_t i = step, end = cria_min(chunk->len, step + STEP_LEN); i < end; i++)
            EACH_OF_TILE (at.shape, r, t)
                totals[r][t] = reg_fma(columns[i][at.reg + r], reg_splat_f32(inputs[t][i]), totals[r][t]);
    }
    store_totals(chunk, at, totals);
}

MULTIPLY_IN_TILES(multiply, ((tile_shape){FLOAT_TILE_REGS, FLOAT_TILE_ROWS}), CHUNK_LEN / STEP_LEN, multiply_tile, NULL)

SIMD_INLINE void stream(cria_type type, const cria_chunk *chunk) {
    const float *inputs = (const float *)chunk->rows[0];
    size_t column_bytes = CRIA_PANEL_ROWS * weight_bytes(type);
    reg_f32 totals[PANEL_REGS];
    UNROLLED (r, PANEL_REGS) totals[r] = reg_splat_f32(0);
    for (size_t i = 0; i < chunk->len; i++) {
        prefetch_span(chunk->weights + CRIA_AHEAD_BYTES + i * column_bytes, column_bytes);
        UNROLLED (r, PANEL_REGS)
            totals[r] = reg_fma(load_weights(type, chunk->weights, i, r), reg_splat_f32(inputs[i]), totals[r]);
    }
    UNROLLED (r, PANEL_REGS) reg_store(chunk->after + r * REG_LANES, (reg_i32)totals[r]);
}

#define INSTANTIATE(name, type)                                                                                        \
    static void unpack_##name(cria_chunk *chunk) {                                                                     \
        unpack(type, chunk);                                                                                           \
    }                                                                                                                  \
    static void stream_##name(const cria_chunk *chunk) {                                                               \
        stream(type, chunk);                                                                                           \
    }

INSTANTIATE(f32, CRIA_TYPE_F32)
INSTANTIATE(f16, CRIA_TYPE_F16)
INSTANTIATE(bf16, CRIA_TYPE_BF16)

const cria_float_products CRIA_THIS_LEVEL(cria_float_products) = {{
    [CRIA_TYPE_F32] = {CHUNK_LEN, unpack_f32, multiply, stream_f32, 1},
    [CRIA_TYPE_F16] = {CHUNK_LEN, unpack_f16, multiply, stream_f16, 1},
    [CRIA_TYPE_BF16] = {CHUNK_LEN, unpack_bf16, multiply, stream_bf16, 1},
}};
