/* tiles.h: how much of a product one block of threads takes. Every tile gives the same bits, so only timing can choose
 * between them, and `make check-gpu` times them all. The thresholds are estimates that no GPU has confirmed. */
#pragma once

typedef struct {
    int n_rows, n_outputs;
    int least_rows;            /* For each matrix. */
    float least_blocks_per_sm; /* With fewer, too much of the device would be idle. */
} cria_cuda_tile;

/* A product takes the first that it has enough work for, and that its type and the device allow. In the last, a block's
 * warps share out the inputs. In the others each warp has 16 outputs of its own. */
// clang-format off
static const cria_cuda_tile cria_cuda_tiles[] = {
    {128, 128, 97, 1.5F}, /* Only for F16 and BF16. */
    { 64, 128, 33, 1.5F},
    { 32, 128, 17, 1.5F},
    { 32,  64, 17, 1.5F},
    { 16,  64,  9, 1.2F},
    {  8,  16,  0, 0},
};
// clang-format on

enum { CRIA_CUDA_TILE_COUNT = sizeof cria_cuda_tiles / sizeof *cria_cuda_tiles };
