/* Operators that stay within a row. A block takes one row through a chain of them, so two ropes and the write to the
 * cache are one launch. With few rows, it takes only a part of a row if the operators allow: the grid is (row, part).
 * No result depends on the number of threads or parts. */
#include "backend/cuda/plugin/adapters.cuh"
#include "backend/cuda/plugin/pages.cuh"
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/tail.cuh"
#include "graph/scalar.h"

#include <numeric>

namespace {

constexpr int MAX_THREADS = 1024, BLOCK = CRIA_CUDA_BLOCK_LEN;

struct Partials {
    float of[WARP];
};

/* One operator on the block's part of a row. */
struct Call {
    const cria_cuda_row_op &op;
    const cria_cuda_step &step;
    int row, width;
    const float *x, *y;
    float *out;

    __device__ uint32_t position() const {
        return step.rows[row].position;
    }

    /* out[i] = f(i). A thread reads for several before it writes, so that it waits for memory only once. */
    template <class F> __device__ void fill(F f) const {
        constexpr int AT_ONCE = 4;
        int stride = blockDim.x;
        for (int first = afresh(threadIdx.x); first < width; first += AT_ONCE * stride) {
            float results[AT_ONCE];
            UNROLLED (i, AT_ONCE) results[i] = f(first + i * stride < width ? first + i * stride : first);
            UNROLLED (i, AT_ONCE)
                if (first + i * stride < width) out[first + i * stride] = results[i];
        }
    }
};

/* ---- Norms ---- */

template <class F> __device__ float sum_by_warp(int first, int len, int stride, F f) {
    float sum = 0;
#pragma unroll 4
    for (int i = first + this_lane(); i < len; i += stride) sum += f(i);
    return reduce_lanes(sum, Sum());
}

/* As 32 warps would find it, however many there are. */
template <class F> __device__ float sum_by_block(int len, F f) {
    Partials &partials = shared<Partials>();
    int n_partials = min(ceil_div(len, WARP), WARP);
    for (int i = this_warp(); i < n_partials; i += count_warps()) {
        float sum = sum_by_warp(i * WARP, len, WARP * WARP, f);
        if (this_lane() == 0) partials.of[i] = sum;
    }
    __syncthreads();
    float partial = this_lane() < n_partials ? partials.of[this_lane()] : 0;
    __syncthreads();
    return reduce_lanes(partial, Sum());
}

/* Returns the function that gives number i of the group's result. */
template <class Add> __device__ auto normaliser(const Call &c, const float *x, Add add) {
    const float *weight = static_cast<const float *>(c.op.weight), *bias = c.op.bias;
    float len = (float)c.op.node.norm.group_width;
    float mean = c.op.node.op == CRIA_OP_LAYER_NORM ? add([=](int i) { return x[i]; }) / len : 0;
    float variance = add([=](int i) { return (x[i] - mean) * (x[i] - mean); }) / len;
    float scale = 1 / sqrtf(variance + c.op.node.norm.epsilon);
    return [=](int i) { return (x[i] - mean) * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : 0); };
}

__device__ void norm(const Call &c) {
    int len = c.op.node.norm.group_width;
    if (len == (int)c.op.node.width) return c.fill(normaliser(c, c.x, [=](auto f) { return sum_by_block(len, f); }));
    for (int first = this_warp() * len; first < c.width; first += count_warps() * len) {
        auto result = normaliser(c, c.x + first, [=](auto f) { return sum_by_warp(0, len, WARP, f); });
        for (int i = this_lane(); i < len; i += WARP) c.out[first + i] = result(i);
    }
}

__device__ void sum_groups(const Call &c) {
    int len = c.op.node.groups.width;
    for (int group = this_warp(); group < c.width; group += count_warps()) {
        float sum = sum_by_warp(0, len, WARP, [&](int i) { return c.x[group * len + i]; });
        if (this_lane() == 0) c.out[group] = sum;
    }
}

/* ---- Routing. These rows are short, so one warp takes a row or a group. ---- */

