/* product_shorts.h: products of F16 and BF16 weights in 16-bit integers, which take half the multiplications of floats.
 * Weights are rounded each time that they are unpacked, so it pays only for many rows. */
#pragma once

#include "backend/cpu/kernels/product.h"

enum { CRIA_SHORT_BLOCK_LEN = 128 };

/* Prepared activations. Value i is step * codes[i]. A row's last block is filled up with zeros. */
typedef struct {
    int16_t codes[CRIA_SHORT_BLOCK_LEN];
    float step;
} cria_short_block;

static inline bool cria_input_is_short(cria_input_format format) {
    return format.block_len == CRIA_SHORT_BLOCK_LEN;
}

/* Changes nothing for the other types. */
static inline void cria_matrix_use_shorts(cria_matrix *matrix) {
    if (matrix->type == CRIA_TYPE_F16 || matrix->type == CRIA_TYPE_BF16)
        matrix->input = (cria_input_format){.block_len = CRIA_SHORT_BLOCK_LEN};
}

typedef struct {
    void (*prepare)(const float *values, size_t len, cria_short_block *out);
    cria_product_kernel of[CRIA_TYPE_COUNT];
} cria_short_products;

CRIA_DECLARE_KERNELS(cria_short_products);
