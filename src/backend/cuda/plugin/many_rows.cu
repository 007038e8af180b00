/* The product for many rows. Each warp has a panel, and unpacks each of its blocks once for all the rows, which wait in
 * shared memory. The tile's size is no part of the code, so one kernel serves all of ../tiles.h. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/tile.cuh"
#include "backend/cuda/plugin/unpack.cuh"

namespace {

constexpr int MOST_WARPS = 8;

/* For so many, a lane's sums fit in registers beside its weights. */
template <class Recipe> constexpr int MOST_ROWS = Recipe::IS_HALVES ? 128 : 64;
template <> constexpr int MOST_ROWS<RunsWithMinima> = 32;

/* Two rows. With this size, the scales of the four pairs that a quad reads lie in different banks. */
struct Pair {
    cria_cuda_pass passes[2];
    cria_cuda_measures measures[2];
};

struct RowFacts {
    const cria_cuda_input *source;
    float *results;
    float factor;
};

constexpr size_t shared_bytes_for(int n_rows) {
    return n_rows * (sizeof(Pair) + sizeof(RowFacts));
}

static_assert(shared_bytes_for(64) <= CRIA_CUDA_TILE_SHARED_BYTES);

/* Shared memory has two stages, of which one is in use while the next arrives, and then each row's facts. */
struct Staging {
    int tile_rows, n_rows; /* The second is the rows that exist, rounded up to whole eights. */

    __device__ Pair *stage(int turn) const {
        return &shared<Pair>() + (turn & 1) * (afresh(tile_rows) / 2);
    }

    __device__ RowFacts *facts() const {
        return reinterpret_cast<RowFacts *>(&shared<Pair>() + afresh(tile_rows));
    }

    /* A warp for each row. The lane after those that copy the pass copies the measures. */
    __device__ void fetch(int turn, int block, int pass) const {
        constexpr int N_PIECES = sizeof(cria_cuda_pass) / sizeof(uint4);
        int lane = lane_afresh();
        if (lane > N_PIECES) return;
#pragma unroll 1
        for (int row = afresh(threadIdx.x) / WARP; row < n_rows; row += count_warps()) {
            const cria_cuda_input &from = facts()[row].source[block];
            Pair &to = stage(turn)[row / 2];
            auto piece = [=](auto &codes, auto &measures) {
                return lane < N_PIECES ? (uint4 *)&codes + lane : (uint4 *)&measures;
            };
            start_copy(piece(to.passes[row % 2], to.measures[row % 2]), piece(from.passes[pass], from.measures));
        }
    }

    __device__ bool has_outlier(int turn, float ratio) const {
        bool is_found = false;
#pragma unroll 1
        for (int row = lane_afresh(); row < n_rows; row += WARP)
            is_found |= stage(turn)[row / 2].measures[row % 2].peak > ratio;
        return __any_sync(ALL_LANES, is_found);
    }
};

/* Adds one pass's terms. Only a row whose peak is above `least_peak` takes part, unless that is negative. */
template <class Recipe, int N_EIGHTS>
__device__ void add_pass(const Recipe &weights, const Pair *stage, int n_rows, float least_peak,
                         float (&sums)[N_EIGHTS][4]) {
    int lane = lane_afresh(), g = lane / 4, t = lane % 4;
    UNROLLED (n, N_EIGHTS) {
        if (8 * n >= n_rows) break;
        const Pair *pairs = stage + 4 * n;
        bool counts[2] = {true, true};
        if (!Recipe::IS_HALVES && least_peak >= 0) {
            UNROLLED (i, 2) counts[i] = pairs[t].measures[i].peak > least_peak;
            if (!__any_sync(ALL_LANES, counts[0] || counts[1])) continue;
        }
        float terms[4];
        weights.find_terms({&pairs[g / 2].passes[g % 2], {&pairs[t].passes[0], &pairs[t].passes[1]}}, terms);
        UNROLLED (i, 4)
            if (counts[i % 2]) sums[n][i] += terms[i];
    }
}

