/* tail.cuh: a warp takes one block of one row through a call's tail, in whichever kernel it finds itself. */
#pragma once

#include "backend/cuda/plugin/formulas.cuh"
#include "backend/cuda/plugin/rounding.cuh"

/* Other blocks of this kernel may have written the numbers, so the loads pass by the first-level cache. */
__device__ inline LaneValues load_block(cria_cuda_value x, int row, int first, int len) {
    LaneValues values;
    UNROLLED (half, 2) {
        int column = values.column(4 * half);
        float4 four = {};
        if (column < len) four = __ldcg(reinterpret_cast<const float4 *>(row_of(x, row) + first + column));
        float *own = values.of + 4 * half;
        own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
    }
    return values;
}

__device__ inline void store_block(const LaneValues &values, int len, float *out) {
    UNROLLED (half, 2) {
        const float *own = values.of + 4 * half;
        int column = values.column(4 * half);
        if (column < len) *reinterpret_cast<float4 *>(out + column) = {own[0], own[1], own[2], own[3]};
    }
}

__device__ inline void run_tail_on(const cria_cuda_tail &tail, int row, int block) {
    int first = block * CRIA_CUDA_BLOCK_LEN, len = tail.width - first;
    LaneValues values = {};
    const float *held = nullptr; /* The value that is in the registers. */
    for (const cria_cuda_tail_op *op = tail.ops; op < tail.ops + tail.n_ops; op++) {
        LaneValues y;
        float lone = op->y.width == 1 ? *row_of(op->y, row) : 0;
        UNROLLED (i, 8) y.of[i] = lone;
        if (op->y.width > 1) y = load_block(op->y, row, first, len);
        if (op->x.data != held) values = load_block(op->x, row, first, len);
        with_formula(op->formula, [&](auto f) {
            UNROLLED (i, 8) values.of[i] = values.column(i) < len ? f(values.of[i], y.of[i]) : 0;
        });
        held = op->out;
        if (!op->is_passed_on) store_block(values, len, op->out + (size_t)row * tail.width + first);
    }
    if (tail.form == CRIA_CUDA_AS_IT_IS) return;
    if (tail.x.data != held) values = load_block(tail.x, row, first, len);
    round_block(values, len, tail.norm_weight ? tail.norm_weight + first : nullptr, tail.form,
                tail.out[(size_t)row * ceil_div(tail.width, CRIA_CUDA_BLOCK_LEN) + block]);
}
