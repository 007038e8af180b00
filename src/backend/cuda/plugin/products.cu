/* Matrix products, straight from the quantised blocks. A block of threads takes a tile of rows and some outputs of one
 * matrix. With experts, the tile's rows are pairs from one group. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/types.cuh"

#include <type_traits>

namespace {

using Product = cria_cuda_product;
constexpr int PANEL = CRIA_CUDA_PANEL_LEN, N_WARPS = 8, N_THREADS = N_WARPS * WARP;

/* ---- Routing ---- */

struct RoutingShared {
    int n_placed, n_groups, next[CRIA_CUDA_MAX_EXPERTS];
};

/* One block. The order of groups and pairs is left to chance, since no result depends on its neighbours. */
__global__ void route(cria_cuda_routing r, int n_pairs) {
    RoutingShared &s = shared<RoutingShared>();
    for (int i = threadIdx.x; i < r.n_experts; i += blockDim.x) s.next[i] = 0;
    for (int i = threadIdx.x; i < cria_cuda_most_groups(n_pairs, r.n_experts); i += blockDim.x) r.groups[i] = {};
    if (threadIdx.x == 0) s.n_placed = s.n_groups = 0;
    __syncthreads();
    for (int pair = threadIdx.x; pair < n_pairs; pair += blockDim.x) atomicAdd(&s.next[r.choices[pair]], 1);
    __syncthreads();
    for (int expert = threadIdx.x; expert < r.n_experts; expert += blockDim.x) {
        int len = s.next[expert], first = s.next[expert] = atomicAdd(&s.n_placed, len);
        for (int i = 0; i < len; i += CRIA_CUDA_GROUP_LEN)
            r.groups[atomicAdd(&s.n_groups, 1)] = {expert, first + i, min(len - i, (int)CRIA_CUDA_GROUP_LEN)};
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < n_pairs; pair += blockDim.x)
        r.pairs[atomicAdd(&s.next[r.choices[pair]], 1)] = pair;
}

/* ---- A block's share: x is the tile of rows, z the group, and y the outputs, over all the matrices ---- */

struct Tile {
    const Product &p;
    cria_cuda_matrix matrix;
    int expert, first_row, n_rows; /* There may be none. */
    int first_output;

    __device__ Tile(const Product &product, int all_rows, int most_rows, int most_outputs) : p(product) {
        cria_cuda_group group = p.routing.groups ? p.routing.groups[blockIdx.z] : cria_cuda_group{0, 0, all_rows};
        int skipped = blockIdx.x * most_rows, part = blockIdx.y, m = 0;
        expert = group.expert, first_row = group.first + skipped, n_rows = min(group.len - skipped, most_rows);
        for (; part >= ceil_div(p.matrices[m].n_outputs, most_outputs); m++)
            part -= ceil_div(p.matrices[m].n_outputs, most_outputs);
        matrix = p.matrices[m], first_output = part * most_outputs;
    }

    /* Rows past the last repeat it. */
    __device__ int pair(int row) const {
        int index = first_row + min(row, n_rows - 1);
        return p.routing.pairs ? p.routing.pairs[index] : index;
    }

    __device__ int count_blocks() const {
        return ceil_div(p.n_inputs, CRIA_CUDA_BLOCK_LEN);
    }

    /* A row is `len` items. */
    template <class Item> __device__ const Item *input(int row, int len) const {
        return static_cast<const Item *>(p.input) + (size_t)(pair(row) / p.pairs_per_input) * len;
    }

    /* Panels past the last repeat it. */
    template <class Type> __device__ const typename Type::Block *panel(int output) const {
        int n_panels = ceil_div(matrix.n_outputs, PANEL);
        size_t index = (size_t)expert * n_panels + min((first_output + output) / PANEL, n_panels - 1);
        return static_cast<const typename Type::Block *>(matrix.weights) + index * count_blocks();
    }

    __device__ void write(int row, int output, float sum) const {
        output += first_output;
        if (row >= n_rows || output >= matrix.n_outputs) return;
        if (matrix.bias) sum += matrix.bias[(size_t)expert * matrix.n_outputs + output];
        matrix.out[(size_t)pair(row) * matrix.n_outputs + output] = sum;
    }
};

/* ---- Few rows: reading the weights is all that counts ---- */

constexpr int FEW_ROWS = 8;

struct Terms {
    float of[N_WARPS][FEW_ROWS][PANEL + 4]; /* The padding avoids bank conflicts. */
};

