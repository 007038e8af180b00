/* Products with quantised weights: the loops around recipe.h, and their instances for each type. */
#include "backend/cpu/kernels/product_types.h"

/* Many rows. */

typedef weight_run unpacked_runs[PANEL_REGS];
_Static_assert(CHUNK_RUNS * sizeof(unpacked_runs) <= CRIA_UNPACKED_BYTES, "a chunk fits");

SIMD_INLINE void unpack_chunk(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, cria_chunk *chunk) {
    cria_chunk c = *chunk; /* A copy, which no store can alias. */
    unpacked_runs *runs = c.unpacked;
    size_t share_bytes = unpacking_share(&c, REG_LANES * block_bytes);
    for (size_t block = 0; block < c.len / CRIA_RUN_LEN / block_runs; block++)
        for (size_t reg = 0; reg < PANEL_REGS; reg++) {
            strip s = strip_at(c.weights, block_bytes, block, reg);
            look_ahead(&c.next, share_bytes);
            UNROLLED (j, block_runs) unpack_run(for_tiles(how), unpack, s, j, &runs[block * block_runs + j][reg]);
        }
    chunk->next = c.next;
}

/* The prefetches of a row's runs reach from its first byte into its last cache line. */
enum { INPUT_STEP_BYTES = (CHUNK_RUNS * sizeof(cria_input_run) - 1) / (CHUNK_RUNS - 1) };

SIMD_INLINE void prefetch_for_run(cria_chunk *chunk, tile at, size_t j) {
    look_ahead(&chunk->next, at.lookahead_bytes);
    UNROLLED (t, at.shape.n_rows)
        __builtin_prefetch((const uint8_t *)inputs_of(chunk, at.row + TILE_ROWS + t) + j * INPUT_STEP_BYTES);
}

/* The chunk is one block. Minima come in a pass of their own, since the registers cannot hold both sums. */
SIMD_INLINE void multiply_nested(recipe how, cria_chunk *chunk, tile at, input_rows x, tile_floats totals) {
    unpacked_runs *runs = chunk->unpacked;
    const weight_run *block = &runs[0][at.reg];
    integers sums;
    clear(at.shape, sums);
    for (size_t j = 0; j < CHUNK_RUNS; j++) {
        prefetch_for_run(chunk, at, j);
        UNROLLED (group, how.n_groups) add_dots(how, at.shape, &runs[j][at.reg], x, j, group, sums);
    }
    load_totals(chunk, at, totals);
    EACH_OF_TILE (at.shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], block[r].d[0], x[t]->d);
    if (!how.has_minima) return;
    clear(at.shape, sums);
    for (size_t j = pairs_minima(how); j < CHUNK_RUNS; j += 1 + pairs_minima(how))
        add_minima(how, at.shape, &runs[j][at.reg], x, j, sums);
    EACH_OF_TILE (at.shape, r, t) totals[r][t] = fold(totals[r][t], sums[r][t], block[r].dmin, x[t]->d);
}

SIMD_INLINE void multiply_flat(recipe how, cria_chunk *chunk, tile at, input_rows x, tile_floats totals) {
    unpacked_runs *runs = chunk->unpacked;
    load_totals(chunk, at, totals);
    for (size_t j = 0; j < chunk->len / CRIA_RUN_LEN; j++) {
        prefetch_for_run(chunk, at, j);
        fold_run(how, at.shape, &runs[j][at.reg], x, j, totals);
    }
}

SIMD_INLINE void multiply_tile(const void *context, cria_chunk *chunk, tile at) {
    recipe how = for_tiles(*(const recipe *)context);
    input_rows x;
    tile_floats totals;
    UNROLLED (t, at.shape.n_rows) x[t] = inputs_of(chunk, at.row + t);
    if (how.nested)
        multiply_nested(how, chunk, at, x, totals);
    else
        multiply_flat(how, chunk, at, x, totals);
    store_totals(chunk, at, totals);
}

/* With two groups, a narrower tile keeps both its partial and its whole sums in registers, and is a tenth quicker. */
SIMD_INLINE size_t tile_regs(recipe how) {
    return how.n_groups == 2 ? cria_min(2, TILE_REGS) : TILE_REGS;
}

/* A few rows. */