__device__ void softmax(const Call &c) {
    int len = c.op.node.groups.width;
    for (int first = this_warp() * len; first < c.width; first += count_warps() * len) {
        float largest = -INFINITY;
        for (int i = this_lane(); i < len; i += WARP) largest = fmaxf(largest, c.x[first + i]);
        largest = reduce_lanes(largest, Largest());
        auto weight = [&](int i) { return expf(c.x[first + i] - largest); };
        float total = sum_by_warp(0, len, WARP, weight);
        for (int i = this_lane(); i < len; i += WARP) c.out[first + i] = weight(i) / total;
    }
}

__device__ void sinkhorn(const Call &c) {
    c.fill([&](int i) { return c.x[i]; });
    __syncthreads();
    if (threadIdx.x == 0) cria_balance_matrix(&c.op.node, c.out);
}

__device__ void best_groups(const Call &c) {
    int len = c.op.node.groups.width;
    auto rank = [&](int first) { return rank_of(cria_sum_of_best_two(c.x + first, len), first); };
    for (int first = this_warp() * len; first < c.width; first += count_warps() * len) {
        Rank own = rank(first);
        int n_better = 0;
        for (int other = this_lane() * len; other < c.width; other += WARP * len) n_better += rank(other) > own;
        bool is_kept = reduce_lanes(n_better, Sum()) < (int)c.op.node.groups.n_kept;
        for (int i = first + this_lane(); i < first + len; i += WARP)
            c.out[i] = is_kept || isnan(c.x[i]) ? c.x[i] : CRIA_ABSENT_LOGIT;
    }
}

/* The indices are distinct and in range even among NaNs. */
__device__ void top_k(const Call &c) {
    if (this_warp() > 0) return;
    Rank previous = 0;
    for (int j = 0; j < c.width; j++) {
        Rank best = 0;
        for (int i = this_lane(); i < c.op.x.width; i += WARP) {
            Rank rank = rank_of(c.x[i], i);
            if (j == 0 || rank < previous) best = max(best, rank);
        }
        previous = reduce_lanes(best, Largest());
        if (this_lane() == 0) reinterpret_cast<uint32_t *>(c.out)[j] = index_in(previous);
    }
}

__device__ float weighted_sum(const Call &c, int i) {
    int len = c.op.node.groups.width, n_sums = c.width / len;
    float sum = 0;
    for (int j = 0; j * len < c.op.x.width; j++) sum = fmaf(c.y[j * n_sums + i / len], c.x[j * len + i % len], sum);
    return sum;
}

/* ---- Positions and moves ---- */

__device__ void rope(const Call &c) {
    const cria_rope_options &rope = c.op.node.rope;
    int d_head = rope.d_head, n_pairs = rope.n_pairs, n_items = d_head - n_pairs; /* Pairs, then single numbers. */
    bool adjacent = rope.pairing == CRIA_ROPE_ADJACENT;
    const cria_row *row = &c.step.rows[c.row];
    const float *frequencies = static_cast<const float *>(c.op.weight) + cria_row_first_frequency(row, &rope);
    for (int i = threadIdx.x; i < c.width / d_head * n_items; i += blockDim.x) {
        int head = i / n_items * d_head, pair = i % n_items;
        if (pair >= n_pairs) {
            c.out[head + n_pairs + pair] = c.x[head + n_pairs + pair];
            continue;
        }
        int first = head + (adjacent ? 2 * pair : pair), second = first + (adjacent ? 1 : n_pairs);
        float a = c.x[first], b = c.x[second], sine, cosine;
        sincosf(cria_row_turns(row, &rope, pair) * frequencies[pair], &sine, &cosine);
        c.out[first] = rope.magnitude * fmaf(a, cosine, -b * sine);
        c.out[second] = rope.magnitude * fmaf(b, cosine, a * sine);
    }
}

__device__ void position_scale(const Call &c) {
    cria_temperature temperature = c.op.node.temperature;
    float scale = 1 + temperature.strength * logf((float)cria_count_periods(temperature, c.position()));
    c.fill([&](int i) { return c.x[i] * scale; });
}

__device__ void slice(const Call &c) {
    int group_width = c.op.node.slice.group_width, first = c.op.node.slice.first, width = c.op.node.slice.width;
    c.fill([&](int i) { return c.x[i / width * group_width + first + i % width]; });
}

