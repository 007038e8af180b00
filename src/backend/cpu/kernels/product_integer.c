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

/* The prefetches of a row's span reach from its first byte into its last cache line. */
enum { INPUT_STEP_BYTES = (sizeof(cria_input_span) - 1) / (CHUNK_RUNS - 1) };

/* The tiles of a row of tiles share out the rows that come next. */
SIMD_INLINE void prefetch_for_run(cria_chunk *chunk, tile at, size_t j) {
    size_t n_tiles = PANEL_REGS / at.shape.n_regs, n_rows = cria_ceil_div(TILE_ROWS, n_tiles);
    size_t first_row = at.row + TILE_ROWS + at.reg / at.shape.n_regs * n_rows % TILE_ROWS;
    look_ahead(&chunk->next, at.lookahead_bytes);
    UNROLLED (t, n_rows) __builtin_prefetch((const uint8_t *)inputs_of(chunk, first_row + t) + j * INPUT_STEP_BYTES);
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

SIMD_INLINE void add_outliers_of_tile(recipe how, const cria_chunk *chunk, tile at) {
    outlier_set set = 0;
    UNROLLED (t, at.shape.n_rows) set |= outliers_of(inputs_of(chunk, at.row + t), t);
    while (set) {
        outlier_place next = take_outlier(&set);
        const cria_outliers *list = &inputs_of(chunk, at.row + next.row)->outliers;
        add_unpacked_outlier(how, chunk->unpacked, list->columns[next.index], list->values[next.index],
                             chunk->after + (at.row + next.row) * chunk->after_stride);
    }
}

SIMD_INLINE void multiply_tile(const void *context, cria_chunk *chunk, tile at) {
    recipe how = for_tiles(*(const recipe *)context);
    input_rows x;
    tile_floats totals;
    UNROLLED (t, at.shape.n_rows) x[t] = inputs_of(chunk, at.row + t)->runs;
    if (how.nested)
        multiply_nested(how, chunk, at, x, totals);
    else
        multiply_flat(how, chunk, at, x, totals);
    store_totals(chunk, at, totals);
    if (at.reg + at.shape.n_regs == PANEL_REGS) add_outliers_of_tile(how, chunk, at);
}

/* With two groups, a narrower tile keeps both its partial and its whole sums in registers, and is a tenth quicker. */
SIMD_INLINE size_t tile_regs(recipe how) {
    return how.n_groups == 2 ? cria_min(2, TILE_REGS) : TILE_REGS;
}

/* A few rows. */

/* Adds one block of some registers of a strip to their totals, and prefetches as many bytes as it reads. */
SIMD_INLINE void stream_block(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, tile_shape shape,
                              strip s, const uint8_t *ahead, input_rows x, tile_floats totals) {
    size_t run_bytes = shape.n_regs * REG_LANES * block_bytes / block_runs;
    weight_run w[TILE_REGS];
    integers sums, minima;
    clear(shape, sums);
    clear(shape, minima);
    UNROLLED (j, block_runs) {
        __asm__ volatile("" ::: "memory"); /* Or the compiler would do all the loads and prefetches first. */
        prefetch_span(ahead + j * run_bytes, run_bytes);
        UNROLLED (r, shape.n_regs) unpack_run(how, unpack, (strip){s.start, s.first_row + r * REG_LANES}, j, &w[r]);
        if (!how.nested) fold_run(how, shape, w, x, j, totals);
        UNROLLED (group, how.nested ? how.n_groups : 0) add_dots(how, shape, w, x, j, group, sums);
        if (how.nested && how.has_minima) add_minima(how, shape, w, x, j, minima);
    }
    if (!how.nested) return;
    EACH_OF_TILE (shape, r, t) {
        totals[r][t] = fold(totals[r][t], sums[r][t], w[r].d[0], x[t]->d);
        if (how.has_minima) totals[r][t] = fold(totals[r][t], minima[r][t], w[r].dmin, x[t]->d);
    }
}

SIMD_INLINE void add_outliers_of_span(outlier_adder add_outlier, const cria_chunk *chunk, size_t span,
                                      size_t span_bytes, reg_f32 (*totals)[PANEL_REGS]) {
    outlier_set set = 0;
    for (size_t t = 0; t < chunk->n_rows; t++) set |= outliers_of(inputs_of(chunk, t) + span, t);
    while (set) {
        outlier_place next = take_outlier(&set);
        const cria_outliers *list = &inputs_of(chunk, next.row)[span].outliers;
        add_outlier(chunk->weights + span * CRIA_PANEL_ROWS * span_bytes, list->columns[next.index],
                    list->values[next.index], (float *)totals[next.row]);
    }
}

/* Takes the rows in groups. The last is filled up with spare rows, whose totals are dropped. */
SIMD_INLINE void stream_groups(recipe how, unpacker unpack, outlier_adder add_outlier, size_t block_runs,
                               size_t block_bytes, size_t group_rows, size_t n_groups, cria_chunk chunk) {
    /* One row of Q8_0 has the least arithmetic for each byte, and on Zen 4 is a tenth quicker with half the lead. */
    size_t lead_bytes = CRIA_AHEAD_BYTES / (group_rows == 1 && block_bytes == sizeof(cria_block_q8_0) ? 2 : 1);
    size_t n_blocks = chunk.len / CRIA_RUN_LEN / block_runs, span_blocks = CRIA_SPAN_RUNS / block_runs;
    /* Reading a long block's lines whole, not half now and half later, gains up to a quarter of the bandwidth on Zen 3.
     * Only one row leaves the registers for that. */
    const tile_shape shape = {how.nested && group_rows == 1 && VEC_REGS == 2 ? 2 : 1, group_rows};
    reg_f32 totals[CRIA_STREAM_ROWS][PANEL_REGS];
    memset(totals, 0, n_groups * group_rows * sizeof totals[0]);
    for (size_t block = 0; block < n_blocks; block++) {
        size_t span = block / span_blocks;
        for (size_t row = 0; row < n_groups * group_rows; row += group_rows) {
            input_rows x;
            UNROLLED (t, group_rows) x[t] = inputs_of(&chunk, row + t)[span].runs + block % span_blocks * block_runs;
            for (size_t reg = 0; reg < PANEL_REGS; reg += shape.n_regs) {
                const uint8_t *ahead =
                    chunk.weights + lead_bytes + (block * PANEL_REGS + reg) * REG_LANES * block_bytes;
                strip s = strip_at(chunk.weights, block_bytes, block, reg);
                tile_floats column;
                EACH_OF_TILE (shape, r, t) column[r][t] = totals[row + t][reg + r];
                stream_block(how, unpack, block_runs, block_bytes, shape, s, ahead, x, column);
                EACH_OF_TILE (shape, r, t) totals[row + t][reg + r] = column[r][t];
            }
        }
        if ((block + 1) % span_blocks == 0 || block + 1 == n_blocks)
            add_outliers_of_span(add_outlier, &chunk, span, span_blocks * block_bytes, totals);
    }
    for (size_t t = 0; t < chunk.n_rows; t++) memcpy(chunk.after + t * chunk.after_stride, totals[t], sizeof totals[t]);
}

/* Each size of group has its own code, so that no count of rows pays for a larger one. */
SIMD_INLINE void stream(recipe how, unpacker unpack, outlier_adder add_outlier, size_t block_runs, size_t block_bytes,
                        size_t most_rows, cria_chunk chunk) {
    size_t most_group_rows = how.nested ? cria_min(most_rows, NESTED_GROUP_ROWS) : most_rows;
    size_t n_groups = most_rows > most_group_rows && chunk.n_rows > most_group_rows ? 2 : 1;
#define STREAM_IF(group_rows)                                                                                          \
    if ((group_rows) <= most_group_rows && (group_rows) == cria_ceil_div(chunk.n_rows, n_groups))                      \
    stream_groups(how, unpack, add_outlier, block_runs, block_bytes, group_rows, (group_rows) > 2 ? n_groups : 1, chunk)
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
    OUTLIER_ADDER(name, block, block_runs, how)                                                                        \
    static inline void stream_##name(const cria_chunk *chunk) {                                                        \
        stream(how, unpack_##name, add_outlier_##name, block_runs, sizeof(cria_block_##block), stream_rows, *chunk);   \
    }
EACH_TYPE(FUNCTIONS)

#define ENTRY(type, name, block, block_runs, how, stream_rows)                                                         \
    [CRIA_TYPE_##type] = {CRIA_INPUT_SPAN, unpack_chunk_##name, multiply_##how, IS_PORTABLE ? NULL : stream_##name,    \
                          stream_rows},
const cria_integer_products CRIA_THIS_LEVEL(cria_integer_products) = {{EACH_TYPE(ENTRY)}};