/* One panel. In each round, every warp finds the terms of one block; then a thread for each result adds them up. */
template <class Type>
__global__ void __launch_bounds__(N_THREADS) multiply_few_rows(const __grid_constant__ Product p, int n_rows) {
    using Input = typename Type::Input;
    Tile tile(p, n_rows, FEW_ROWS, PANEL);
    if (tile.n_rows <= 0) return;
    Terms &terms = shared<Terms>();
    int n_blocks = tile.count_blocks(), g = this_quad(), t = lane_in_quad();
    int row = threadIdx.x / PANEL, output = threadIdx.x % PANEL;
    const typename Type::Block *panel = tile.panel<Type>(0);
    const Input *supplied = tile.input<Input>(g, n_blocks);
    const Input *even = tile.input<Input>(2 * t, n_blocks), *odd = tile.input<Input>(2 * t + 1, n_blocks);

    auto next = panel[min(this_warp(), n_blocks - 1)].load();
    float sum = 0;
    for (int first = 0; first < n_blocks; first += count_warps()) {
        int block = first + this_warp();
        if (block < n_blocks) {
            float found[4];
            Type(next).find_terms({supplied + block, {even + block, odd + block}}, found);
            UNROLLED (i, 4) terms.of[this_warp()][2 * t + i % 2][g + i / 2 * 8] = found[i];
        }
        if (block + count_warps() < n_blocks) next = panel[block + count_warps()].load();
        __syncthreads();
        if (row < tile.n_rows)
            for (int i = 0; i < min(count_warps(), n_blocks - first); i++) sum += terms.of[i][row][output];
        __syncthreads();
    }
    tile.write(row, output, sum);
}

/* ---- Many rows: each warp unpacks a panel's block once, for all the rows in shared memory ---- */

template <class Input> struct Staged {
    static constexpr int N_ROWS = std::is_same<Input, cria_cuda_half_input>::value ? 32 : 64;
    Input blocks[2][N_ROWS]; /* One is in use while the next arrives. */
    const Input *sources[N_ROWS];

    __device__ void fetch(int block, int n_rows) {
        constexpr int PIECES = sizeof(Input) / sizeof(uint4);
        for (int i = threadIdx.x; i < n_rows * PIECES; i += N_THREADS)
            start_copy(reinterpret_cast<uint4 *>(blocks[block % 2]) + i,
                       reinterpret_cast<const uint4 *>(sources[i / PIECES] + block) + i % PIECES);
    }
};

template <class Type>
__global__ void __launch_bounds__(N_THREADS) multiply_many_rows(const __grid_constant__ Product p, int n_rows) {
    using Input = typename Type::Input;
    constexpr int N_ROWS = Staged<Input>::N_ROWS;
    Tile tile(p, n_rows, N_ROWS, N_WARPS * PANEL);
    if (tile.n_rows <= 0) return;
    Staged<Input> &staged = shared<Staged<Input>>();
    int n_blocks = tile.count_blocks(), n_staged = 8 * ceil_div(tile.n_rows, 8), g = this_quad(), t = lane_in_quad();
    if (threadIdx.x < N_ROWS) staged.sources[threadIdx.x] = tile.input<Input>(threadIdx.x, n_blocks);
    __syncthreads();
    staged.fetch(0, n_staged);

    const typename Type::Block *panel = tile.panel<Type>(this_warp() * PANEL);
    auto next = panel[0].load();
    float sums[N_ROWS / 8][4] = {};
    for (int block = 0; block < n_blocks; block++) {
        finish_copies();
        Type weights(next);
        if (block + 1 < n_blocks) staged.fetch(block + 1, n_staged), next = panel[block + 1].load();
        UNROLLED (n, N_ROWS / 8) {
            if (8 * n >= n_staged) break;
            const Input *rows = staged.blocks[block % 2] + 8 * n;
            float terms[4];
            weights.find_terms({rows + g, {rows + 2 * t, rows + 2 * t + 1}}, terms);
            UNROLLED (i, 4) sums[n][i] += terms[i];
        }
    }
    UNROLLED (n, N_ROWS / 8)
        UNROLLED (i, 4) tile.write(8 * n + 2 * t + i % 2, this_warp() * PANEL + g + i / 2 * 8, sums[n][i]);
}

/* ---- F32, as in routers, and experts of a type without kernels: a warp for each output, in floats ---- */