__device__ void repeat(const Call &c) {
    int len = c.op.node.groups.width, n_times = c.width / c.op.x.width;
    c.fill([&](int i) { return c.x[i / (len * n_times) * len + i % len]; });
}

__device__ void spread(const Call &c) {
    c.fill([](int) { return CRIA_ABSENT_LOGIT; });
    __syncthreads();
    const uint32_t *targets = static_cast<const uint32_t *>(c.op.weight);
    for (int i = threadIdx.x; i < c.op.x.width; i += blockDim.x) c.out[targets[i]] = c.x[i];
}

__device__ void number_heads(const Call &c) {
    for (int head = threadIdx.x; head < c.width; head += blockDim.x)
        reinterpret_cast<uint32_t *>(c.out)[head] = c.op.node.n_matrices > 1 ? head : 0;
}

/* ---- Conversions ---- */

__device__ void convert(const cria_cuda_row_op &op, int row) {
    const float *x = row_of(op.x, row), *norm_weight = static_cast<const float *>(op.weight);
    int len = op.x.width / op.part_len * op.padded_len, begin = len / gridDim.y * blockIdx.y,
        end = begin + len / gridDim.y;
    if (op.form == CRIA_CUDA_PLAIN_HALVES) {
        uint16_t *out = static_cast<uint16_t *>(op.out) + (size_t)row * len;
        for (int i = begin + threadIdx.x; i < end; i += blockDim.x) {
            int part = i / op.padded_len, at = i % op.padded_len;
            out[i] = to_half(at < op.part_len ? x[part * op.part_len + at] : 0);
        }
        return;
    }
    for (int first = begin + this_warp() * BLOCK; first < end; first += count_warps() * BLOCK) {
        int part = first / op.padded_len, at = first % op.padded_len, n_left = op.part_len - at;
        LaneValues values;
        UNROLLED (i, 8) values.of[i] = values.column(i) < n_left ? x[part * op.part_len + at + values.column(i)] : 0;
        round_block(values, n_left, norm_weight ? norm_weight + at : nullptr, op.form,
                    static_cast<cria_cuda_input *>(op.out)[((size_t)row * len + first) / BLOCK]);
    }
}

/* ---- The chain ---- */

__device__ void apply_formula(const Call &c) {
    const float *y = c.y ? c.y : c.x;
    int y_step = c.op.y.width > 1;
    with_formula(cria_cuda_formula_of(&c.op.node),
                 [&](auto f) { c.fill([&](int i) { return f(c.x[i], y[i * y_step]); }); });
}

__device__ void compute(const Call &c) {
    const cria_node &node = c.op.node;
    const float *x = c.x, *y = c.y;
    int x_width = c.op.x.width;
    if (cria_cuda_has_formula(node.op)) return apply_formula(c);
    AdaptedRow adapted = {c.op, c.step, c.row, c.out};
    switch (node.op) {
    case CRIA_OP_CONCAT: return c.fill([=](int i) { return i < x_width ? x[i] : y[i - x_width]; });
    case CRIA_OP_MERGE_ROWS: return c.fill([&](int i) { return c.row < c.step.n_outputs ? x[i] : y[i]; });
    case CRIA_OP_OVERLAY: return c.fill([&](int i) { return c.step.rows[c.row].is_image ? y[i] : x[i]; });
    case CRIA_OP_PICK: return c.fill([=](int i) { return x[reinterpret_cast<const uint32_t *>(y)[i]]; });
    case CRIA_OP_WEIGHTED_SUM: return c.fill([&](int i) { return weighted_sum(c, i); });
    case CRIA_OP_RMS_NORM:
    case CRIA_OP_LAYER_NORM: return norm(c);
    case CRIA_OP_SOFTMAX: return softmax(c);
    case CRIA_OP_SUM: return sum_groups(c);
    case CRIA_OP_SINKHORN: return sinkhorn(c);
    case CRIA_OP_BEST_GROUPS: return best_groups(c);
    case CRIA_OP_TOP_K: return top_k(c);
    case CRIA_OP_ROPE: return rope(c);
    case CRIA_OP_POSITION_SCALE: return position_scale(c);
    case CRIA_OP_SLICE: return slice(c);
    case CRIA_OP_REPEAT: return repeat(c);
    case CRIA_OP_SPREAD: return spread(c);
    case CRIA_OP_CACHE_STORE: return store_in_cache(c.op.layer, c.step, c.step.rows[c.row], x, y);
    case CRIA_OP_ADAPTER_DOWN: return adapted.down();
    case CRIA_OP_ADAPTER_UP: return c.fill([&](int i) { return adapted.up(i); });
    case CRIA_OP_ADAPTER_BLEND: return c.fill([&](int i) { return adapted.blend(i); });
    case CRIA_OP_HEAD_NUMBERS: return number_heads(c);
    default: return;
    }
}

