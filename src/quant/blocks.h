/* blocks.h: the quantised types' blocks as GGUF stores them, and the tables that belong to the formats.
 * Every field is bytes, so a block needs no alignment. Wider numbers are little-endian; d, dmin and m are halves.
 * quant.c says what the fields mean. */
#pragma once

#include <stdint.h>

// clang-format off
typedef struct { uint8_t d[2], codes[16]; } cria_block_q1_0;
typedef struct { uint8_t d[2], codes[16]; } cria_block_q2_0;
typedef struct { uint8_t d[2], codes[16]; } cria_block_q4_0; /* And IQ4_NL. */
typedef struct { uint8_t d[2], m[2], codes[16]; } cria_block_q4_1;
typedef struct { uint8_t d[2], high[4], codes[16]; } cria_block_q5_0;
typedef struct { uint8_t d[2], m[2], high[4], codes[16]; } cria_block_q5_1;
typedef struct { uint8_t d[2]; int8_t codes[32]; } cria_block_q8_0;
typedef struct { uint8_t exponent[1], codes[16]; } cria_block_mxfp4;
typedef struct { uint8_t scales[4], codes[32]; } cria_block_nvfp4;

typedef struct { uint8_t scales[16], codes[64], d[2], dmin[2]; } cria_block_q2_k;
typedef struct { uint8_t high[32], codes[64], scales[12], d[2]; } cria_block_q3_k;
typedef struct { uint8_t d[2], dmin[2], scales[12], codes[128]; } cria_block_q4_k;
typedef struct { uint8_t d[2], dmin[2], scales[12], high[32], codes[128]; } cria_block_q5_k;
typedef struct { uint8_t codes[128], high[64]; int8_t scales[16]; uint8_t d[2]; } cria_block_q6_k;
typedef struct { uint8_t d[2], high_scales[2], scales[4], codes[128]; } cria_block_iq4_xs;
typedef struct { uint8_t trits[52], d[2]; } cria_block_tq1_0;
typedef struct { uint8_t codes[64], d[2]; } cria_block_tq2_0;

typedef struct { uint8_t d[2], indices[32], details[16]; } cria_block_iq1_s;
typedef struct { uint8_t indices[32], details[16], scales[8]; } cria_block_iq1_m;
typedef struct { uint8_t d[2], runs[64]; } cria_block_iq2_xxs;
typedef struct { uint8_t d[2], points[64], scales[8]; } cria_block_iq2_xs;
typedef struct { uint8_t d[2], indices[32], signs[32], high[8], scales[8]; } cria_block_iq2_s;
typedef struct { uint8_t d[2], indices[64], details[32]; } cria_block_iq3_xxs;
typedef struct { uint8_t d[2], indices[64], high[8], signs[32], scales[4]; } cria_block_iq3_s;
// clang-format on

/* What a 4-bit code stands for. FP4's numbers are doubled to make them whole. */
static const int8_t cria_iq4_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t cria_fp4_values[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* The IQ1, IQ2 and IQ3 types store indices into a grid of points with 8, 8 and 4 coordinates. The first four lie in
 * nibbles 0, 2, 1 and 3, an order that is cheap to spread over bytes. Of eight, each nibble holds two: i and 4 + i. */
extern const uint16_t cria_iq1_grid[2048];
extern const uint16_t cria_iq2_xxs_grid[256], cria_iq2_xs_grid[512], cria_iq2_s_grid[1024];
extern const uint16_t cria_iq3_xxs_grid[256], cria_iq3_s_grid[512];

/* What a coordinate stands for, at [coordinate + 8 * sign bit]. IQ1's are eighths: -1, 0 or 1, plus or minus 1/8. */
static const int8_t cria_iq1_values[16] = {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
static const int8_t cria_iq2_values[16] = {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
static const int8_t cria_iq3_xxs_values[16] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
static const int8_t cria_iq3_s_values[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