template <int N_EIGHTS>
__device__ void write_sums(const Tile &tile, const Staging &staging, const float (&sums)[N_EIGHTS][4]) {
    int thread = afresh(threadIdx.x), output = thread / WARP * PANEL + thread % WARP / 4;
    UNROLLED (n, N_EIGHTS)
        UNROLLED (j, 2) {
            if (8 * n >= staging.n_rows) return;
            RowFacts row = staging.facts()[8 * n + thread % 4 * 2 + j];
            UNROLLED (i, 2)
                if (row.results) tile.write(row.results, output + 8 * i, sums[n][2 * i + j] * row.factor);
        }
}

/* The blocks for an SM are the most with which nothing spills. */
template <class Recipe>
__global__ void __launch_bounds__(MOST_WARPS *WARP, IS_CRAMPED(Recipe) || compiled_capability() == 103 ? 1
                                                    : Recipe::IS_LEAN                                  ? 2
                                                                      : USUAL_BLOCKS_PER_SM)
    multiply_many_rows(const __grid_constant__ Product p, int n_rows, int tile_rows) {
    constexpr int N_EIGHTS = MOST_ROWS<Recipe> / 8;
    Tile tile(p, n_rows, tile_rows, count_warps() * PANEL);
    if (tile.n_rows <= 0) return;
    Panel panel = tile.panel(this_warp() * PANEL);
    panel.prefetch(0);
    panel.prefetch(1);
    Staging staging = {tile_rows, 8 * ceil_div(tile.n_rows, 8)};
    if (int row = threadIdx.x; row < staging.n_rows)
        staging.facts()[row] = {tile.blocks_of(row), row < tile.n_rows ? tile.results_of(row) : nullptr,
                                tile.norm_factor(row)};
    __syncthreads();
    staging.fetch(0, 0, 0);

    float sums[N_EIGHTS][4] = {};
    for (int block = 0, turn = 0; block < panel.n_blocks; block++) {
        panel.prefetch(block + 2);
        Recipe weights;
#pragma unroll 1
        for (int pass = 0, has_more = true; has_more; pass++, turn++) {
            unpack(p.format.type, panel[block], pass, weights);
            finish_copies();
            has_more = pass == 0 && (Recipe::IS_HALVES || staging.has_outlier(turn, p.format.outlier_ratio));
            int next_block = has_more ? block : block + 1;
            if (next_block < panel.n_blocks) staging.fetch(turn + 1, next_block, has_more);
            add_pass(weights, staging.stage(turn), staging.n_rows, pass ? p.format.outlier_ratio : -1, sums);
        }
    }
    write_sums(Tile(p, n_rows, tile_rows, count_warps() * PANEL), staging, sums); /* Keeping it would take registers. */
}

} // namespace

bool can_take_many_rows(const Launcher &launch, const cria_cuda_product &p, const cria_cuda_tile &tile) {
    int most_rows = 0;
    with_recipe(p.format.type, [&](auto *recipe) { most_rows = MOST_ROWS<std::remove_pointer_t<decltype(recipe)>>; });
    return tile.n_rows <= (p.routing.groups ? min(most_rows, (int)CRIA_CUDA_GROUP_LEN) : most_rows) &&
           shared_bytes_for(tile.n_rows) <= launch.queue.most_shared_bytes;
}

void run_product_of_many_rows(const Launcher &launch, const cria_cuda_product &p, const cria_cuda_tile &tile) {
    with_recipe(p.format.type, [&](auto *recipe) {
        auto kernel = multiply_many_rows<std::remove_pointer_t<decltype(recipe)>>;
        size_t size_bytes = shared_bytes_for(tile.n_rows);
        /* The limit belongs to the kernel, which other threads may be launching, so it is always the same. */
        if (size_bytes > CRIA_CUDA_TILE_SHARED_BYTES)
            check(launch.queue,
                  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       (int)launch.queue.most_shared_bytes),
                  "asking for shared memory");
        launch(kernel, grid_for(p, launch.n_rows, tile.n_rows, tile.n_outputs), tile.n_outputs / PANEL * WARP,
               size_bytes, p, launch.n_rows, tile.n_rows);
    });
    run_tail(launch, p.tail);
}