__global__ void __launch_bounds__(MAX_THREADS)
    run_chain(const __grid_constant__ cria_cuda_row_chain chain, const __grid_constant__ cria_cuda_step step) {
    int row = blockIdx.x;
    for (int i = 0; i < chain.n_ops; i++) {
        const cria_cuda_row_op &op = chain.ops[i];
        if (row >= cria_cuda_step_rows(&step, op.node.rows)) continue;
        auto part_of = [=](cria_cuda_value x) { return row_of(x, row) + x.width / gridDim.y * blockIdx.y; };
        int width = (int)op.node.width / gridDim.y;
        float *out = static_cast<float *>(op.out) + row * op.node.width + width * blockIdx.y;
        if (op.form == CRIA_CUDA_AS_IT_IS)
            compute({op, step, row, width, part_of(op.x), part_of(op.y), out});
        else
            convert(op, row);
        __syncthreads();
    }
}

/* Into how many equal pieces the operator's row falls, of which each needs only the same piece of the inputs. */
int count_units(const cria_cuda_row_op &op) {
    const cria_node &node = op.node;
    if (op.form != CRIA_CUDA_AS_IT_IS)
        return op.x.width / (op.form != CRIA_CUDA_PLAIN_HALVES && op.part_len % BLOCK == 0 ? BLOCK : op.part_len);
    if (cria_cuda_has_formula(node.op)) return (int)node.width;
    switch (node.op) {
    case CRIA_OP_POSITION_SCALE: return (int)node.width;
    case CRIA_OP_RMS_NORM:
    case CRIA_OP_LAYER_NORM: return (int)(node.width / node.norm.group_width);
    case CRIA_OP_ROPE: return (int)(node.width / node.rope.d_head);
    case CRIA_OP_SLICE: return (int)(node.width / node.slice.width);
    case CRIA_OP_CACHE_STORE: return op.layer.n_heads;
    default: return 1;
    }
}

/* ---- A tail that has a kernel of its own: grid (row, some blocks), with a warp for each ---- */

__global__ void run_tails(const __grid_constant__ cria_cuda_tail tail) {
    int block = blockIdx.y * count_warps() + this_warp();
    if (block * BLOCK < tail.width) run_tail_on(tail, blockIdx.x, block);
}

} // namespace

void run_row_chain(const Launcher &launch, const cria_cuda_row_chain &chain) {
    static_assert(sizeof chain + sizeof launch.step <= 4096, "the limit on a kernel's parameters");
    constexpr int WARP_LEN = 4 * WARP; /* The numbers that keep a warp busy. */
    int width = 0, n_units = 0;
    for (const cria_cuda_row_op *op = chain.ops; op < chain.ops + chain.n_ops; op++) {
        width = max(width, max((int)op->node.width, op->x.width));
        n_units = std::gcd(n_units, count_units(*op));
    }
    int n_parts = max(min(launch.queue.n_sms / launch.n_rows, width / WARP_LEN), 1);
    while (n_units % n_parts) n_parts--;
    int n_threads = min(ceil_div(width / n_parts, WARP_LEN) * WARP, MAX_THREADS);
    launch(run_chain, dim3(launch.n_rows, n_parts), n_threads, sizeof(Partials), chain, launch.step);
}

void run_tail(const Launcher &launch, const cria_cuda_tail &tail) {
    if (cria_cuda_tail_is_empty(&tail)) return;
    int n_blocks = ceil_div(tail.width, BLOCK), n_warps = min(n_blocks, 4);
    launch(run_tails, dim3(launch.n_rows, ceil_div(n_blocks, n_warps)), n_warps * WARP, 0, tail);
}
