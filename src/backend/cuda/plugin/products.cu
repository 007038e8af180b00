/* Matrix products: the routing of experts, the product in floats, and the choice among the kernels for other types. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/tile.cuh"

namespace {

constexpr int N_WARPS = 8, N_THREADS = N_WARPS * WARP;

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

/* ---- F32, as in routers: a warp for each output, in floats ---- */

constexpr int N_ROWS = 8;

struct LaneSums {
    float of[N_ROWS][N_WARPS][WARP + 1];
};

__global__ void __launch_bounds__(N_THREADS) multiply_floats(const __grid_constant__ Product p, int n_rows) {
    Tile tile(p, n_rows, N_ROWS, N_WARPS);
    if (tile.n_rows <= 0) return;
    LaneSums &sums = shared<LaneSums>();
    size_t output = min(tile.first_output + this_warp(), tile.matrix->n_outputs - 1);
    output += (size_t)tile.expert * tile.matrix->n_outputs;
    const float *weights = static_cast<const float *>(tile.matrix->weights) + output * p.n_inputs, *inputs[N_ROWS];
    float own[N_ROWS] = {};
    UNROLLED (row, N_ROWS) inputs[row] = tile.input<float>(row, p.n_inputs);
#pragma unroll 4
    for (int i = this_lane(); i < p.n_inputs; i += WARP)
        UNROLLED (row, N_ROWS)
            if (row < tile.n_rows) own[row] = fmaf(weights[i], inputs[row][i], own[row]);
    UNROLLED (row, N_ROWS) sums.of[row][this_warp()][this_lane()] = own[row];
    __syncthreads();
    int row = threadIdx.x / N_WARPS;
    if (row >= tile.n_rows) return;
    float sum = 0;
    UNROLLED (lane, WARP) sum += sums.of[row][threadIdx.x % N_WARPS][lane];
    tile.write(tile.results_of(row), threadIdx.x % N_WARPS, sum);
}

/* ---- Choosing a tile ---- */

/* It takes experts to be chosen equally often. */
bool has_enough_work(const Launcher &launch, const Product &p, const cria_cuda_tile &tile) {
    int n_matrices = max(p.routing.n_experts, 1), n_rows = launch.n_rows * p.routing.k / n_matrices;
    float n_blocks = (float)ceil_div(n_rows, tile.n_rows) * n_matrices * grid_for(p, 1, 1, tile.n_outputs).y;
    return n_rows >= tile.least_rows && n_blocks >= tile.least_blocks_per_sm * launch.queue.n_sms;
}

/* NULL for the last, which has a kernel of its own. */
const cria_cuda_tile *choose_tile(const Launcher &launch, const Product &p) {
    int forced = launch.step.forced_tile - 1;
    for (int i = max(forced, 0); p.method == CRIA_CUDA_ALL_KERNELS && i < CRIA_CUDA_TILE_COUNT - 1; i++) {
        const cria_cuda_tile &tile = cria_cuda_tiles[i];
        if (can_take_many_rows(launch, p, tile) && (forced >= 0 || has_enough_work(launch, p, tile))) return &tile;
    }
    return nullptr;
}

} // namespace

void run_routing(const Launcher &launch, const cria_cuda_routing &routing) {
    launch(route, dim3(1), N_THREADS, sizeof(RoutingShared), routing, launch.n_rows * routing.k);
}

void run_product(const Launcher &launch, const cria_cuda_product &p) {
    if (p.method == CRIA_CUDA_CUBLAS) return run_cublas_product(launch, p);
    if (p.format.type == CRIA_TYPE_F32)
        return launch(multiply_floats, grid_for(p, launch.n_rows, N_ROWS, N_WARPS), N_THREADS, sizeof(LaneSums), p,
                      launch.n_rows);
    const cria_cuda_tile *tile = choose_tile(launch, p);
    tile ? run_product_of_many_rows(launch, p, *tile) : run_product_of_few_rows(launch, p);
}
