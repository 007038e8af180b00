/* Operators that stay within a row. A block takes one row through a chain of them, so a residual sum, a norm and the
 * quantising for the next product are one launch, as are two ropes and the write to the cache. No result depends on
 * the number of threads. */
#include "backend/cuda/plugin/adapters.cuh"
#include "backend/cuda/plugin/pages.cuh"
#include "backend/cuda/plugin/queue.cuh"
#include "graph/scalar.h"

#include <float.h>

namespace {

constexpr int MAX_THREADS = 1024, BLOCK = CRIA_CUDA_BLOCK_LEN;

struct Partials {
    float of[WARP];
};

/* One operator on the block's row. */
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
        for (int first = threadIdx.x; first < width; first += AT_ONCE * stride) {
            float results[AT_ONCE];
            UNROLLED (i, AT_ONCE) results[i] = f(first + i * stride < width ? first + i * stride : first);
            UNROLLED (i, AT_ONCE)
                if (first + i * stride < width) out[first + i * stride] = results[i];
        }
    }
};

/* ---- Elementwise ---- */

__device__ float times_sigmoid(float numerator, float x) {
    return numerator / (1 + expf(-x));
}

__device__ void activate(const Call &c) {
    auto map = [&](auto f) { c.fill([&](int i) { return f(c.x[i]); }); };
    constexpr float TWICE_ROOT = M_2_SQRTPI * M_SQRT2; /* (1 + tanh u) / 2 is the sigmoid of 2u. */
    switch (c.op.node.activation) {
    case CRIA_SILU: return map([](float x) { return times_sigmoid(x, x); });
    case CRIA_GELU_TANH:
        return map([](float x) { return times_sigmoid(x, x * fmaf(x * x, TWICE_ROOT * 0.044715F, TWICE_ROOT)); });
    case CRIA_GELU_ERF: return map([](float x) { return fmaf(x / 2, erff(x * (float)M_SQRT1_2), x / 2); });
    case CRIA_SIGMOID: return map([](float x) { return times_sigmoid(1, x); });
    case CRIA_TANH: return map([](float x) { return tanhf(x); });
    case CRIA_SOFTPLUS: return map([](float x) { return fmaxf(x, 0.0F) + log1pf(expf(-fabsf(x))); });
    case CRIA_RELU_SQUARED: return map([](float x) { return x < 0 ? 0 : x * x; });
    case CRIA_EXP: return map([](float x) { return expf(x); });
    case CRIA_RECIPROCAL: return map([](float x) { return 1 / x; });
    case CRIA_SIGNED_ROOT: return map([](float x) { return copysignf(sqrtf(fabsf(x)), x); });
    }
}

/* NaN stays NaN. */
__device__ float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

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
    if (len == c.width) return c.fill(normaliser(c, c.x, [=](auto f) { return sum_by_block(len, f); }));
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

/* ---- Conversions. A warp takes a block, of which the first `len` numbers exist. ---- */

/* As bits, so that a NaN wins and lives on in the scale. */
template <int N> __device__ uint32_t largest_bits(const float (&values)[N]) {
    uint32_t largest = 0;
    UNROLLED (i, N) largest = max(largest, __float_as_uint(fabsf(values[i])));
    return largest;
}

/* A quad for each run. */
__device__ void to_integer_block(const float *x, int len, bool has_one_scale, cria_cuda_integer_input &out) {
    int run = this_quad(), t = lane_in_quad();
    float values[8];
    UNROLLED (i, 8) values[i] = 32 * run < len ? x[32 * run + i / 4 * 16 + 4 * t + i % 4] : 0;
    uint32_t bits = largest_bits(values);
    float largest = __uint_as_float(has_one_scale ? reduce_lanes(bits, Largest()) : reduce_lanes<4>(bits, Largest()));
    bool is_usable = largest > 0x1p-120F && largest <= FLT_MAX;
    float inverse = 127 / largest;
    UNROLLED (half, 2) {
        uint32_t word = 0;
        UNROLLED (i, 4) word |= (is_usable ? (int)rintf(values[4 * half + i] * inverse) & 0xFFU : 0) << 8 * i;
        out.codes[run / 2][t][run % 2 * 2 + half] = word;
        int sum = reduce_lanes<4>(__dp4a((int)word, 0x01010101, 0), Sum());
        if (t == 0) out.sums[run / 2][half][run % 2] = to_half((float)sum);
    }
    if (t == 0) out.scales[run] = largest / 127;
}

