/* warp.cuh: what the kernels share. A warp is 8 quads of 4 lanes; in a tensor core's product, lane t of quad g holds
 * result i for row g + 8 * (i / 2) of A and column 2 * t + i % 2 of B. */
#pragma once

#include "backend/cuda/calls.h"

#include <cuda_runtime.h>
#include <math.h>

#ifdef __CUDACC__
#include "backend/cuda/plugin/ptx.cuh"
#endif

/* The compiler unrolls the loop, so that arrays which it indexes stay in registers. */
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

__host__ __device__ constexpr int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

__device__ inline int this_lane() {
    return threadIdx.x % WARP;
}

/* For loops that are short of registers. */
__device__ inline int lane_afresh() {
    return afresh(threadIdx.x) % WARP;
}

__device__ inline int this_quad() {
    return this_lane() / 4;
}

__device__ inline int lane_in_quad() {
    return threadIdx.x % 4;
}

__device__ inline int this_warp() {
    return threadIdx.x / WARP;
}

__device__ inline int count_warps() {
    return blockDim.x / WARP;
}

/* The block's shared memory. The launch asks for sizeof(T). */
template <class T> __device__ T &shared() {
    return *static_cast<T *>(shared_bytes());
}

__device__ inline const float *row_of(cria_cuda_value x, int row) {
    return x.data + (size_t)row * x.stride;
}

__device__ inline uint32_t to_halves(float low, float high) {
    return to_half(low) | (uint32_t)to_half(high) << 16;
}

__device__ inline uint32_t word_of(uint4 a, int i) {
    return i == 0 ? a.x : i == 1 ? a.y : i == 2 ? a.z : a.w;
}

/* ---- Reductions. Every lane gets the result, by a tree that is always the same. ---- */

struct Sum {
    template <class T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct Largest {
    template <class T> __device__ T operator()(T a, T b) const {
        return max(a, b);
    }
};

struct Smallest {
    template <class T> __device__ T operator()(T a, T b) const {
        return min(a, b);
    }
};

/* Over each run of LANES lanes. */
template <int LANES = WARP, class T, class Combine> __device__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

/* Over the lanes that have the same place in their quads. */
template <class T, class Combine> __device__ T reduce_quads(T value, Combine combine) {
#pragma unroll
    for (int step = 4; step < WARP; step *= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

/* A whole number that orders candidates by key, and then by the lower index. It is never 0. */
using Rank = unsigned long long;

__device__ inline Rank rank_of(float key, uint32_t index) {
    uint32_t bits = __float_as_uint(key + 0.0F); /* The addition turns -0 into 0. */
    return (Rank)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~index;
}

__device__ inline uint32_t index_in(Rank rank) {
    return ~(uint32_t)rank;
}

/* ---- Tensor cores: C += A B, for 16 rows of A and 8 columns of B ---- */

__device__ inline void multiply_16_bytes(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    if (is_ampere_or_later()) return mma_m16n8k16_s8(c, a0, a1, b);
    mma_m8n8k16_s8(c[0], c[1], a0, b);
    mma_m8n8k16_s8(c[2], c[3], a1, b);
}

__device__ inline void multiply_32_bytes(int (&c)[4], uint4 a, uint2 b) {
    if (is_ampere_or_later()) return mma_m16n8k32_s8(c, a, b);
    multiply_16_bytes(c, a.x, a.y, b.x);
    multiply_16_bytes(c, a.z, a.w, b.y);
}

__device__ inline void multiply_16_halves(float (&c)[4], uint4 a, uint2 b) {
    if (is_ampere_or_later()) return mma_m16n8k16_f16(c, a, b);
    mma_m16n8k8_f16(c, a.x, a.y, b.x);
    mma_m16n8k8_f16(c, a.z, a.w, b.y);
}

/* ---- Copies to shared memory ---- */

__device__ inline void start_copy(uint4 *to, const uint4 *from) {
    if (is_ampere_or_later()) return cp_async(to, from);
    *to = *from;
}

/* Those of the whole block. */
__device__ inline void finish_copies() {
    if (is_ampere_or_later()) cp_async_wait_all();
    __syncthreads();
}
