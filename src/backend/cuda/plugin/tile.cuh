/* tile.cuh: a block of threads' share of a product. In the grid, x is the tile of rows, z the group, and y the outputs,
 * over all the matrices. With experts, the tile's rows are pairs from one group. */
#pragma once

#include "backend/cuda/plugin/item.cuh"

using Product = cria_cuda_product;
constexpr int PANEL = CRIA_CUDA_PANEL_LEN;

/* Turing's smaller products need more registers. */
#define USUAL_BLOCKS_PER_SM (is_ampere_or_later() ? 2 : 1)
/* So does this recipe on Blackwell. */
#define IS_CRAMPED(Recipe) (compiled_capability() >= 100 && std::is_same_v<Recipe, NestedRuns>)

/* The items of 16 outputs. */
struct Panel {
    const cria_cuda_format &format;
    const void *matrix;
    const char *first_item;
    int n_blocks;

    __device__ Item operator[](int block) const {
        return Item(format, matrix, first_item + block * format.item_bytes);
    }

    /* By a warp. Waiting for weights in registers would cost a block on each SM. */
    __device__ void prefetch(int block) const {
        constexpr int LINE_BYTES = 128;
        if (block >= n_blocks) return;
        const char *item = first_item + block * format.item_bytes;
#pragma unroll 1
        for (int at = lane_afresh() * LINE_BYTES; at < format.item_bytes; at += WARP * LINE_BYTES)
            prefetch_l2(item + at);
    }
};

struct Tile {
    const Product &p;
    const cria_cuda_matrix *matrix;
    int expert, first_row, n_rows; /* There may be none. */
    int first_output;

    __device__ Tile(const Product &product, int all_rows, int most_rows, int most_outputs) : p(product) {
        cria_cuda_group group = p.routing.groups ? p.routing.groups[blockIdx.z] : cria_cuda_group{0, 0, all_rows};
        int skipped = blockIdx.x * most_rows, part = blockIdx.y;
        expert = group.expert, first_row = group.first + skipped, n_rows = min(group.len - skipped, most_rows);
        for (matrix = p.matrices; part >= ceil_div(matrix->n_outputs, most_outputs); matrix++)
            part -= ceil_div(matrix->n_outputs, most_outputs);
        first_output = part * most_outputs;
    }

    /* Rows past the last repeat it. */
    __device__ int pair(int row) const {
        int index = first_row + min(row, n_rows - 1);
        return p.routing.pairs ? p.routing.pairs[index] : index;
    }

    __device__ int count_blocks() const {
        return ceil_div(p.n_inputs, CRIA_CUDA_BLOCK_LEN);
    }

    /* A row is `len` of these. */
    template <class T> __device__ const T *input(int row, int len) const {
        return static_cast<const T *>(p.input) + (size_t)(pair(row) / p.pairs_per_input) * len;
    }

    __device__ const cria_cuda_input *blocks_of(int row) const {
        return input<cria_cuda_input>(row, count_blocks());
    }

    /* Panels past the last repeat it. */
    __device__ Panel panel(int output) const {
        int n_panels = ceil_div(matrix->n_outputs, PANEL);
        size_t index = (size_t)expert * n_panels + min((first_output + output) / PANEL, n_panels - 1);
        return {p.format, matrix->weights, Item::address(p.format, matrix->weights, index * count_blocks()),
                count_blocks()};
    }

    /* What the row's sums are to be multiplied by. */
    __device__ float norm_factor(int row) const {
        if (!p.ends_norm) return 1;
        const cria_cuda_input *blocks = blocks_of(row);
        float squares = 0;
#pragma unroll 8
        for (int block = 0; block < count_blocks(); block++) squares += blocks[block].measures.squares;
        return 1 / sqrtf(squares / (float)p.n_inputs + p.norm_epsilon);
    }

    /* For a row that exists. */
    __device__ float *results_of(int row) const {
        return matrix->out + (size_t)pair(row) * matrix->n_outputs;
    }

    __device__ void write(float *results, int output, float sum) const {
        output += first_output;
        if (output >= matrix->n_outputs) return;
        results[output] = matrix->bias ? sum + matrix->bias[(size_t)expert * matrix->n_outputs + output] : sum;
    }
};

/* The grid that Tile expects. */
inline dim3 grid_for(const Product &p, int n_rows, int tile_rows, int tile_outputs) {
    int n_parts = 0;
    for (int m = 0; m < p.n_matrices; m++) n_parts += ceil_div(p.matrices[m].n_outputs, tile_outputs);
    if (!p.routing.groups) return dim3(ceil_div(n_rows, tile_rows), n_parts);
    int n_groups = cria_cuda_most_groups(n_rows * p.routing.k, p.routing.n_experts);
    int most_per_expert = n_rows * ceil_div(p.routing.k, p.routing.n_experts); /* All heads may share one matrix. */
    return dim3(ceil_div(min(most_per_expert, (int)CRIA_CUDA_GROUP_LEN), tile_rows), n_parts, n_groups);
}