/* Adds one block to a register of totals for each row, and prefetches as many bytes as it reads, from `ahead` on. */
SIMD_INLINE void stream_block(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, size_t n_rows,
                              strip s, const uint8_t *ahead, input_rows x, tile_floats totals) {
    const tile_shape shape = {1, n_rows};
    size_t run_bytes = REG_LANES * block_bytes / block_runs;
    weight_run w;
    integers sums, minima;
    clear(shape, sums);
    clear(shape, minima);
    UNROLLED (j, block_runs) {
        __asm__ volatile("" ::: "memory"); /* Or the compiler would do all the loads and prefetches first. */
        prefetch_span(ahead + j * run_bytes, run_bytes);
        unpack_run(how, unpack, s, j, &w);
        if (!how.nested) fold_run(how, shape, &w, x, j, totals);
        UNROLLED (group, how.nested ? how.n_groups : 0) add_dots(how, shape, &w, x, j, group, sums);
        if (how.nested && how.has_minima) add_minima(how, shape, &w, x, j, minima);
    }
    UNROLLED (t, how.nested ? n_rows : 0) {
        totals[0][t] = fold(totals[0][t], sums[0][t], w.d[0], x[t]->d);
        if (how.has_minima) totals[0][t] = fold(totals[0][t], minima[0][t], w.dmin, x[t]->d);
    }
}

/* Takes the rows in groups. The last is filled up with spare rows, whose totals are dropped. */
SIMD_INLINE void stream_groups(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, size_t group_rows,
                               size_t n_groups, cria_chunk chunk) {
    /* One row of Q8_0 has the least arithmetic for each byte, and on Zen 4 is a tenth quicker with half the lead. */
    size_t lead_bytes = CRIA_AHEAD_BYTES / (group_rows == 1 && block_bytes == sizeof(cria_block_q8_0) ? 2 : 1);
    reg_f32 totals[CRIA_STREAM_ROWS][PANEL_REGS];
    memset(totals, 0, n_groups * group_rows * sizeof totals[0]);
    for (size_t block = 0; block < chunk.len / CRIA_RUN_LEN / block_runs; block++) {
        for (size_t row = 0; row < n_groups * group_rows; row += group_rows) {
            input_rows x;
            UNROLLED (t, group_rows) x[t] = inputs_of(&chunk, row + t) + block * block_runs;
            for (size_t reg = 0; reg < PANEL_REGS; reg++) {
                const uint8_t *ahead =
                    chunk.weights + lead_bytes + (block * PANEL_REGS + reg) * REG_LANES * block_bytes;
                strip s = strip_at(chunk.weights, block_bytes, block, reg);
                tile_floats column;
                UNROLLED (t, group_rows) column[0][t] = totals[row + t][reg];
                stream_block(how, unpack, block_runs, block_bytes, group_rows, s, ahead, x, column);
                UNROLLED (t, group_rows) totals[row + t][reg] = column[0][t];
            }
        }
    }
    for (size_t t = 0; t < chunk.n_rows; t++) memcpy(chunk.after + t * chunk.after_stride, totals[t], sizeof totals[t]);
}

/* Each size of group has its own code, so that no count of rows pays for a larger one. */
SIMD_INLINE void stream(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, size_t most_rows,
                        cria_chunk chunk) {
    size_t most_group_rows = how.nested ? cria_min(most_rows, NESTED_GROUP_ROWS) : most_rows;
    size_t n_groups = most_rows > most_group_rows && chunk.n_rows > most_group_rows ? 2 : 1;
#define STREAM_IF(group_rows)                                                                                          \
    if ((group_rows) <= most_group_rows && (group_rows) == cria_ceil_div(chunk.n_rows, n_groups))                      \
    stream_groups(how, unpack, block_runs, block_bytes, group_rows, (group_rows) > 2 ? n_groups : 1, chunk)
    STREAM_IF(1);
    STREAM_IF(2);
    STREAM_IF(3);
    STREAM_IF(4);
    STREAM_IF(5);
    STREAM_IF(6);
    STREAM_IF(7);
    STREAM_IF(CRIA_STREAM_ROWS);
#undef STREAM_IF
}

/* The instances. */

#define MULTIPLY(name, ...)                                                                                            \
    MULTIPLY_IN_TILES(multiply_##name, ((tile_shape){tile_regs(name), TILE_ROWS}), CHUNK_RUNS, multiply_tile, &(name))
EACH_RECIPE(MULTIPLY)

enum { IS_PORTABLE = CRIA_THIS_LEVEL(cria_level) == cria_level_portable };

#define FUNCTIONS(type, name, block, block_runs, how, stream_rows)                                                     \
    static void unpack_chunk_##name(cria_chunk *chunk) {                                                               \
        unpack_chunk(how, unpack_##name, block_runs, sizeof(cria_block_##block), chunk);                               \
    }                                                                                                                  \
    static inline void stream_##name(const cria_chunk *chunk) {                                                        \
        stream(how, unpack_##name, block_runs, sizeof(cria_block_##block), stream_rows, *chunk);                       \
    }
EACH_TYPE(FUNCTIONS)

#define ENTRY(type, name, block, block_runs, how, stream_rows)                                                         \
    [CRIA_TYPE_##type] = {CRIA_INPUT_SPAN, unpack_chunk_##name, multiply_##how, IS_PORTABLE ? NULL : stream_##name,    \
                          stream_rows},
const cria_integer_products CRIA_THIS_LEVEL(cria_integer_products) = {{EACH_TYPE(ENTRY)}};
