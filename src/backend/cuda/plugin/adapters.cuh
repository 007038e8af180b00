/* adapters.cuh: the operators of graph/adapters.h, for the row of one block of a chain. Their weights are floats here.
 * No result depends on the number of threads. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

struct AdaptedRow {
    const cria_cuda_row_op &op;
    const cria_cuda_step &step;
    int row;
    float *out;

    __device__ const cria_adapter_mix &mix() const {
        return step.runs[step.rows[row].run].adapters;
    }

    __device__ cria_adapter_slot slot_of(cria_adapter_use use) const {
        return use.adapter < op.node.adapters.n_slots ? op.slots[use.adapter] : cria_adapter_slot{};
    }

    /* The A or the B of a part of the row. */
    __device__ const float *weights_of(cria_adapter_slot slot, cria_cuda_value experts, int part, size_t len) const {
        size_t slice = experts.data ? reinterpret_cast<const uint32_t *>(row_of(experts, row))[part] : 0;
        return static_cast<const float *>(op.weight) + cria_adapter_offset(&op.node.adapters, slot, slice, len);
    }

    /* A warp for each number. */
    __device__ void down() const {
        const cria_adapter_site &site = op.node.adapters;
        int len = site.n_inputs, n_parts = op.node.width / site.total_rank;
        for (uint32_t i = 0; i < mix().len; i++) {
            cria_adapter_use use = mix().uses[i];
            cria_adapter_slot slot = slot_of(use);
            for (int item = this_warp(); item < n_parts * (int)slot.rank; item += count_warps()) {
                int part = item / slot.rank, k = item % slot.rank;
                const float *weights = weights_of(slot, op.y, part, len) + k * cria_adapter_padded(len);
                float sum = 0;
                if (op.x.data) {
                    const float *x = row_of(op.x, row) + (op.x.width > len ? part * len : 0);
                    for (int j = this_lane(); j < len; j += WARP) sum = fmaf(weights[j], x[j], sum);
                    sum = reduce_lanes(sum, Sum());
                } else {
                    sum = weights[cria_row_select(&step.rows[row], (cria_row_index)site.index)];
                }
                if (this_lane() == 0) out[part * site.total_rank + slot.first + k] = use.scale * slot.factor * sum;
            }
        }
    }

    /* Number `at` of the result. */
    __device__ float up(int at) const {
        const cria_adapter_site &site = op.node.adapters;
        int part = at / site.n_outputs, output = at % site.n_outputs;
        float y = row_of(op.x, row)[at];
        for (uint32_t i = 0; i < mix().len; i++) {
            cria_adapter_use use = mix().uses[i];
            cria_adapter_slot slot = slot_of(use);
            if (slot.rank == 0) continue;
            if (slot.vectors) {
                const float *gain = op.bias + (size_t)(slot.vectors - 1) * site.n_outputs + output;
                y = fmaf(use.scale, fmaf(*gain, y, gain[site.n_outputs]), y);
            }
            const float *weights = weights_of(slot, op.z, part, site.n_outputs);
            const float *h = row_of(op.y, row) + part * site.total_rank + slot.first;
            float sum = 0;
            for (uint32_t k = 0; k < slot.rank; k++)
                sum = fmaf(weights[cria_adapter_up_index(slot.rank, output, k)], h[k], sum);
            y += sum;
        }
        return y;
    }

    __device__ float blend(int at) const {
        float scale = cria_adapter_scale(&mix(), op.node.adapter);
        float y = row_of(op.x, row)[at], other = row_of(op.y, row)[at];
        return scale == 0 ? y : scale == 1 ? other : fmaf(scale, other - y, y);
    }
};
