/* rounding.cuh: a warp turns one block of one row into a product's input. It reads nothing else of the row. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

#include <float.h>

/* A quad has a run, and each of its lanes four of the first 16 numbers and four of the last. Past the row they are 0.
 */
struct LaneValues {
    float of[8];

    __device__ static int column(int i) {
        return 32 * this_quad() + i / 4 * 16 + 4 * lane_in_quad() + i % 4;
    }

    /* Over each run of LANES lanes. As bits, so that a NaN wins and lives on in the scale. */
    template <int LANES> __device__ uint32_t largest_bits() const {
        uint32_t largest = 0;
        UNROLLED (i, 8) largest = max(largest, __float_as_uint(fabsf(of[i])));
        return reduce_lanes<LANES>(largest, Largest());
    }

    template <class F> __device__ float sum(F f) const {
        float total = 0;
        UNROLLED (i, 8) total += f(of[i]);
        return reduce_lanes(total, Sum());
    }
};

/* Leaves in `values` what the codes fall short by. Returns the largest magnitude that there was. */
__device__ inline float round_to_bytes(LaneValues &values, bool has_one_scale, cria_cuda_pass &out) {
    int run = this_quad(), t = lane_in_quad();
    uint32_t in_run = values.largest_bits<4>(), in_block = reduce_quads(in_run, Largest());
    float largest = __uint_as_float(has_one_scale ? in_block : in_run), scale = largest / 127;
    float inverse = largest > 0x1p-120F && largest <= FLT_MAX ? 127 / largest : 0;
    uint32_t words[2] = {};
    UNROLLED (i, 8) {
        float code = inverse > 0 ? rintf(values.of[i] * inverse) : 0;
        words[i / 4] |= ((int)code & 0xFFU) << i % 4 * 8;
        values.of[i] = fmaf(-code, scale, values.of[i]);
    }
    *reinterpret_cast<uint2 *>(&out.codes[run / 2][t][run % 2 * 2]) = {words[0], words[1]};
    /* Both halves' sums in one reduction. */
    int both =
        reduce_lanes<4>(__dp4a((int)words[0], 0x01010101, 0) + 65536 * __dp4a((int)words[1], 0x01010101, 0), Sum());
    int first = (int16_t)both, last = (both - first) / 65536;
    if (t == 0) out.scales[run] = scale;
    if (t == 0 && !has_one_scale) out.run_sums[run] = scale * (float)(first + last);
    if (t < 2 && has_one_scale) out.sums[run / 2][t][run % 2] = to_half((float)(t ? last : first));
    return __uint_as_float(in_block);
}

__device__ inline void round_to_halves(const LaneValues &values, cria_cuda_input &out) {
    float scale = __uint_as_float(cria_cuda_half_scale(values.largest_bits<WARP>())), inverse = 1 / scale;
    auto pair = [&](int i) { return to_halves(values.of[2 * i] * inverse, values.of[2 * i + 1] * inverse); };
    cria_cuda_pass &pass = out.passes[this_quad() / 4];
    *reinterpret_cast<uint4 *>(pass.codes[this_quad() % 4][lane_in_quad()]) = {pair(0), pair(1), pair(2), pair(3)};
    if (this_lane() % 16 == 0) pass.scales[0] = scale;
}

/* The row has `len` numbers from the block's first on. `norm_weight` is optional, and begins at the block too. */
__device__ inline void round_block(LaneValues values, int len, const float *norm_weight, cria_cuda_form form,
                                   cria_cuda_input &out) {
    len = min(len, (int)CRIA_CUDA_BLOCK_LEN);
    float squares = values.sum([](float x) { return x * x; }), peak = INFINITY;
    UNROLLED (i, 8)
        if (norm_weight && values.column(i) < len) values.of[i] *= norm_weight[values.column(i)];
    if (form == CRIA_CUDA_HALF_BLOCKS) {
        round_to_halves(values, out);
    } else {
        float mean = values.sum([](float x) { return fabsf(x); }) / (float)len;
#pragma unroll 1
        for (int pass = 0; pass < 2; pass++) {
            float largest = round_to_bytes(values, form == CRIA_CUDA_INTEGER_BLOCKS, out.passes[pass]);
            if (pass == 0) peak = largest / mean;
        }
    }
    if (this_lane() == 0) out.measures.peak = peak, out.measures.squares = squares;
}
