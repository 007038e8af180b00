/* product.h: what matrix.c asks of each level to multiply panels by rows.
 *
 * One row streams through the panels as they are. With more, a chunk of columns is unpacked into the first-level cache
 * and then meets all the rows, tile by tile, while the next chunk is fetched. Both add up in the same order. */
#pragma once

#include "backend/cpu/matrix.h"

enum {
    CRIA_STRIP_ROWS = 16,
    CRIA_RUN_LEN = 32,
    CRIA_UNPACKED_BYTES = 42 << 10,
    CRIA_AMX_ROWS = 16,
    CRIA_CACHE_LINE = 64,
    /* How far prefetching leads. It must be well over a strip's block, whose fields are not read in order. On Zen 4,
     * 10 to 16 KiB are best. */
    CRIA_AHEAD_BYTES = 12 << 10,
};

/* Into the second-level cache. The first has few requests in flight, and drops those that it has no room for: on Zen 4
 * that halves the speed of Q6_K, and of every type for two to eight rows. */
static inline void cria_prefetch_weights(const uint8_t *at) {
    __builtin_prefetch(at, 0, 2);
}

/* 32 prepared activations. Value i is d * codes[i]. */
typedef struct {
    int8_t codes[CRIA_RUN_LEN];
    float d;
    /* Minus the sum of the first 16 codes, of the last 16 and of all, each as one lane of the level's partial sums. */
    int32_t minus_sum[3];
    int16_t minus_sum_pair[2]; /* The last of those for the run before and this one. Only odd runs need it. */
} cria_input_run;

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
    void (*stream)(const cria_chunk *chunk);   /* Both at once, for one row and all columns. Optional. */
} cria_product_kernel;

typedef struct {
    cria_product_kernel of[CRIA_TYPE_COUNT];
} cria_float_products, cria_integer_products;

typedef struct {
    void (*quantise)(cria_input_format format, const float *values, size_t len, cria_input_run *out);
} cria_input_kernels;

CRIA_DECLARE_KERNELS(cria_float_products);
CRIA_DECLARE_KERNELS(cria_integer_products);
CRIA_DECLARE_KERNELS(cria_input_kernels);
extern const cria_integer_products cria_amx_products; /* For CRIA_AMX_ROWS rows or more. Only x86 has it. */
