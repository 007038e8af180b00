/* recipes.cuh: one block of one panel as a lane holds it once it is unpacked, and its product with a pass of inputs.
 * Types with the same recipe share their kernels.
 *
 * find_terms gives the pass's share of a lane's four results. Its arithmetic is the same in every kernel, and the
 * kernels add the terms in the order of blocks and passes, so a result does not depend on the batch. expand calls
 * write(i, input, weight) for each of a lane's weights, where the output is g + 8 * i. A lean recipe leaves registers
 * to spare. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

/* The rows that a lane needs: quad g supplies the codes of column g, and lane t has results for columns 2t and 2t + 1.
 */
struct Rows {
    const cria_cuda_pass *supplied, *owned[2];

    /* Fragment `pair` * 2 is x and y, and the next is z and w. */
    __device__ uint4 load(int pair) const {
        return *reinterpret_cast<const uint4 *>(supplied->codes[pair][lane_in_quad()]);
    }
};

/* ---- Signed bytes ---- */

/* In a run, x and y are four of the first 16 codes of outputs g and g + 8; z and w are four of the last 16. A group is
 * the 32 or 16 codes that share a scale. */
template <int N_GROUPS> struct Bytes {
    static constexpr bool IS_HALVES = false;
    uint4 runs[8];

    /* Calls use(group, its four dot products). */
    template <class Use> __device__ void each_dot(const Rows &x, Use use) const {
        uint4 both;
        UNROLLED (group, N_GROUPS) {
            int run = group * 8 / N_GROUPS, dot[4] = {};
            if (group % (N_GROUPS / 4) == 0) both = x.load(run / 2);
            uint4 a = runs[run];
            uint2 b = run % 2 ? uint2{both.z, both.w} : uint2{both.x, both.y};
            if (N_GROUPS == 8)
                multiply_32_bytes(dot, a, b);
            else
                multiply_16_bytes(dot, group % 2 ? a.z : a.x, group % 2 ? a.w : a.y, group % 2 ? b.y : b.x);
            use(group, dot);
        }
    }

    /* A weight is scale(i, group) * code + offset(i, group). */
    template <class Scale, class Offset, class Write>
    __device__ void expand_codes(Scale scale, Offset offset, Write write) const {
        UNROLLED (sixteen, 16)
            UNROLLED (i, 2) {
                int group = sixteen * N_GROUPS / 16;
                float factor = scale(i, group), term = offset(i, group);
                uint32_t codes = word_of(runs[sixteen / 2], sixteen % 2 * 2 + i);
                UNROLLED (j, 4)
                    write(i, 16 * sixteen + 4 * lane_in_quad() + j, factor * (int8_t)(codes >> 8 * j) + term);
            }
    }
};

/* A float scale for each group, and perhaps a minimum that is added. */
template <int N_GROUPS, bool HAS_MINIMA> struct FloatScaled : Bytes<N_GROUPS> {
    /* Of each run: its scale, or two halves, which are the scale and the minimum, or the scales of its two groups. */
    uint32_t scales[2][8];
    static constexpr bool IS_LEAN = false;

    __device__ float scale(int i, int group) const {
        if (N_GROUPS == 16) return from_half(afresh(scales[i][group / 2]) >> group % 2 * 16);
        return HAS_MINIMA ? from_half(afresh(scales[i][group])) : __uint_as_float(scales[i][group]);
    }

    __device__ float minimum(int i, int group) const {
        return HAS_MINIMA ? from_half(afresh(scales[i][group]) >> 16) : 0;
    }

    __device__ void find_terms(const Rows &x, float (&terms)[4]) const {
        UNROLLED (i, 4) terms[i] = 0;
        this->each_dot(x, [&](int group, const int(&dot)[4]) {
            int run = group * 8 / N_GROUPS;
            UNROLLED (i, 2) {
                float d = scale(i, group), m = minimum(i, group);
                UNROLLED (j, 2) {
                    float &term = terms[2 * i + j];
                    term = fmaf((float)dot[2 * i + j], d * x.owned[j]->scales[run], term);
                    if (HAS_MINIMA) term = fmaf(m, x.owned[j]->run_sums[run], term);
                }
            }
        });
    }

    template <class Write> __device__ void expand(Write write) const {
        this->expand_codes([&](int i, int group) { return scale(i, group); },
                           [&](int i, int group) { return minimum(i, group); }, write);
    }
};

