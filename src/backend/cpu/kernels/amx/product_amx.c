/* Products with quantised weights on AMX, whose tiles multiply 16 rows by the 16 outputs of a strip.
 *
 * A tile of weights is simply consecutive quads. The integer sums are those of recipe.h, and are folded as it says. A
 * nested type's scales go into its weights, so that a whole block is summed in the tile: scale * code has up to 16
 * bits, so its low and its high bytes are multiplied apart. */
#include "backend/cpu/kernels/product_types.h"

enum { BLOCK_ROWS = CRIA_AMX_ROWS, TILE_BYTES_WIDE = 64, CHUNK_QUADS = CHUNK_RUNS * RUN_QUADS };

/* One strip's part of a chunk. */
typedef struct {
    reg_i32 low[CHUNK_QUADS], high[CHUNK_QUADS]; /* Types that are not nested have only `low`, which is then signed. */
    struct {
        reg_i32 min[2];
        reg_f32 d[2], dmin;
    } runs[CHUNK_RUNS];
} unpacked_strip;
_Static_assert(PANEL_REGS * sizeof(unpacked_strip) <= CRIA_UNPACKED_BYTES, "a chunk fits");

typedef int8_t block_inputs[BLOCK_ROWS][CRIA_INPUT_SPAN];
typedef reg_i32 tile_sums[BLOCK_ROWS];

/* ---- Unpacking ---- */

SIMD_INLINE void split_scaled(reg_i32 codes, reg_i32 scale, reg_i32 *low, reg_i32 *high) {
    typedef int16_t reg_i16 __attribute__((vector_size(4 * REG_LANES)));
    reg_i16 factor = (reg_i16)(((reg_u32)scale & 0xFFFF) | (reg_u32)scale << 16);
    reg_u16 even = (reg_u16)(((reg_i16)((reg_u16)codes << 8) >> 8) * factor);
    reg_u16 odd = (reg_u16)(((reg_i16)codes >> 8) * factor);
    *low = (reg_i32)((even & 0xFF) | odd << 8);
    *high = (reg_i32)(even >> 8 | (odd & 0xFF00));
}

SIMD_INLINE void keep_run(recipe how, const weight_run *run, size_t j, unpacked_strip *out) {
    UNROLLED (q, RUN_QUADS) {
        size_t at = j * RUN_QUADS + q;
        reg_i32 codes = add_to_bytes(run->codes[q], (uint8_t)-how.bias);
        if (how.nested)
            split_scaled(codes, run->scale[q * how.n_groups / RUN_QUADS], &out->low[at], &out->high[at]);
        else
            out->low[at] = codes;
    }
    UNROLLED (group, how.nested ? 1 : how.n_groups) out->runs[j].d[group] = run->d[group];
    UNROLLED (group, how.nested && how.has_minima ? how.n_groups : 0) out->runs[j].min[group] = run->min[group];
    if (how.has_minima) out->runs[j].dmin = run->dmin;
}

SIMD_INLINE void unpack_chunk(recipe how, unpacker unpack, size_t block_runs, size_t block_bytes, cria_chunk *chunk) {
    unpacked_strip *strips = chunk->unpacked;
    for (size_t j = 0; j < chunk->len / CRIA_RUN_LEN; j++)
        for (size_t reg = 0; reg < PANEL_REGS; reg++) {
            weight_run run;
            unpack(strip_at(chunk->weights, block_bytes, j / block_runs, reg), j % block_runs, &run);
            keep_run(how, &run, j, &strips[reg]);
        }
}

/* ---- Tiles: 0 to 3 hold inputs, 4 and 5 weights, 6 and 7 sums ---- */

/* The intrinsics that load do not tell the compiler what they read. */
SIMD_INLINE void finish_stores(const void *memory) {
    __asm__ volatile("" : : "r"(memory) : "memory");
}

/* `depth` is the columns that one multiplication takes. */
static void configure_tiles(size_t depth) {
    _Alignas(64) struct {
        uint8_t palette, first_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t n_rows[16];
    } config = {.palette = 1};
    for (size_t i = 0; i < 8; i++) {
        config.row_bytes[i] = i < 4 ? depth : TILE_BYTES_WIDE;
        config.n_rows[i] = i == 4 || i == 5 ? depth / 4 : BLOCK_ROWS;
    }
    finish_stores(&config);
    _tile_loadconfig(&config);
}

