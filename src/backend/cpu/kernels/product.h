/* product.h: what matrix.c asks of each level to multiply panels by rows.
 *
 * A few rows stream through the panels as they are. With more, a chunk of columns is unpacked into the first-level
 * cache and then meets all the rows, tile by tile, while the next chunk is fetched. Both add up in the same order. */
#pragma once

#include "backend/cpu/matrix.h"

enum {
    CRIA_STRIP_ROWS = 16,
    CRIA_RUN_LEN = 32,
    CRIA_SPAN_RUNS = CRIA_INPUT_SPAN / CRIA_RUN_LEN,
    CRIA_MAX_OUTLIERS = 7,
    CRIA_UNPACKED_BYTES = 42 << 10,
    CRIA_STREAM_ROWS = 8, /* More would have to be split, and unpacking once for all of them costs less. */
    CRIA_AMX_ROWS = 16,
    CRIA_CACHE_LINE = 64,
    /* How far prefetching leads. It must be well over a strip's block. On Zen 4, 4 or 8 KiB cost 5 to 15% more time. */
    CRIA_AHEAD_BYTES = 6 << 10,
};

/* Into the second-level cache. The first has few requests in flight, and drops those that it has no room for: on Zen 4
 * that costs up to half of the speed. */
static inline void cria_prefetch_weights(const uint8_t *at) {
    __builtin_prefetch(at, 0, 2);
}

/* Where the field at `offset` in a Q6_K block goes in a strip. The file's order is far from the order of use, and on
 * Zen 4 reading to and fro costs a tenth of the bandwidth. So d and the scales come first, and each word of high bits
 * follows the first word of codes that needs it. */
static inline __attribute__((always_inline)) size_t cria_q6_k_place(size_t offset) {
    enum { HIGH = 128, SCALES = 192, D = 208, FIRST_WORD = 18, HALF_WORDS = 24 };
    if (offset >= SCALES) return offset == D ? 0 : 2 + offset - SCALES;
    size_t word = offset % HIGH / 4;
    if (offset >= HIGH) return FIRST_WORD + 4 * (word / 8 * HALF_WORDS + word % 8 * 2 + 1);
    return FIRST_WORD + 4 * (word / 16 * HALF_WORDS + (word % 16 < 8 ? word % 8 * 2 : 8 + word % 16));
}

/* 32 prepared activations. Value i is d * codes[i]. */
typedef struct {
    int8_t codes[CRIA_RUN_LEN];
    float d;
    /* Minus the sum of the first 16 codes, of the last 16 and of all, times the format's sum_factor. Each is
     * one lane of the level's partial sums. */
    int32_t minus_sum[3];
    int16_t minus_sum_pair[2]; /* The last of those for the run before and this one. Only odd runs need it. */
} cria_input_run;

/* Activations so large that a scale which fitted them would lose their neighbours. They stay floats, and have code 0.
 */
typedef struct {
    float values[CRIA_MAX_OUTLIERS];
    uint8_t columns[CRIA_MAX_OUTLIERS], len;
} cria_outliers;

/* 256 prepared activations. A row's last span is filled up with zeros. */
typedef struct {
    cria_outliers outliers;
    cria_input_run runs[CRIA_SPAN_RUNS];
} cria_input_span;

/* Weights that are yet to be prefetched. */
typedef struct {
    const uint8_t *at, *end;
} cria_lookahead;

/* Some columns of one panel, and the rows to multiply them by. */
typedef struct {
    const uint8_t *weights;     /* At the first column. */
    size_t first, len;          /* The columns. */
    const uint8_t *const *rows; /* Prepared, from column 0. Readable a few entries past the end. */
    size_t n_rows;
    /* Each row's 64 totals, without and with these columns. They may be the same memory. */
    const float *before;
    float *after;
    size_t before_stride, after_stride;
    void *unpacked; /* CRIA_UNPACKED_BYTES. */
    cria_lookahead next;
} cria_chunk;

typedef struct {
    size_t chunk_len;                          /* The most columns that `unpack` takes. */
    void (*unpack)(cria_chunk *chunk);         /* Moves `next` on. */
    void (*multiply)(const cria_chunk *chunk); /* What `unpack` left. */
    void (*stream)(const cria_chunk *chunk);   /* Both at once, for all columns. Optional. */
    size_t stream_rows;                        /* The most that `stream` takes. */
} cria_product_kernel;

typedef struct {
    cria_product_kernel of[CRIA_TYPE_COUNT];
} cria_float_products, cria_integer_products;

typedef struct {
    cria_input_format (*format_for)(cria_type quantised); /* The same at every level. */
    void (*quantise)(cria_input_format format, const float *values, size_t len, cria_input_span *out);
} cria_input_kernels;

CRIA_DECLARE_KERNELS(cria_float_products);
CRIA_DECLARE_KERNELS(cria_integer_products);
CRIA_DECLARE_KERNELS(cria_input_kernels);
extern const cria_integer_products cria_amx_products; /* For CRIA_AMX_ROWS rows or more. Only x86 has it. */
