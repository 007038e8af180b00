/* quant.h: the number formats of tensors. Each is one row of a table. Any thread. */
#pragma once

#include "cria.h"

/* The values are GGUF's. */
typedef enum {
    CRIA_TYPE_F32 = 0,
    CRIA_TYPE_F16 = 1,
    CRIA_TYPE_Q4_0 = 2,
    CRIA_TYPE_Q4_1 = 3,
    CRIA_TYPE_Q5_0 = 6,
    CRIA_TYPE_Q5_1 = 7,
    CRIA_TYPE_Q8_0 = 8,
    CRIA_TYPE_Q2_K = 10,
    CRIA_TYPE_Q3_K = 11,
    CRIA_TYPE_Q4_K = 12,
    CRIA_TYPE_Q5_K = 13,
    CRIA_TYPE_Q6_K = 14,
    CRIA_TYPE_IQ2_XXS = 16,
    CRIA_TYPE_IQ2_XS = 17,
    CRIA_TYPE_IQ3_XXS = 18,
    CRIA_TYPE_IQ1_S = 19,
    CRIA_TYPE_IQ4_NL = 20,
    CRIA_TYPE_IQ3_S = 21,
    CRIA_TYPE_IQ2_S = 22,
    CRIA_TYPE_IQ4_XS = 23,
    CRIA_TYPE_I8 = 24,
    CRIA_TYPE_I16 = 25,
    CRIA_TYPE_I32 = 26,
    CRIA_TYPE_I64 = 27,
    CRIA_TYPE_F64 = 28,
    CRIA_TYPE_IQ1_M = 29,
    CRIA_TYPE_BF16 = 30,
    CRIA_TYPE_TQ1_0 = 34,
    CRIA_TYPE_TQ2_0 = 35,
    CRIA_TYPE_MXFP4 = 39,
    CRIA_TYPE_NVFP4 = 40,
    CRIA_TYPE_Q1_0 = 41,
    CRIA_TYPE_Q2_0 = 42,
    CRIA_TYPE_COUNT,
} cria_type;

typedef struct {
    const char *name; /* "Q4_K" */
    size_t block_len; /* Values in a block. */
    size_t block_bytes;
} cria_type_info;

/* NULL for an id that cria does not know. */
const cria_type_info *cria_type_describe(uint32_t type);
/* Ignores case. False if there is no such type. */
bool cria_type_find(const char *name, cria_type *out);

/* The floats that weights may have. */
static inline bool cria_type_is_float(cria_type type) {
    return type == CRIA_TYPE_F32 || type == CRIA_TYPE_F16 || type == CRIA_TYPE_BF16;
}

/* In these three, n_values is a multiple of the block length, and blocks need no alignment. */
size_t cria_type_bytes(cria_type type, size_t n_values);
void cria_type_decode(cria_type type, const void *blocks, size_t n_values, float *out);
/* For F32, F16, BF16, Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K and Q6_K. */
void cria_type_encode(cria_type type, const float *values, size_t n_values, void *out);
