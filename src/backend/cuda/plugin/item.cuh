/* item.cuh: reading one block of one panel, which calls.h lays out, and the tricks that work on four bytes at once. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

/* As a lane sees it. Output i is g + 8 * i. */
struct Item {
    const uint4 *fragments;
    const uint2 *heads;
    const uint32_t *grid;
    int t; /* The lane's place in its quad. */

    __device__ Item(const cria_cuda_format &format, const void *matrix, const char *start) {
        int lane = lane_afresh();
        fragments = reinterpret_cast<const uint4 *>(start) + lane;
        heads = reinterpret_cast<const uint2 *>(start + format.n_fragments * CRIA_CUDA_FRAGMENT_BYTES) + lane / 4;
        grid = static_cast<const uint32_t *>(matrix);
        t = lane % 4;
    }

    /* `index` counts the matrix's items. */
    __device__ static const char *address(const cria_cuda_format &format, const void *matrix, size_t index) {
        return static_cast<const char *>(matrix) + format.grid_bytes + index * format.item_bytes;
    }

    /* x and y are four of the first 16 bytes of the two outputs; z and w are four of the last 16. */
    __device__ uint4 fragment(int index) const {
        return fragments[index * WARP];
    }

    __device__ uint32_t word(int i, int index) const {
        uint2 both = heads[8 * index];
        return i ? both.y : both.x;
    }

    /* In these, `at` counts the bytes of a head. The wider ones take it to be even. */
    __device__ uint32_t u8(int i, int at) const {
        return word(i, at / 4) >> at % 4 * 8 & 0xFF;
    }

    __device__ uint32_t u16(int i, int at) const {
        return word(i, at / 4) >> at % 4 * 8 & 0xFFFF;
    }

    __device__ uint32_t u32(int i, int at) const {
        return at % 4 ? __byte_perm(word(i, at / 4), word(i, at / 4 + 1), 0x5432) : word(i, at / 4);
    }

    __device__ float half(int i, int at) const {
        return from_half(u16(i, at));
    }

    /* Number `index` of the WIDTH-bit numbers that begin at `at`. */
    template <int WIDTH> __device__ uint32_t field(int i, int at, int index) const {
        return u8(i, at + index * WIDTH / 8) >> index * WIDTH % 8 & ((1 << WIDTH) - 1);
    }
};

template <int WIDTH> __device__ uint32_t field_of(uint32_t bits, int index) {
    return bits >> index * WIDTH & ((1 << WIDTH) - 1);
}

/* ---- Bytes, four to a word ---- */

constexpr uint32_t EACH_BYTE = 0x01010101;

template <class F> __device__ uint4 each_word(uint4 a, uint4 b, F f) {
    return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

template <class F> __device__ uint4 each_word(uint4 a, F f) {
    return {f(a.x), f(a.y), f(a.z), f(a.w)};
}

/* From four(i, sixteen), which gives the lane's codes of output i among that 16 of the block. */
template <class Four> __device__ uint4 run_from(int run, Four four) {
    return {four(0, 2 * run), four(1, 2 * run), four(0, 2 * run + 1), four(1, 2 * run + 1)};
}

/* Field `index` of each byte's fields of WIDTH bits. */
template <int WIDTH> __device__ uint4 fields(uint4 a, int index) {
    return each_word(a, [=](uint32_t word) { return word >> index * WIDTH & ((1 << WIDTH) - 1) * EACH_BYTE; });
}

/* A byte for each of the lowest four bits. */
__device__ inline uint32_t spread_bits(uint32_t bits) {
    return (bits & 15) * 0x00204081 & EACH_BYTE;
}

/* Puts more bits above codes of WIDTH bits. */
template <int WIDTH> __device__ uint4 with_high_bits(uint4 codes, uint4 high) {
    return each_word(codes, high, [](uint32_t low, uint32_t top) { return low | top << WIDTH; });
}

/* Takes half their range from codes of WIDTH bits. That is cheapest at the top of a byte, so they come out
 * 2^(8 - WIDTH) times too large, and the scale makes up for it exactly. */
template <int WIDTH> __device__ uint4 centred(uint4 codes) {
    return each_word(codes, [](uint32_t word) { return word << (8 - WIDTH) ^ 0x80 * EACH_BYTE; });
}

/* Of bytes from 0 to 127. */
template <int N> __device__ uint32_t minus(uint32_t bytes) {
    return (bytes + (0x80 - N) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}

__device__ inline uint4 minus_one(uint4 codes) {
    return each_word(codes, [](uint32_t word) { return minus<1>(word); });
}

/* For types whose run of 32 is 16 bytes, with its first half in the low nibbles. A fragment holds two such runs. */
__device__ inline uint4 run_of_nibbles(const Item &w, int run) {
    uint4 both = w.fragment(run / 2);
    uint32_t upper = run % 2 ? both.z : both.x, lower = run % 2 ? both.w : both.y;
    return fields<4>({upper, lower, upper >> 4, lower >> 4}, 0);
}

/* Replaces each nibble with that byte of the table. */
__device__ inline uint4 look_up(uint4 nibbles, uint4 table) {
    return each_word(nibbles, [=](uint32_t word) {
        uint32_t indices = __byte_perm(word | word >> 4, 0, 0x20), low_bits = indices & 0x7777;
        uint32_t first = __byte_perm(table.x, table.y, low_bits), last = __byte_perm(table.z, table.w, low_bits);
        return __byte_perm(first, last, 0x3210 | (indices >> 1 & 0x4444));
    });
}
