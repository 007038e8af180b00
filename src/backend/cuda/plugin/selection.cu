/* An indexer's choice of blocks. One kernel scores the blocks of a few rows, in floats, and a second picks the best of
 * each list. */
#include "backend/cuda/plugin/pages.cuh"
#include "backend/cuda/plugin/queue.cuh"

namespace {

using Selection = cria_cuda_selection;
constexpr int SPAN = CRIA_CUDA_SPAN_LEN, HEADS_AT_ONCE = 4, N_THREADS = 256;

__device__ int count_slots(const Selection &s, const cria_cuda_step &step, int row) {
    return step.rows[row].visible[s.settings.mask].end;
}

__device__ float *scores_of(const Selection &s, int nth_row, int list) {
    return s.scores + ((size_t)nth_row * cria_count_lists(s.settings) + list) * s.most_blocks;
}

/* ---- Scoring. Both kernels have a line of the grid for each row. ---- */

/* The products of one key with some heads. Those past the last repeat it. */
struct Dots {
    float of[HEADS_AT_ONCE] = {};

    __device__ Dots(const Selection &s, const cria_cuda_step &step, int row, int position, int first_head) {
        Keys keys(s.layer, step.runs[step.rows[row].run].pages[s.layer.pool][position / PAGE], 0);
        int len = s.layer.keys.len, last_head = s.settings.n_heads - 1;
        for (int i = 0; i < len; i++) {
            float key = keys.read(position % PAGE, i);
            UNROLLED (h, HEADS_AT_ONCE)
                of[h] = fmaf(row_of(s.queries, row)[min(first_head + h, last_head) * len + i], key, of[h]);
        }
    }
};

/* A thread for each block. */
__global__ void sum_heads(const __grid_constant__ Selection s, const __grid_constant__ cria_cuda_step step,
                          int first_row) {
    int row = first_row + blockIdx.y, block = blockIdx.x * blockDim.x + threadIdx.x, n_heads = s.settings.n_heads;
    if (block >= (int)cria_contest_among(s.settings, count_slots(s, step, row)).n_rivals) return;
    float sum = 0;
    for (int first = 0; first < n_heads; first += HEADS_AT_ONCE) {
        Dots dots(s, step, row, (block + 1) * s.settings.block_len - 1, first);
        UNROLLED (h, HEADS_AT_ONCE) {
            if (first + h >= n_heads) break;
            float weight = s.head_weights.data ? row_of(s.head_weights, row)[first + h] : 1;
            sum = fmaf(weight, dots.of[h] < 0 ? 0 : dots.of[h], sum);
        }
    }
    scores_of(s, blockIdx.y, 0)[block] = sum;
}

struct SpanScores {
    float of[HEADS_AT_ONCE][SPAN];
};

/* A thread for each slot. */
__global__ void find_best_of_blocks(const __grid_constant__ Selection s, const __grid_constant__ cria_cuda_step step,
                                    int first_row) {
    int row = first_row + blockIdx.y, position = blockIdx.x * SPAN + threadIdx.x, n_slots = count_slots(s, step, row);
    int n_rivals = cria_contest_among(s.settings, n_slots).n_rivals, len = s.settings.block_len;
    if ((int)blockIdx.x * SPAN >= n_rivals * len) return;
    SpanScores &scores = shared<SpanScores>();
    for (int first = 0; first < (int)s.settings.n_heads; first += HEADS_AT_ONCE) {
        Dots dots(s, step, row, min(position, n_slots - 1), first);
        UNROLLED (h, HEADS_AT_ONCE) scores.of[h][threadIdx.x] = dots.of[h];
        __syncthreads();
        int block = position / len, n_heads = min(HEADS_AT_ONCE, (int)s.settings.n_heads - first);
        for (int h = position % len; block < n_rivals && h < n_heads; h += len) {
            float best = -INFINITY;
            for (int i = 0; i < len; i++) best = fmaxf(best, scores.of[h][block * len % SPAN + i]);
            scores_of(s, blockIdx.y, first + h)[block] = best;
        }
        __syncthreads();
    }
}

/* ---- Picking ---- */

struct Counts {
    int by_byte[256];
    int n_above[N_THREADS], n_level[N_THREADS]; /* Among each thread's blocks. */
};

__device__ uint32_t score_rank(float score) {
    return (uint32_t)(rank_of(score, 0) >> 32);
}

/* The lowest rank that wins, and how many blocks of that rank do. */
struct Threshold {
    uint32_t rank = 0;
    int n_ties;