/* One float scale for the block, over a whole-numbered one for each group. Likewise minima, which are taken away. */
template <int N_GROUPS, bool HAS_MINIMA> struct Nested : Bytes<N_GROUPS> {
    static constexpr bool IS_LEAN = N_GROUPS == 8;
    uint32_t scales[2][N_GROUPS / 4]; /* Signed bytes. */
    float d[2], dmin[2];
    /* As halves. Lane t has those of runs 2t and 2t + 1: for their first 16 in x, and their last in y. */
    uint2 minima[2];

    /* From of(group), which is from -128 to 127. */
    template <class Of> __device__ void set_scales(int i, Of of) {
        UNROLLED (word, N_GROUPS / 4) {
            scales[i][word] = 0;
            UNROLLED (j, 4) scales[i][word] |= (of(4 * word + j) & 0xFFU) << 8 * j;
        }
    }

    __device__ int scale(int i, int group) const {
        uint32_t four = scales[i][group / 4];
        return (int8_t)((N_GROUPS == 16 ? afresh(four) : four) >> group % 4 * 8);
    }

    __device__ void find_terms(const Rows &x, float (&terms)[4]) const {
        int dots[4] = {};
        this->each_dot(x, [&](int group, const int(&dot)[4]) {
            UNROLLED (i, 2) {
                int factor = scale(i, group);
                UNROLLED (j, 2) dots[2 * i + j] += dot[2 * i + j] * factor;
            }
        });
        /* The sum of minimum * code. These are whole numbers below 2^21, so the product of halves is exact. */
        float offsets[4] = {};
        if (HAS_MINIMA)
            multiply_16_halves(offsets, {minima[0].x, minima[1].x, minima[0].y, minima[1].y},
                               *reinterpret_cast<const uint2 *>(x.supplied->sums[lane_in_quad()]));
        UNROLLED (i, 4) {
            float dot = (float)dots[i];
            float term = HAS_MINIMA ? fmaf(dot, d[i / 2], -offsets[i] * dmin[i / 2]) : dot * d[i / 2];
            terms[i] = term * x.owned[i % 2]->scales[0];
        }
    }

    __device__ float minimum(int i, int group) const {
        int run = group * 8 / N_GROUPS;
        uint32_t own = N_GROUPS == 16 && group % 2 ? minima[i].y : minima[i].x;
        return from_half(__shfl_xor_sync(ALL_LANES, own, lane_in_quad() ^ run / 2) >> run % 2 * 16);
    }

    template <class Write> __device__ void expand(Write write) const {
        this->expand_codes([&](int i, int group) { return d[i] * scale(i, group); },
                           [&](int i, int group) { return HAS_MINIMA ? -dmin[i] * minimum(i, group) : 0; }, write);
    }
};

using Runs = FloatScaled<8, false>;
using RunsWithMinima = FloatScaled<8, true>;
using HalfRuns = FloatScaled<16, false>;
using NestedRuns = Nested<8, false>;
using NestedRunsWithMinima = Nested<8, true>;
using NestedHalfRuns = Nested<16, false>;
using NestedHalfRunsWithMinima = Nested<16, true>;

/* ---- Halves, with a power of two for the block. F16 and BF16 become these at load. ---- */

/* Unlike the others, it holds only the 128 inputs of one pass. */
struct Halves {
    static constexpr bool IS_HALVES = true, IS_LEAN = true;
    uint4 fragments[8];
    float scales[2];

    __device__ void find_terms(const Rows &x, float (&terms)[4]) const {
        float dots[4] = {};
        UNROLLED (pair, 4) {
            uint4 both = x.load(pair);
            multiply_16_halves(dots, fragments[2 * pair], {both.x, both.y});
            multiply_16_halves(dots, fragments[2 * pair + 1], {both.z, both.w});
        }
        UNROLLED (i, 4) terms[i] = dots[i] * scales[i / 2] * x.owned[i % 2]->scales[0];
    }

    template <class Write> __device__ void expand(Write write) const {
        UNROLLED (f, 8)
            UNROLLED (i, 2)
                UNROLLED (j, 4) {
                    float half = from_half(word_of(fragments[f], j / 2 * 2 + i) >> j % 2 * 16);
                    write(i, 16 * f + 4 * lane_in_quad() + j, scales[i] * half);
                }
    }
};
