/* product_tile.h: what the float and the integer products share: reading panels, the shape of a tile, and prefetching.
 *
 * A panel is the blocks of 16 rows, interleaved field by field: what lies at byte i of a block starts at byte 16 * i of
 * the panel's block, once for each row. A field is a 4-byte word, a 2-byte float, or an odd byte. */
#pragma once

#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/simd.h"

enum {
    GROUP_REGS = CRIA_GROUP_OUTPUTS / REG_LANES,
    /* A tile's sums fill half of the registers. */
    TILE_ROWS = 4,
    TILE_REGS = REG_COUNT / 2 / TILE_ROWS,
};

/* Registers of outputs by rows of inputs. Always a constant. */
typedef struct {
    size_t n_regs, n_rows;
} tile_shape;

#define EACH_OF_TILE(shape, r, t)                                                                                      \
    UNROLLED (t, (shape).n_rows)                                                                                       \
        UNROLLED (r, (shape).n_regs)

/* One register's worth of the rows in a block of a panel. */
typedef struct {
    const uint8_t *block;
    size_t first_row;
} strip;

/* Register `reg` of the chunk's outputs, at the block that starts `offset` bytes into each of the file's rows. */
SIMD_INLINE strip strip_at(const cria_chunk *chunk, size_t reg, size_t offset) {
    return (strip){chunk->panels[reg / VEC_REGS] + CRIA_PANEL_ROWS * offset, reg % VEC_REGS * REG_LANES};
}

SIMD_INLINE const void *field_at(strip s, size_t offset, size_t field_bytes) {
    return s.block + CRIA_PANEL_ROWS * offset + s.first_row * field_bytes;
}

/* Asks for the next `n_lines` of each panel. Spread over the arithmetic, this keeps the memory bus busy throughout. */
SIMD_INLINE void look_ahead(cria_lookahead *next, size_t n_lines) {
    size_t end = cria_min(next->size_bytes, next->done_bytes + n_lines * CRIA_CACHE_LINE);
    for (; next->done_bytes < end; next->done_bytes += CRIA_CACHE_LINE)
        UNROLLED (p, CRIA_PANEL_GROUP) __builtin_prefetch(next->first + p * next->panel_bytes + next->done_bytes, 0, 2);
}

/* The n_lines that covers the next chunk if each tile looks ahead `n_steps` times. */
SIMD_INLINE size_t lookahead_pace(const cria_chunk *chunk, size_t n_steps) {
    size_t n_tiles = (chunk->n_rows / TILE_ROWS + chunk->n_rows % TILE_ROWS) * (GROUP_REGS / TILE_REGS);
    return cria_ceil_div(chunk->next.size_bytes, CRIA_CACHE_LINE * n_tiles * n_steps);
}

#ifndef AHEAD
#define AHEAD 2048
#endif
#ifndef LOCALITY
#define LOCALITY 2
#endif
/* For a single row: asks for the `size_bytes` that lie some way past `at`. */
SIMD_INLINE void stream_ahead(const uint8_t *at, size_t size_bytes) {
    UNROLLED (line, cria_ceil_div(size_bytes, CRIA_CACHE_LINE))
        __builtin_prefetch(at + AHEAD + line * CRIA_CACHE_LINE, 0, LOCALITY);
}
