/* Operators with recurrent state. Positions must go in order, so the grid is (part of the state, run). */
#include "backend/cuda/plugin/queue.cuh"
#include "graph/scalar.h"

namespace {

using Recurrence = cria_cuda_recurrence;
constexpr int N_WARPS = 4;

/* Calls use(run, state) for each run of one sequence. The block of its first run takes them all. */
template <class Use> __device__ void each_run(const Recurrence &r, const cria_cuda_step &step, Use use) {
    int first = blockIdx.y;
    uint32_t slot = step.runs[first].state_slot;
    if (first > 0 && step.runs[first - 1].state_slot == slot) return;
    for (int i = first; i < step.n_runs && step.runs[i].state_slot == slot; i++)
        use(step.runs[i], r.in_first_slot + slot * r.slot_len);
}

/* A thread for each channel. The state is [position][channel]. */
__global__ void convolve(const __grid_constant__ Recurrence r, const __grid_constant__ cria_cuda_step step) {
    int width = r.node.width, n_taps = r.node.state.n_taps, dilation = r.node.state.dilation;
    int channel = blockIdx.x * blockDim.x + threadIdx.x, n_kept = (n_taps - 1) * dilation;
    if (channel >= width) return;
    const float *kernel = r.weight + (size_t)channel * n_taps;
    cria_cuda_value added_taps = r.inputs[1];
    int newest_added = added_taps.width ? channel / (width / (added_taps.width / n_taps)) * n_taps : 0;
    each_run(r, step, [&](cria_run run, float *state) {
        /* The kept inputs, followed by the run's. */
        auto input = [&](int i) -> float {
            if (i >= n_kept) return row_of(r.inputs[0], run.first_row + i - n_kept)[channel];
            return run.first_slot > 0 ? state[i * width + channel] : 0;
        };
        for (int i = 0; i < (int)run.n_rows; i++) {
            float sum = 0;
            for (int tap = 0; tap < n_taps; tap++) {
                float weight = kernel[tap];
                if (added_taps.width) weight += row_of(added_taps, run.first_row + i)[newest_added + n_taps - 1 - tap];
                sum = fmaf(weight, input(i + tap * dilation), sum);
            }
            r.out[(size_t)(run.first_row + i) * width + channel] = sum;
        }
        for (int i = 0; i < n_kept; i++) state[i * width + channel] = input(run.n_rows + i);
    });
}

void run_causal_conv(const Launcher &launch, const Recurrence &r) {
    dim3 grid(ceil_div((int)r.node.width, N_WARPS * WARP), launch.step.n_runs);
    launch(convolve, grid, N_WARPS * WARP, 0, r, launch.step);
}

/* A warp for each column, which stays in its registers for the whole run. The state is [column][key feature]. */
__global__ void apply_matrix_rule(const __grid_constant__ Recurrence r, const __grid_constant__ cria_cuda_step step) {
    enum { QUERY, KEY, VALUE, BETA, DECAY };
    constexpr int PER_LANE = CRIA_CUDA_MAX_DELTA_KEY / WARP;
    int width = r.node.width, n_key_heads = r.node.state.n_key_heads;
    int column = blockIdx.x * N_WARPS + this_warp(), d_key = r.inputs[KEY].width / n_key_heads;
    if (column >= width) return;
    int n_heads = r.inputs[BETA].width, head = column / (width / n_heads), n_decays = r.inputs[DECAY].width / n_heads;
    int first_key = (int)cria_key_head_of(&r.node, head, n_heads) * d_key;
    auto load = [&](const float *from, int i) {
        return i * WARP + this_lane() < d_key ? from[i * WARP + this_lane()] : 0;
    };
    each_run(r, step, [&](cria_run run, float *state) {
        float *stored = state + (size_t)column * d_key, s[PER_LANE], key[PER_LANE];
        UNROLLED (i, PER_LANE) s[i] = run.first_slot > 0 ? load(stored, i) : 0;
        for (uint32_t row = run.first_row; row < run.first_row + run.n_rows; row++) {
            const float *decay = row_of(r.inputs[DECAY], row) + head * n_decays;
            float recalled = 0, out = 0;
            UNROLLED (i, PER_LANE) {
                key[i] = load(row_of(r.inputs[KEY], row) + first_key, i);
                s[i] *= n_decays > 1 ? load(decay, i) : *decay;
                recalled = fmaf(s[i], key[i], recalled);
            }
            float error = row_of(r.inputs[VALUE], row)[column];
            if (r.node.op == CRIA_OP_DELTA_RULE) error -= reduce_lanes(recalled, Sum());
            float change = row_of(r.inputs[BETA], row)[head] * error;
            UNROLLED (i, PER_LANE) {
                s[i] = fmaf(key[i], change, s[i]);
                out = fmaf(s[i], load(row_of(r.inputs[QUERY], row) + first_key, i), out);
            }
            out = reduce_lanes(out, Sum());
            if (this_lane() == 0) r.out[(size_t)row * width + column] = out;
        }
        UNROLLED (i, PER_LANE)
            if (i * WARP + this_lane() < d_key) stored[i * WARP + this_lane()] = s[i];
    });
}

void run_matrix_rule(const Launcher &launch, const Recurrence &r) {
    dim3 grid(ceil_div((int)r.node.width, N_WARPS), launch.step.n_runs);
    launch(apply_matrix_rule, grid, N_WARPS * WARP, 0, r, launch.step);
}

/* A thread for each channel. */
__global__ void recall_rows(const __grid_constant__ Recurrence r, const __grid_constant__ cria_cuda_step step) {
    int width = r.inputs[0].width, n_kept = r.node.state.len, channel = blockIdx.x * blockDim.x + threadIdx.x;
    if (channel >= width) return;
    each_run(r, step, [&](cria_run run, float *state) {
        for (int i = channel; run.first_slot == 0 && i < n_kept; i += width) state[i] = 0;
        for (uint32_t row = run.first_row; row < run.first_row + run.n_rows; row++) {
            float *out = r.out + row * r.node.width;
            for (int i = channel; i < n_kept; i += width) out[i] = state[i];
            out[n_kept + channel] = row_of(r.inputs[0], row)[channel];
            for (int i = channel; i < n_kept; i += width) state[i] = out[i + width];
        }
    });
}

void run_recent_rows(const Launcher &launch, const Recurrence &r) {
    dim3 grid(ceil_div((int)r.inputs[0].width, N_WARPS * WARP), launch.step.n_runs);
    launch(recall_rows, grid, N_WARPS * WARP, 0, r, launch.step);
}

__global__ void recall_tokens(const __grid_constant__ Recurrence r, const __grid_constant__ cria_cuda_step step) {
    if (threadIdx.x > 0) return;
    each_run(r, step, [&](cria_run run, float *state) {
        for (size_t i = 0; run.first_slot == 0 && i < r.node.state.len; i++) state[i] = 0;
        for (uint32_t row = run.first_row; row < run.first_row + run.n_rows; row++)
            cria_recall_tokens(&r.node, step.rows[row].token, state, r.out + row * r.node.width);
    });
}

void run_recent_tokens(const Launcher &launch, const Recurrence &r) {
    launch(recall_tokens, dim3(1, launch.step.n_runs), WARP, 0, r, launch.step);
}

/* A block for each row. */
__global__ void copy_previous_row(const __grid_constant__ Recurrence r, const __grid_constant__ cria_cuda_step step) {
    uint32_t row = blockIdx.x;
    bool is_first = row == step.runs[step.rows[row].run].first_row;
    for (size_t i = threadIdx.x; i < r.node.width; i += blockDim.x)
        r.out[row * r.node.width + i] = is_first ? 0 : row_of(r.inputs[0], row - 1)[i];
}

} // namespace

void run_recurrence(const Launcher &launch, const cria_cuda_recurrence &r) {
    if (r.node.op == CRIA_OP_PREVIOUS_ROW)
        launch(copy_previous_row, dim3(launch.n_rows), N_WARPS * WARP, 0, r, launch.step);
#define RUN(each, weight, run)                                                                                         \
    if (r.node.op == (each)) run(launch, r);
    CRIA_RECURRENCES(RUN)
}
