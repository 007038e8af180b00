/* product_tile.h: what the float and the integer products share: reading panels, the shape of a tile, and prefetching.
 *
 * A panel has the first block of each of its 64 rows, then the second, and so on, so it is read as one stream. Those 64
 * blocks form four strips. In a strip, what lies at byte i of a block starts at byte 16 * i, once for each of 16 rows.
 * Such a field is a 4-byte word, a 2-byte float, or an odd byte. Only Q6_K has its fields in another order. */
#pragma once

#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/simd.h"

enum {
    PANEL_REGS = CRIA_PANEL_ROWS / REG_LANES,
    /* A tile's sums fill half of the registers. */
    TILE_ROWS = 4,
    TILE_REGS = REG_COUNT / 2 / TILE_ROWS,
    /* Floats have no partial sums, and so room for more. Eight totals only just hide an fma's latency: on Zen 3,
     * twelve are a tenth quicker. */
    FLOAT_TILE_REGS = 4,
    FLOAT_TILE_ROWS = REG_COUNT > 16 ? TILE_ROWS : 3,
};
_Static_assert(TILE_REGS <= FLOAT_TILE_REGS, "tile_floats holds either");

/* Registers of outputs by rows of inputs. Always a constant. */
typedef struct {
    size_t n_regs, n_rows;
} tile_shape;

#define EACH_OF_TILE(shape, r, t)                                                                                      \
    UNROLLED (t, (shape).n_rows)                                                                                       \
        UNROLLED (r, (shape).n_regs)

/* One register's worth of the rows of a strip. */
typedef struct {
    const uint8_t *start;
    size_t first_row;
} strip;

/* Register `reg` of a panel's outputs, in block number `block`. */
SIMD_INLINE strip strip_at(const uint8_t *panel, size_t block_bytes, size_t block, size_t reg) {
    size_t rows_before = block * CRIA_PANEL_ROWS + reg / VEC_REGS * CRIA_STRIP_ROWS;
    return (strip){panel + rows_before * block_bytes, reg % VEC_REGS * REG_LANES};
}

SIMD_INLINE const void *field_at(strip s, size_t offset, size_t field_bytes) {
    const uint8_t *first = s.start + s.first_row * field_bytes;
    __asm__("" : "+r"(first)); /* Or gcc would add each offset to the start, in an instruction of its own. */
    return first + CRIA_STRIP_ROWS * offset;
}

/* A tile of a chunk. */
typedef struct {
    tile_shape shape;
    size_t reg, row;        /* Its corner. */
    size_t lookahead_bytes; /* To prefetch at each of its steps. */
} tile;

typedef reg_f32 tile_floats[FLOAT_TILE_REGS][CRIA_STREAM_ROWS];

SIMD_INLINE void load_totals(const cria_chunk *chunk, tile at, tile_floats totals) {
    const float *corner = chunk->before + at.row * chunk->before_stride + at.reg * REG_LANES;
    EACH_OF_TILE (at.shape, r, t) totals[r][t] = (reg_f32)reg_load(corner + t * chunk->before_stride + r * REG_LANES);
}

SIMD_INLINE void store_totals(const cria_chunk *chunk, tile at, tile_floats totals) {
    size_t stride = chunk->after_stride;
    float *corner = chunk->after + at.row * stride + at.reg * REG_LANES;
    EACH_OF_TILE (at.shape, r, t) reg_store(corner + t * stride + r * REG_LANES, (reg_i32)totals[r][t]);
}

/* Prefetches some more weights. Spread over the arithmetic, this keeps the memory bus busy throughout. */
SIMD_INLINE void look_ahead(cria_lookahead *next, size_t size_bytes) {
    if (next->at >= next->end) return;
    for (size_t offset = 0; offset < size_bytes; offset += CRIA_CACHE_LINE) cria_prefetch_weights(next->at + offset);
    next->at += size_bytes;
}

/* Of some bytes that are being unpacked, how many to prefetch meanwhile. It takes about as long as two rows. */
SIMD_INLINE size_t unpacking_share(const cria_chunk *chunk, size_t size_bytes) {
    return size_bytes * 2 / (chunk->n_rows + 2);
}

typedef void tile_multiplier(const void *context, cria_chunk *chunk, tile at);

/* Covers the chunk's rows from `row` on with tiles, as far as they fit. Each is to look ahead `n_steps` times. */
SIMD_INLINE void for_each_tile(cria_chunk *whole, size_t row, tile_shape shape, size_t n_steps,
                               tile_multiplier multiply, const void *context) {
    cria_chunk chunk = *whole; /* A copy, which no store can alias. */
    size_t n_bytes = chunk.next.at < chunk.next.end ? (size_t)(chunk.next.end - chunk.next.at) : 0;
    size_t step_bytes =
        cria_ceil_div(n_bytes * shape.n_rows, (chunk.n_rows - row) * (PANEL_REGS / shape.n_regs) * n_steps);
    step_bytes = cria_max(step_bytes, CRIA_CACHE_LINE); /* Less would ask for each line many times. */
    for (; row + shape.n_rows <= chunk.n_rows; row += shape.n_rows)
        for (size_t reg = 0; reg < PANEL_REGS; reg += shape.n_regs)
            multiply(context, &chunk, (tile){shape, reg, row, step_bytes});
    whole->next = chunk.next;
}

/* Defines a kernel's `multiply`: full tiles, and lower ones for the last rows. Each height has a function of its own,
 * or the compiler would keep the full tiles' sums in memory. */
#define TILES_OF_HEIGHT(name, height, shape, ...)                                                                      \
    __attribute__((noinline)) static void name(cria_chunk *chunk, size_t row) {                                        \
        for_each_tile(chunk, row, (tile_shape){(shape).n_regs, height}, __VA_ARGS__);                                  \
    }
#define MULTIPLY_IN_TILES(name, shape, ...)                                                                            \
    TILES_OF_HEIGHT(name##_full, (shape).n_rows, shape, __VA_ARGS__)                                                   \
    TILES_OF_HEIGHT(name##_1, 1, shape, __VA_ARGS__)                                                                   \
    TILES_OF_HEIGHT(name##_2, 2, shape, __VA_ARGS__)                                                                   \
    TILES_OF_HEIGHT(name##_3, 3, shape, __VA_ARGS__)                                                                   \
    static void name(const cria_chunk *whole) {                                                                        \
        cria_chunk chunk = *whole;                                                                                     \
        size_t n_left = chunk.n_rows % (shape).n_rows;                                                                 \
        name##_full(&chunk, 0);                                                                                        \
        if (n_left > 0) (n_left == 1 ? name##_1 : n_left == 2 ? name##_2 : name##_3)(&chunk, chunk.n_rows - n_left);   \
    }

SIMD_INLINE void prefetch_span(const uint8_t *at, size_t size_bytes) {
    UNROLLED (line, cria_ceil_div(size_bytes, CRIA_CACHE_LINE)) cria_prefetch_weights(at + line * CRIA_CACHE_LINE);
}
