/* unpack_grids.cuh: the types whose codes are points of a grid. All of a block is in its head, as the file has it. A
 * lane's four codes are a point of four coordinates, or half of a point of eight. */
#pragma once

#include "backend/cuda/plugin/item.cuh"
#include "backend/cuda/plugin/recipes.cuh"
#include "quant/blocks.h"

#include <stddef.h>

/* Which of the four points of eight in its run the lane takes from that 16. */
__device__ inline int point_in_run(const Item &w, int sixteen) {
    return sixteen % 2 * 2 + w.t / 2;
}

/* Of the bytes at `at`, one for each point of eight, the lane's. */
__device__ inline uint32_t byte_of_point(const Item &w, int i, int at, int sixteen) {
    return field_of<8>(w.u16(i, at + 2 * sixteen), w.t / 2);
}

__device__ inline uint32_t half_of_point(const Item &w, uint32_t index) {
    return w.grid[2 * index + w.t % 2];
}

/* The lowest four bits are the signs. No magnitude is 0, so nothing carries. */
__device__ inline uint32_t with_signs(uint32_t magnitudes, uint32_t signs) {
    uint32_t negative = spread_bits(signs);
    return (magnitudes ^ negative * 0xFF) + negative;
}

/* The lane's four of eight signs. Seven are stored, and the eighth makes the number of minuses even. */
__device__ inline uint32_t even_signs(const Item &w, uint32_t bits) {
    return ((bits & 127) | __popc(bits & 127) % 2 << 7) >> w.t % 2 * 4;
}

/* IQ1's sign turns an offset of one eighth into minus one eighth. */
__device__ inline uint32_t with_iq1_sign(uint32_t eighths, uint32_t sign) {
    return ((eighths ^ 0x80 * EACH_BYTE) - 2 * EACH_BYTE * sign) ^ 0x80 * EACH_BYTE;
}

/* `four` is as for run_from, scale(i, group) gives n where the scale is 2n + 1, and d(i) the block's scale. */
template <int N_GROUPS, class Four, class Scale, class D>
__device__ void unpack_points(Nested<N_GROUPS, false> &out, Four four, Scale scale, D d) {
    UNROLLED (run, 8) out.runs[run] = run_from(run, four);
    UNROLLED (i, 2) {
        out.set_scales(i, [&](int group) { return 2 * scale(i, group) + 1; });
        out.d[i] = d(i);
    }
}

__device__ inline void unpack_iq1_s(const Item &w, NestedRuns &out) {
    using Block = cria_block_iq1_s;
    auto details = [&](int i, int run) { return w.u16(i, offsetof(Block, details) + 2 * run); };
    auto four = [&](int i, int sixteen) {
        uint32_t low = byte_of_point(w, i, offsetof(Block, indices), sixteen), more = details(i, sixteen / 2);
        return with_iq1_sign(half_of_point(w, low | field_of<3>(more, point_in_run(w, sixteen)) << 8), more >> 15);
    };
    auto scale = [&](int i, int run) { return details(i, run) >> 12 & 7; };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0) / 8; });
}

__device__ inline void unpack_iq1_m(const Item &w, NestedHalfRuns &out) {
    using Block = cria_block_iq1_m;
    auto four = [&](int i, int sixteen) {
        uint32_t low = byte_of_point(w, i, offsetof(Block, indices), sixteen);
        uint32_t more = field_of<4>(w.u8(i, offsetof(Block, details) + sixteen), w.t / 2);
        return with_iq1_sign(half_of_point(w, low | (more & 7) << 8), more >> 3);
    };
    auto scales = [&](int i, int quarter) { return w.u16(i, offsetof(Block, scales) + 2 * quarter); };
    auto scale = [&](int i, int sixteen) { return field_of<3>(scales(i, sixteen / 4), sixteen % 4); };
    unpack_points(out, four, scale, [&](int i) {
        uint32_t d = 0;
        UNROLLED (quarter, 4) d |= scales(i, quarter) >> 12 << 4 * quarter;
        return from_half(d) / 8;
    });
}

__device__ inline void unpack_iq2_xxs(const Item &w, NestedRuns &out) {
    auto word = [&](int i, int run, int index) {
        return w.u32(i, offsetof(cria_block_iq2_xxs, runs) + 8 * run + 4 * index);
    };
    auto four = [&](int i, int sixteen) {
        int run = sixteen / 2, point = point_in_run(w, sixteen);
        return with_signs(half_of_point(w, field_of<8>(word(i, run, 0), point)),
                          even_signs(w, word(i, run, 1) >> 7 * point));
    };
    auto scale = [&](int i, int run) { return word(i, run, 1) >> 28; };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0) / 8; });
}

__device__ inline void unpack_iq2_xs(const Item &w, NestedHalfRuns &out) {
    using Block = cria_block_iq2_xs;
    auto four = [&](int i, int sixteen) {
        uint32_t point = field_of<16>(w.u32(i, offsetof(Block, points) + 4 * sixteen), w.t / 2);
        return with_signs(half_of_point(w, point & 511), even_signs(w, point >> 9));
    };
    auto scale = [&](int i, int sixteen) { return w.field<4>(i, offsetof(Block, scales), sixteen); };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0) / 8; });
}

__device__ inline void unpack_iq2_s(const Item &w, NestedHalfRuns &out) {
    using Block = cria_block_iq2_s;
    auto four = [&](int i, int sixteen) {
        uint32_t low = byte_of_point(w, i, offsetof(Block, indices), sixteen);
        uint32_t high = field_of<2>(w.u8(i, offsetof(Block, high) + sixteen / 2), point_in_run(w, sixteen));
        uint32_t signs = w.u16(i, offsetof(Block, signs) + 2 * sixteen) >> 4 * w.t;
        return with_signs(half_of_point(w, low | high << 8), signs);
    };
    auto scale = [&](int i, int sixteen) { return w.field<4>(i, offsetof(Block, scales), sixteen); };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0) / 8; });
}

__device__ inline void unpack_iq3_xxs(const Item &w, NestedRuns &out) {
    using Block = cria_block_iq3_xxs;
    auto details = [&](int i, int run) { return w.u32(i, offsetof(Block, details) + 4 * run); };
    auto four = [&](int i, int sixteen) {
        uint32_t index = field_of<8>(w.u32(i, offsetof(Block, indices) + 4 * sixteen), w.t);
        return with_signs(w.grid[index], even_signs(w, details(i, sixteen / 2) >> 7 * point_in_run(w, sixteen)));
    };
    auto scale = [&](int i, int run) { return details(i, run) >> 28; };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0) / 4; });
}

__device__ inline void unpack_iq3_s(const Item &w, NestedRuns &out) {
    using Block = cria_block_iq3_s;
    auto four = [&](int i, int sixteen) {
        uint32_t low = field_of<8>(w.u32(i, offsetof(Block, indices) + 4 * sixteen), w.t);
        uint32_t high = field_of<1>(w.field<4>(i, offsetof(Block, high), sixteen), w.t);
        uint32_t signs = w.u16(i, offsetof(Block, signs) + 2 * sixteen) >> 4 * w.t;
        return with_signs(w.grid[low | high << 8], signs);
    };
    auto scale = [&](int i, int run) { return w.field<4>(i, offsetof(Block, scales), run); };
    unpack_points(out, four, scale, [&](int i) { return w.half(i, 0); });
}
