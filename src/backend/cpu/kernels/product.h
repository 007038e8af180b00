/* product.h: what matrix.c asks of each level to multiply panels by rows.
 *
 * One row streams through the panels as they are. With more, a chunk of columns is unpacked into the first-level cache
 * and then meets all the rows, tile by tile, while the next chunk is fetched. Both add up in the same order. */
#pragma once

#include "backend/cpu/matrix.h"

enum {
    CRIA_RUN_LEN = 32,
    CRIA_GROUP_OUTPUTS = CRIA_PANEL_GROUP * CRIA_PANEL_ROWS,
    CRIA_UNPACKED_BYTES = 32 << 10,
    CRIA_CACHE_LINE = 64,
};

/* 32 prepared activations. Value i is d * codes[i]. */
typedef struct {
    int8_t codes[CRIA_RUN_LEN];
    float d;
    /* Minus the sum of the first 16 codes, of the last 16 and of all, each as one lane of the level's partial sums. */
    int32_t minus_sum[3];
} cria_input_run;

/* Where the next chunk lies in each panel of its group, and how much of that has been asked for. */
typedef struct {
    const uint8_t *first;
    size_t panel_bytes, size_bytes, done_bytes;
} cria_lookahead;

/* Some columns of a group of panels, and the rows to multiply them by. */
typedef struct {
    const uint8_t *panels[CRIA_PANEL_GROUP]; /* At the first column. A short group repeats its last panel. */
    size_t first, len;                       /* The columns. */
    const uint8_t *const *rows;              /* Prepared, from column 0. Readable a few entries past the end. */
    size_t n_rows;
    float (*totals)[CRIA_GROUP_OUTPUTS]; /* One for each row, which the products are added to. */
    void *unpacked;                      /* CRIA_UNPACKED_BYTES. */
    cria_lookahead next;
} cria_chunk;

typedef struct {
    size_t chunk_len; /* The most columns that `unpack` takes. */
    void (*unpack)(const cria_chunk *chunk);
    void (*multiply)(const cria_chunk *chunk); /* What `unpack` left. */
    void (*stream)(const cria_chunk *chunk);   /* Both at once, for one row and all columns. Optional. */
} cria_product_kernel;

typedef struct {
    cria_product_kernel of[CRIA_TYPE_COUNT];
} cria_float_products, cria_integer_products;

typedef struct {
    /* Quantises values to runs, with one scale for each block. */
    void (*quantise)(const float *values, size_t len, size_t block_len, cria_input_run *out);
} cria_input_kernels;

CRIA_DECLARE_KERNELS(cria_float_products);
CRIA_DECLARE_KERNELS(cria_integer_products);
CRIA_DECLARE_KERNELS(cria_input_kernels);
