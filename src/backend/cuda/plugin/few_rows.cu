/* The product for few rows, where reading the weights is all that counts. A block of threads takes one panel. In each
 * round, every warp finds the terms of one block of inputs; then a thread for each result adds them up. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/tail.cuh"
#include "backend/cuda/plugin/tile.cuh"
#include "backend/cuda/plugin/unpack.cuh"

namespace {

constexpr int N_ROWS = 8, N_WARPS = 8, BLOCK = CRIA_CUDA_BLOCK_LEN;

using Terms = float[2][N_ROWS][PANEL + 4]; /* Of a block: [pass][row][output]. The padding avoids bank conflicts. */

struct Shared {
    Terms terms[N_WARPS];
    const cria_cuda_input *sources[N_ROWS];
    float factors[N_ROWS];
};

/* A tensor core takes eight columns, so with up to four rows the second pass rides in the spare ones. */
template <class Recipe> __device__ void find_terms(const Tile &tile, const Item &item, int block, Terms &out) {
    bool rides = !Recipe::IS_HALVES && tile.n_rows <= N_ROWS / 2;
    auto row_in = [=](int column) { return rides ? column / 2 : column; };
    auto input_in = [&](int column) { return shared<Shared>().sources[row_in(column)] + block; };
    bool has_outlier[2];
    UNROLLED (i, 2) has_outlier[i] = input_in(lane_afresh() % 4 * 2 + i)->measures.peak > tile.p.format.outlier_ratio;

    Recipe weights;
#pragma unroll(Recipe::IS_HALVES ? 2 : 1)
    for (int turn = 0; turn < (rides ? 1 : 2); turn++) {
        auto pass_in = [=](int column) { return rides ? column % 2 : turn; };
        auto codes_in = [&](int column) { return &input_in(column)->passes[pass_in(column)]; };
        float terms[4] = {};
        unpack(tile.p.format.type, item, turn, weights);
        int lane = lane_afresh(), g = lane / 4, t = lane % 4;
        if (turn == 0 || Recipe::IS_HALVES || __any_sync(ALL_LANES, has_outlier[0] || has_outlier[1]))
            weights.find_terms({codes_in(g), {codes_in(2 * t), codes_in(2 * t + 1)}}, terms);
        UNROLLED (i, 4) {
            int column = 2 * t + i % 2, pass = pass_in(column);
            out[pass][row_in(column)][g + i / 2 * 8] = pass == 0 || has_outlier[i % 2] ? terms[i] : 0;
        }
    }
}

/* Of the blocks of threads that share 256 outputs, the last to have written its own takes them through the tail. */
__device__ void hand_to_tail(const Tile &tile) {
    const Product &p = tile.p;
    int block = tile.first_output / BLOCK;
    uint32_t n_others = p.n_matrices * ceil_div(min(p.tail.width - block * BLOCK, BLOCK), PANEL) - 1;
    __threadfence();
    __syncthreads();
    bool is_last = threadIdx.x == 0 && atomicInc(&p.arrivals[block * gridDim.x + blockIdx.x], n_others) == n_others;
    if (!__syncthreads_or(is_last)) return;
    __threadfence();
    for (int row = this_warp(); row < tile.n_rows; row += count_warps())
        run_tail_on(p.tail, tile.first_row + row, block);
}

__device__ void finish(const Tile &tile, float sum, bool takes_tail) {
    int row = threadIdx.x / PANEL;
    if (row < tile.n_rows) tile.write(tile.results_of(row), threadIdx.x % PANEL, sum * shared<Shared>().factors[row]);
    if (takes_tail) hand_to_tail(tile);
}

/* The blocks for an SM are the most with which nothing spills, and 0 leaves them to the compiler. */
template <class Recipe>
__global__ void __launch_bounds__(N_WARPS *WARP, IS_CRAMPED(Recipe)                               ? 0
                                                 : Recipe::IS_LEAN &&compiled_capability() != 103 ? 3
                                                                                                  : USUAL_BLOCKS_PER_SM)
    multiply_few_rows(const __grid_constant__ Product p, int n_rows, bool takes_tail) {
    Tile tile(p, n_rows, N_ROWS, PANEL);
    if (tile.n_rows <= 0) return;
    Shared &s = shared<Shared>();
    Panel panel = tile.panel(0);
    panel.prefetch(this_warp());
    if (threadIdx.x < N_ROWS)
        s.sources[threadIdx.x] = tile.blocks_of(threadIdx.x), s.factors[threadIdx.x] = tile.norm_factor(threadIdx.x);

    float sum = 0;
    for (int first = 0; first < panel.n_blocks; first += count_warps()) {
        int block = first + this_warp();
        panel.prefetch(block + count_warps());
        __syncthreads();
        if (block < panel.n_blocks) find_terms<Recipe>(tile, panel[block], block, s.terms[this_warp()]);
        __syncthreads();
        int thread = afresh(threadIdx.x), row = thread / PANEL, output = thread % PANEL;
        if (row < tile.n_rows)
            for (int i = 0; i < min(count_warps(), panel.n_blocks - first); i++)
                sum = sum + s.terms[i][0][row][output] + s.terms[i][1][row][output];
    }
    finish(Tile(p, n_rows, N_ROWS, PANEL), sum, takes_tail); /* Keeping the tile would take registers. */
}

} // namespace

void run_product_of_few_rows(const Launcher &launch, const cria_cuda_product &p) {
    dim3 grid = grid_for(p, launch.n_rows, N_ROWS, PANEL);
    int n_threads = p.n_inputs > 4 * BLOCK ? N_WARPS * WARP : N_ROWS * PANEL;
    bool takes_tail =
        !cria_cuda_tail_is_empty(&p.tail) && grid.x * ceil_div(p.tail.width, BLOCK) <= CRIA_CUDA_MAX_ARRIVALS;
    with_recipe(p.format.type, [&](auto *recipe) {
        using Recipe = std::remove_pointer_t<decltype(recipe)>;
        launch(multiply_few_rows<Recipe>, grid, n_threads, sizeof(Shared), p, launch.n_rows, takes_tail);
    });
    if (!takes_tail) run_tail(launch, p.tail);
}