/* These are macros because a tile's number must be a literal. */
#define LOAD_INPUTS(tile) _tile_loadd(tile, inputs[0] + (size_t)(tile)*TILE_BYTES_WIDE, sizeof inputs[0])
#define ADD_BOTH_BYTES(tile)                                                                                           \
    _tile_loadd(4, w->low + (size_t)(tile)*TILE_BYTES_WIDE / 4, sizeof(reg_i32));                                      \
    _tile_dpbsud(6, tile, 4);                                                                                          \
    _tile_loadd(5, w->high + (size_t)(tile)*TILE_BYTES_WIDE / 4, sizeof(reg_i32));                                     \
    _tile_dpbssd(7, tile, 5)
#define DOT_GROUP(inputs_tile, weights_tile, sums_tile, group)                                                         \
    _tile_zero(sums_tile);                                                                                             \
    _tile_loadd(inputs_tile, inputs[0] + (group)*depth, sizeof inputs[0]);                                             \
    _tile_loadd(weights_tile, w->low + (group)*depth / 4, sizeof(reg_i32));                                            \
    _tile_dpbssd(sums_tile, inputs_tile, weights_tile);                                                                \
    _tile_stored(sums_tile, sums[group], sizeof(reg_i32))

SIMD_INLINE void load_block(block_inputs inputs) {
    LOAD_INPUTS(0);
    LOAD_INPUTS(1);
    LOAD_INPUTS(2);
    LOAD_INPUTS(3);
}

/* After load_block. Gives the sums of the low bytes, and of the high ones. */
SIMD_INLINE void dot_block(const unpacked_strip *w, tile_sums sums[2]) {
    _tile_zero(6);
    _tile_zero(7);
    ADD_BOTH_BYTES(0);
    ADD_BOTH_BYTES(1);
    ADD_BOTH_BYTES(2);
    ADD_BOTH_BYTES(3);
    _tile_stored(6, sums[0], sizeof(reg_i32));
    _tile_stored(7, sums[1], sizeof(reg_i32));
}

/* Two sets of tiles take turns, so that one can load while the other multiplies. */
SIMD_INLINE void dot_groups(const unpacked_strip *w, block_inputs inputs, size_t n_groups, size_t depth,
                            tile_sums *sums) {
    for (size_t group = 0; group < n_groups; group += 2) {
        DOT_GROUP(0, 4, 6, group);
        if (group + 1 == n_groups) break;
        DOT_GROUP(1, 5, 7, group + 1);
    }
}

/* ---- Folding one row ---- */

SIMD_INLINE reg_f32 fold_minima(recipe how, const unpacked_strip *w, const cria_input_run *inputs, size_t first_run,
                                size_t n_runs, reg_f32 total) {
    const tile_shape shape = {1, 1};
    integers sums;
    clear(shape, sums);
    UNROLLED (i, n_runs) {
        weight_run run;
        UNROLLED (group, how.nested ? how.n_groups : 0) run.min[group] = w->runs[first_run + i].min[group];
        add_minima(how, shape, &run, (input_rows){inputs}, first_run + i, sums);
    }
    return fold(total, sums[0][0], w->runs[first_run].dmin, inputs[first_run].d);
}

SIMD_INLINE reg_f32 fold_row(recipe how, const unpacked_strip *w, const cria_input_run *inputs, size_t n_runs,
                             tile_sums *sums, size_t row, reg_f32 total) {
    if (how.nested) {
        total = fold(total, sums[0][row] + sums[1][row] * 256, w->runs[0].d[0], inputs->d);
        return how.has_minima ? fold_minima(how, w, inputs, 0, CHUNK_RUNS, total) : total;
    }
    for (size_t j = 0; j < n_runs; j++) {
        UNROLLED (group, how.n_groups)
            total = fold(total, sums[j * how.n_groups + group][row], w->runs[j].d[group], inputs[j].d);
        if (how.has_minima) total = fold_minima(how, w, inputs, j, 1, total);
    }
    return total;
}

