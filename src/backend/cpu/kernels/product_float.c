/* Products with F32, F16 and BF16 weights: total = fma(weight, input, total), column by column. */
#include "backend/cpu/kernels/product_tile.h"

enum {
    CHUNK_LEN = 64,
    STEP_LEN = 16,                                 /* Columns between prefetches: a cache line of inputs. */
    STREAM_REGS = GROUP_REGS < 8 ? GROUP_REGS : 8, /* Each is a chain of additions, so one row needs many. */
};

typedef reg_f32 unpacked_column[GROUP_REGS];

SIMD_INLINE size_t weight_bytes(cria_type type) {
    return type == CRIA_TYPE_F32 ? 4 : 2;
}

SIMD_INLINE reg_f32 load_weights(cria_type type, const cria_chunk *chunk, size_t reg, size_t column) {
    const void *field = field_at(strip_at(chunk, reg, column * weight_bytes(type)), 0, weight_bytes(type));
    if (type == CRIA_TYPE_F16) return reg_load_f16(field);
    return (reg_f32)(type == CRIA_TYPE_BF16 ? (reg_i32)((reg_u32)reg_load_u16(field) << 16) : reg_load(field));
}

SIMD_INLINE void unpack(cria_type type, cria_chunk chunk) {
    unpacked_column *columns = chunk.unpacked;
    for (size_t i = 0; i < chunk.len; i++)
        UNROLLED (r, GROUP_REGS) columns[i][r] = load_weights(type, &chunk, r, i);
}

SIMD_INLINE void multiply_tile(tile_shape shape, const cria_chunk *chunk, size_t reg, size_t row, cria_lookahead *next,
                               size_t pace) {
    unpacked_column *columns = chunk->unpacked;
    const float *inputs[TILE_ROWS];
    reg_f32 totals[TILE_REGS][TILE_ROWS];
    UNROLLED (t, shape.n_rows) inputs[t] = (const float *)chunk->rows[row + t] + chunk->first;
    EACH_OF_TILE (shape, r, t) totals[r][t] = ((reg_f32 *)chunk->totals[row + t])[reg + r];
    for (size_t step = 0; step < chunk->len; step += STEP_LEN) {
        look_ahead(next, pace);
        UNROLLED (t, shape.n_rows)
            __builtin_prefetch((const float *)chunk->rows[row + TILE_ROWS + t] + chunk->first + step);
        for (size_t i = step, end = cria_min(chunk->len, step + STEP_LEN); i < end; i++)
            EACH_OF_TILE (shape, r, t)
                totals[r][t] = reg_fma(columns[i][reg + r], reg_splat_f32(inputs[t][i]), totals[r][t]);
    }
    EACH_OF_TILE (shape, r, t) ((reg_f32 *)chunk->totals[row + t])[reg + r] = totals[r][t];
}

static void multiply(const cria_chunk *chunk) {
    cria_lookahead next = chunk->next;
    size_t pace = lookahead_pace(chunk, CHUNK_LEN / STEP_LEN), row = 0;
    for (; row + TILE_ROWS <= chunk->n_rows; row += TILE_ROWS)
        for (size_t reg = 0; reg < GROUP_REGS; reg += TILE_REGS)
            multiply_tile((tile_shape){TILE_REGS, TILE_ROWS}, chunk, reg, row, &next, pace);
    for (; row < chunk->n_rows; row++)
        for (size_t reg = 0; reg < GROUP_REGS; reg += TILE_REGS)
            multiply_tile((tile_shape){TILE_REGS, 1}, chunk, reg, row, &next, pace);
}

SIMD_INLINE void stream(cria_type type, const cria_chunk *chunk) {
    const float *inputs = (const float *)chunk->rows[0];
    UNROLLED (part, GROUP_REGS / STREAM_REGS) {
        size_t reg = part * STREAM_REGS;
        reg_f32 totals[STREAM_REGS] = {0};
        for (size_t i = 0; i < chunk->len; i++)
            UNROLLED (r, STREAM_REGS) {
                if (r % VEC_REGS == 0) stream_ahead(strip_at(chunk, reg + r, i * weight_bytes(type)).block, 1);
                totals[r] = reg_fma(load_weights(type, chunk, reg + r, i), reg_splat_f32(inputs[i]), totals[r]);
            }
        UNROLLED (r, STREAM_REGS) ((reg_f32 *)chunk->totals[0])[reg + r] = totals[r];
    }
}

#define INSTANTIATE(name, type)                                                                                        \
    static void unpack_##name(const cria_chunk *chunk) {                                                               \
        unpack(type, *chunk);                                                                                          \
    }                                                                                                                  \
    static void stream_##name(const cria_chunk *chunk) {                                                               \
        stream(type, chunk);                                                                                           \
    }

INSTANTIATE(f32, CRIA_TYPE_F32)
INSTANTIATE(f16, CRIA_TYPE_F16)
INSTANTIATE(bf16, CRIA_TYPE_BF16)

const cria_float_products CRIA_THIS_LEVEL(cria_float_products) = {{
    [CRIA_TYPE_F32] = {CHUNK_LEN, unpack_f32, multiply, stream_f32},
    [CRIA_TYPE_F16] = {CHUNK_LEN, unpack_f16, multiply, stream_f16},
    [CRIA_TYPE_BF16] = {CHUNK_LEN, unpack_bf16, multiply, stream_bf16},
}};