struct LaneSums {
    float of[FEW_ROWS][N_WARPS][WARP + 1];
};

template <bool IS_F32>
__global__ void __launch_bounds__(N_THREADS) multiply_floats(const __grid_constant__ Product p, int n_rows) {
    Tile tile(p, n_rows, FEW_ROWS, N_WARPS);
    if (tile.n_rows <= 0) return;
    LaneSums &sums = shared<LaneSums>();
    size_t output = min(tile.first_output + this_warp(), tile.matrix.n_outputs - 1);
    output += (size_t)tile.expert * tile.matrix.n_outputs;
    PlainRow weights(tile.matrix.weights, output);
    const float *inputs[FEW_ROWS];
    float own[FEW_ROWS] = {};
    UNROLLED (row, FEW_ROWS) inputs[row] = tile.input<float>(row, p.n_inputs);
#pragma unroll(IS_F32 ? 4 : 1)
    for (int i = this_lane(); i < p.n_inputs; i += WARP) {
        float weight = IS_F32 ? weights.as<float>()[i] : weights[i];
        UNROLLED (row, FEW_ROWS)
            if (row < tile.n_rows) own[row] = fmaf(weight, inputs[row][i], own[row]);
    }
    UNROLLED (row, FEW_ROWS) sums.of[row][this_warp()][this_lane()] = own[row];
    __syncthreads();
    int row = threadIdx.x / N_WARPS;
    if (row >= tile.n_rows) return;
    float sum = 0;
    UNROLLED (lane, WARP) sum += sums.of[row][threadIdx.x % N_WARPS][lane];
    tile.write(row, threadIdx.x % N_WARPS, sum);
}

/* ---- Launching. Every choice made here gives the same bits. ---- */

dim3 grid_for(const Product &p, int n_rows, int tile_rows, int tile_outputs) {
    int n_parts = 0;
    for (int m = 0; m < p.n_matrices; m++) n_parts += ceil_div(p.matrices[m].n_outputs, tile_outputs);
    if (!p.routing.groups) return dim3(ceil_div(n_rows, tile_rows), n_parts);
    int n_groups = cria_cuda_most_groups(n_rows * p.routing.k, p.routing.n_experts);
    int most_per_expert = n_rows * ceil_div(p.routing.k, p.routing.n_experts); /* All heads may share one matrix. */
    return dim3(ceil_div(min(most_per_expert, (int)CRIA_CUDA_GROUP_LEN), tile_rows), n_parts, n_groups);
}

template <class Type> void multiply(const Launcher &launch, const Product &p, Type *) {
    using Shared = Staged<typename Type::Input>;
    static_assert(sizeof(Shared) <= CRIA_CUDA_TILE_SHARED_BYTES);
    int n_rows = launch.n_rows, rows_per_matrix = n_rows * p.routing.k / max(p.routing.n_experts, 1);
    if (p.method == CRIA_CUDA_ALL_KERNELS && rows_per_matrix > (p.routing.groups ? FEW_ROWS : 4 * FEW_ROWS)) {
        dim3 grid = grid_for(p, n_rows, Shared::N_ROWS, N_WARPS * PANEL);
        launch(multiply_many_rows<Type>, grid, N_THREADS, sizeof(Shared), p, n_rows);
    } else {
        int n_threads = p.n_inputs > 4 * CRIA_CUDA_BLOCK_LEN ? N_THREADS : FEW_ROWS * PANEL;
        launch(multiply_few_rows<Type>, grid_for(p, n_rows, FEW_ROWS, PANEL), n_threads, sizeof(Terms), p, n_rows);
    }
}

void multiply(const Launcher &launch, const Product &p, PlainRow *) {
    launch(p.type == CRIA_TYPE_F32 ? multiply_floats<true> : multiply_floats<false>,
           grid_for(p, launch.n_rows, FEW_ROWS, N_WARPS), N_THREADS, sizeof(LaneSums), p, launch.n_rows);
}

} // namespace

void run_routing(const Launcher &launch, const cria_cuda_routing &routing) {
    launch(route, dim3(1), N_THREADS, sizeof(RoutingShared), routing, launch.n_rows * routing.k);
}

void run_product(const Launcher &launch, const cria_cuda_product &p) {
    if (p.method == CRIA_CUDA_CUBLAS) return run_cublas_product(launch, p);
    with_type(p.type, [&](auto *type) { multiply(launch, p, type); });
}