/* ---- A chunk ---- */

/* Tiles want evenly spaced rows, with nothing between their runs. Rows past the end are computed and dropped. */
static void gather_inputs(const cria_chunk *chunk, size_t first_row, block_inputs out) {
    for (size_t t = 0; t < BLOCK_ROWS; t++) {
        const cria_input_run *inputs = inputs_of(chunk, cria_min(first_row + t, chunk->n_rows - 1))->runs;
        for (size_t j = 0; j < chunk->len / CRIA_RUN_LEN; j++)
            memcpy(out[t] + j * CRIA_RUN_LEN, inputs[j].codes, CRIA_RUN_LEN);
    }
    finish_stores(out);
}

SIMD_INLINE void multiply(recipe how, cria_chunk chunk) {
    const unpacked_strip *strips = chunk.unpacked;
    size_t n_runs = chunk.len / CRIA_RUN_LEN, depth = how.nested ? TILE_BYTES_WIDE : CRIA_RUN_LEN / how.n_groups;
    size_t lookahead_bytes = (size_t)(chunk.next.end - chunk.next.at) / (chunk.n_rows * PANEL_REGS) + 1;
    _Alignas(CRIA_CACHE_LINE) block_inputs inputs;
    tile_sums sums[2 * CHUNK_RUNS];
    configure_tiles(depth);
    for (size_t first = 0; first < chunk.n_rows; first += BLOCK_ROWS) {
        gather_inputs(&chunk, first, inputs);
        if (how.nested) load_block(inputs);
        for (size_t reg = 0; reg < PANEL_REGS; reg++) {
            if (how.nested)
                dot_block(&strips[reg], sums);
            else
                dot_groups(&strips[reg], inputs, n_runs * how.n_groups, depth, sums);
            for (size_t t = 0; t < cria_min(BLOCK_ROWS, chunk.n_rows - first); t++) {
                tile at = {{1, 1}, reg, .row = first + t};
                tile_floats totals;
                look_ahead(&chunk.next, lookahead_bytes);
                load_totals(&chunk, at, totals);
                totals[0][0] =
                    fold_row(how, &strips[reg], inputs_of(&chunk, at.row)->runs, n_runs, sums, t, totals[0][0]);
                store_totals(&chunk, at, totals);
            }
        }
    }
    _tile_release();
}

/* Tiles have taken the weights apart, so outliers read them from the panel. */
static void add_all_outliers(const cria_chunk *chunk, outlier_adder add_outlier) {
    for (size_t row = 0; row < chunk->n_rows; row++) {
        const cria_outliers *list = &inputs_of(chunk, row)->outliers;
        for (size_t i = 0; i < list->len; i++)
            add_outlier(chunk->weights, list->columns[i], list->values[i], chunk->after + row * chunk->after_stride);
    }
}

#define MULTIPLY(name, ...)                                                                                            \
    static void multiply_runs_##name(const cria_chunk *chunk) {                                                        \
        multiply(name, *chunk);                                                                                        \
    }
EACH_RECIPE(MULTIPLY)

#define FUNCTIONS(type, name, block, block_runs, how, stream_rows)                                                     \
    static void unpack_chunk_##name(cria_chunk *chunk) {                                                               \
        unpack_chunk(how, unpack_##name, block_runs, sizeof(cria_block_##block), chunk);                               \
    }                                                                                                                  \
    OUTLIER_ADDER(name, block, block_runs, how)                                                                        \
    static void multiply_##name(const cria_chunk *chunk) {                                                             \
        multiply_runs_##how(chunk);                                                                                    \
        add_all_outliers(chunk, add_outlier_##name);                                                                   \
    }
EACH_TYPE(FUNCTIONS)

#define ENTRY(type, name, block, block_runs, how, stream_rows)                                                         \
    [CRIA_TYPE_##type] = {CRIA_INPUT_SPAN, unpack_chunk_##name, multiply_##name, NULL, 0},
const cria_integer_products cria_amx_products = {{EACH_TYPE(ENTRY)}};