    /* Finds the rank a byte at a time, by counting the scores that share its bytes so far. */
    __device__ Threshold(const float *scores, cria_contest contest) : n_ties(contest.n_winners) {
        int *counts = shared<Counts>().by_byte;
        for (uint32_t known = 0, shift = 24; known != UINT32_MAX; known |= 0xFFU << shift, shift -= 8) {
            counts[threadIdx.x] = 0;
            __syncthreads();
            for (int i = threadIdx.x; i < (int)contest.n_rivals; i += N_THREADS)
                if ((score_rank(scores[i]) & known) == rank)
                    atomicAdd(counts + (score_rank(scores[i]) >> shift & 0xFF), 1);
            __syncthreads();
            uint32_t byte = 255;
            for (; counts[byte] < n_ties; byte--) n_ties -= counts[byte];
            rank |= byte << shift;
            __syncthreads();
        }
    }
};

/* Each thread takes a stretch of the rivals, and writes its winners after those of the threads before it. */
__device__ void list_winners(const float *scores, cria_contest contest, float *list) {
    Threshold lowest(scores, contest);
    Counts &counts = shared<Counts>();
    int share = ceil_div(contest.n_rivals, N_THREADS), begin = threadIdx.x * share;
    int end = min(begin + share, (int)contest.n_rivals), n_above = 0, n_level = 0;
    for (int i = begin; i < end; i++)
        n_above += score_rank(scores[i]) > lowest.rank, n_level += score_rank(scores[i]) == lowest.rank;
    counts.n_above[threadIdx.x] = n_above, counts.n_level[threadIdx.x] = n_level;
    __syncthreads();
    n_above = n_level = 0;
    for (int i = 0; i < (int)threadIdx.x; i++) n_above += counts.n_above[i], n_level += counts.n_level[i];
    list += n_above + min(n_level, lowest.n_ties);
    for (int i = begin; i < end; i++) {
        uint32_t rank = score_rank(scores[i]);
        if (rank > lowest.rank || (rank == lowest.rank && n_level++ < lowest.n_ties)) *list++ = (float)i;
    }
}

/* Grid (list, row). */
__global__ void pick_blocks(const __grid_constant__ Selection s, const __grid_constant__ cria_cuda_step step,
                            int first_row) {
    int row = first_row + blockIdx.y, len = cria_list_len(s.settings);
    float *list = s.out + ((size_t)row * cria_count_lists(s.settings) + blockIdx.x) * len;
    cria_contest contest = cria_contest_among(s.settings, count_slots(s, step, row));
    if (contest.n_winners) list_winners(scores_of(s, blockIdx.y, blockIdx.x), contest, list);
    for (int i = contest.n_winners + threadIdx.x; i < len; i += N_THREADS) {
        uint32_t block = contest.n_rivals + i - contest.n_winners;
        list[i] = block < contest.n_seen ? (float)block : CRIA_NO_BLOCK;
    }
}

} // namespace

void run_selection(const Launcher &launch, const cria_cuda_selection &s) {
    const cria_cuda_step &step = launch.step;
    for (int first_row = 0; first_row < launch.n_rows; first_row += CRIA_CUDA_MAX_SELECTING_ROWS) {
        int n_rows = min(launch.n_rows - first_row, (int)CRIA_CUDA_MAX_SELECTING_ROWS);
        if (s.settings.scoring == CRIA_SUM_OF_HEADS)
            launch(sum_heads, dim3(ceil_div(step.n_spans * SPAN / s.settings.block_len, 2 * WARP), n_rows), 2 * WARP, 0,
                   s, step, first_row);
        else
            launch(find_best_of_blocks, dim3(step.n_spans, n_rows), SPAN, sizeof(SpanScores), s, step, first_row);
        launch(pick_blocks, dim3(cria_count_lists(s.settings), n_rows), N_THREADS, sizeof(Counts), s, step, first_row);
    }
}