/* A quad for each pair of fragments. */
__device__ void to_half_block(const float *x, int len, cria_cuda_half_input &out) {
    float values[8];
    UNROLLED (i, 8) {
        int at = 32 * this_quad() + i / 2 * 8 + 2 * lane_in_quad() + i % 2;
        values[i] = at < len ? x[at] : 0;
    }
    float scale = __uint_as_float(cria_cuda_half_scale(reduce_lanes(largest_bits(values), Largest())));
    float inverse = 1 / scale;
    UNROLLED (i, 4)
        out.codes[this_quad()][lane_in_quad()][i] = to_halves(values[2 * i] * inverse, values[2 * i + 1] * inverse);
    if (this_lane() == 0) out.scales[0] = scale;
}

__device__ void convert(const cria_cuda_row_op &op, int row) {
    const float *x = row_of(op.x, row);
    int len = op.x.width / op.part_len * op.padded_len;
    if (op.form == CRIA_CUDA_PLAIN_HALVES) {
        uint16_t *out = static_cast<uint16_t *>(op.out) + (size_t)row * len;
        for (int i = threadIdx.x; i < len; i += blockDim.x) {
            int part = i / op.padded_len, at = i % op.padded_len;
            out[i] = to_half(at < op.part_len ? x[part * op.part_len + at] : 0);
        }
        return;
    }
    for (int first = this_warp() * BLOCK; first < len; first += count_warps() * BLOCK) {
        int part = first / op.padded_len, at = first % op.padded_len;
        const float *from = x + part * op.part_len + at;
        size_t block = ((size_t)row * len + first) / BLOCK;
        if (op.form == CRIA_CUDA_HALF_BLOCKS)
            to_half_block(from, op.part_len - at, static_cast<cria_cuda_half_input *>(op.out)[block]);
        else
            to_integer_block(from, op.part_len - at, op.form == CRIA_CUDA_INTEGER_BLOCKS,
                             static_cast<cria_cuda_integer_input *>(op.out)[block]);
    }
}

/* ---- The chain ---- */

__device__ void compute(const Call &c) {
    const cria_node &node = c.op.node;
    const float *x = c.x, *y = c.y;
    int x_width = c.op.x.width, y_step = c.op.y.width > 1;
    AdaptedRow adapted = {c.op, c.step, c.row, c.out};
    switch (node.op) {
    case CRIA_OP_ADD: return c.fill([=](int i) { return x[i] + y[i * y_step]; });
    case CRIA_OP_MUL: return c.fill([=](int i) { return x[i] * y[i * y_step]; });
    case CRIA_OP_AFFINE: return c.fill([&](int i) { return fmaf(x[i], node.affine.scale, node.affine.offset); });
    case CRIA_OP_CLAMP: return c.fill([&](int i) { return clamp(x[i], node.clamp.low, node.clamp.high); });
    case CRIA_OP_CONCAT: return c.fill([=](int i) { return i < x_width ? x[i] : y[i - x_width]; });
    case CRIA_OP_MERGE_ROWS: return c.fill([&](int i) { return c.row < c.step.n_outputs ? x[i] : y[i]; });
    case CRIA_OP_OVERLAY: return c.fill([&](int i) { return c.step.rows[c.row].is_image ? y[i] : x[i]; });
    case CRIA_OP_PICK: return c.fill([=](int i) { return x[reinterpret_cast<const uint32_t *>(y)[i]]; });
    case CRIA_OP_WEIGHTED_SUM: return c.fill([&](int i) { return weighted_sum(c, i); });
    case CRIA_OP_ACTIVATE: return activate(c);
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
        int width = op.node.width;
        float *out = static_cast<float *>(op.out) + (size_t)row * width;
        if (op.form == CRIA_CUDA_AS_IT_IS)
            compute({op, step, row, width, row_of(op.x, row), row_of(op.y, row), out});
        else
            convert(op, row);
        __syncthreads();
    }
}

} // namespace

void run_row_chain(const Launcher &launch, const cria_cuda_row_chain &chain) {
    static_assert(sizeof chain + sizeof launch.step <= 4096, "the limit on a kernel's parameters");
    int width = 0;
    for (int i = 0; i < chain.n_ops; i++) width = max(width, max((int)chain.ops[i].node.width, chain.ops[i].x.width));
    int n_threads = min(ceil_div(width, 4 * WARP) * WARP, MAX_THREADS);
    launch(run_chain, dim3(launch.n_rows), n_threads, sizeof(Partials), chain, launch.step);
}
