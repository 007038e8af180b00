/* plain.cuh: single weights of the types that have no kernels, from blocks as the file has them. Each function gives
 * number i of what its twin in quant/quant.c decodes, with the same bits. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"
#include "quant/blocks.h"

struct PlainRow {
    const cria_cuda_plain_matrix &matrix;
    const uint8_t *bytes;

    __device__ PlainRow(const void *start, size_t row)
        : matrix(*static_cast<const cria_cuda_plain_matrix *>(start)),
          bytes(reinterpret_cast<const uint8_t *>(&matrix + 1) + row * matrix.row_bytes) {
    }

    template <class T> __device__ const T *as() const {
        return reinterpret_cast<const T *>(bytes);
    }

    __device__ float operator[](uint32_t i) const {
        switch (matrix.type) {
        case CRIA_TYPE_F32: return as<float>()[i];
        case CRIA_TYPE_Q1_0: return weight(as<cria_block_q1_0>()[i / 128], i % 128);
        case CRIA_TYPE_Q2_0: return weight(as<cria_block_q2_0>()[i / 64], i % 64);
        case CRIA_TYPE_Q4_1: return weight(as<cria_block_q4_1>()[i / 32], i % 32);
        case CRIA_TYPE_Q5_1: return weight(as<cria_block_q5_1>()[i / 32], i % 32);
        case CRIA_TYPE_NVFP4: return weight(as<cria_block_nvfp4>()[i / 64], i % 64);
        case CRIA_TYPE_Q2_K: return weight(as<cria_block_q2_k>()[i / 256], i % 256);
        case CRIA_TYPE_Q3_K: return weight(as<cria_block_q3_k>()[i / 256], i % 256);
        case CRIA_TYPE_TQ1_0: return weight(as<cria_block_tq1_0>()[i / 256], i % 256);
        case CRIA_TYPE_TQ2_0: return weight(as<cria_block_tq2_0>()[i / 256], i % 256);
        case CRIA_TYPE_IQ1_S: return weight(as<cria_block_iq1_s>()[i / 256], i % 256 / 8, i % 8);
        case CRIA_TYPE_IQ1_M: return weight(as<cria_block_iq1_m>()[i / 256], i % 256 / 8, i % 8);
        case CRIA_TYPE_IQ2_XXS: return weight(as<cria_block_iq2_xxs>()[i / 256], i % 256 / 8, i % 8);
        case CRIA_TYPE_IQ2_XS: return weight(as<cria_block_iq2_xs>()[i / 256], i % 256 / 8, i % 8);
        case CRIA_TYPE_IQ2_S: return weight(as<cria_block_iq2_s>()[i / 256], i % 256 / 8, i % 8);
        case CRIA_TYPE_IQ3_XXS: return weight(as<cria_block_iq3_xxs>()[i / 256], i % 256 / 4, i % 4);
        case CRIA_TYPE_IQ3_S: return weight(as<cria_block_iq3_s>()[i / 256], i % 256 / 4, i % 4);
        default: return NAN;
        }
    }

  private:
    __device__ static int field(const uint8_t *at, uint32_t width, uint32_t index) {
        return at[index * width / 8] >> index * width % 8 & ((1 << width) - 1);
    }

    __device__ static int layered(const uint8_t *at, uint32_t stride, uint32_t width, uint32_t index) {
        uint32_t layer = index / stride, n_layers = 8 / width;
        return field(at + layer / n_layers * stride + index % stride, width, layer % n_layers);
    }

    __device__ static uint32_t u16(const uint8_t *at) {
        return at[0] | at[1] << 8;
    }

    __device__ static uint32_t u32(const uint8_t *at) {
        return u16(at) | u16(at + 2) << 16;
    }

    __device__ static float half(const uint8_t *at) {
        return from_half(u16(at));
    }

    /* ---- Codes ---- */

    __device__ float weight(const cria_block_q1_0 &b, uint32_t i) const {
        return half(b.d) * (2 * field(b.codes, 1, i) - 1);
    }

    __device__ float weight(const cria_block_q2_0 &b, uint32_t i) const {
        return half(b.d) * (field(b.codes, 2, i) - 1);
    }

    __device__ float weight(const cria_block_q4_1 &b, uint32_t i) const {
        return half(b.d) * layered(b.codes, 16, 4, i) + half(b.m);
    }

    __device__ float weight(const cria_block_q5_1 &b, uint32_t i) const {
        return half(b.d) * (layered(b.codes, 16, 4, i) + 16 * field(b.high, 1, i)) + half(b.m);
    }

    __device__ float weight(const cria_block_nvfp4 &b, uint32_t i) const {
        uint32_t scale = b.scales[i / 16];
        return (scale == 0x7F ? 0 : from_half((scale & 0x7F) << 7) * 128) * matrix.values[layered(b.codes, 8, 4, i)];
    }

    __device__ float weight(const cria_block_q2_k &b, uint32_t i) const {
        int both = b.scales[i / 16];
        return half(b.d) * (both & 15) * layered(b.codes, 32, 2, i) - half(b.dmin) * (both >> 4);
    }

    __device__ float weight(const cria_block_q3_k &b, uint32_t i) const {
        int scale = layered(b.scales, 8, 4, i / 16) + 16 * layered(b.scales + 8, 4, 2, i / 16) - 32;
        return half(b.d) * scale * (layered(b.codes, 32, 2, i) + 4 * layered(b.high, 32, 1, i) - 4);
    }

    __device__ float weight(const cria_block_tq1_0 &b, uint32_t i) const {
        uint32_t start = i < 160 ? 0 : i < 240 ? 32 : 48, stride = i < 160 ? 32 : i < 240 ? 16 : 4, at = i - 5 * start;
        uint8_t fraction = b.trits[start + at % stride];
        for (uint32_t digit = 0; digit < at / stride; digit++) fraction *= 3;
        return half(b.d) * ((3 * fraction >> 8) - 1);
    }

    __device__ float weight(const cria_block_tq2_0 &b, uint32_t i) const {
        return half(b.d) * (layered(b.codes, 32, 2, i) - 1);
    }

    /* ---- Grids: coordinate i of point p ---- */

    template <int WIDTH> __device__ float coordinate(uint32_t index, uint32_t signs, uint32_t i) const {
        uint32_t first_bit = i % 2 * 8 + i / 2 % 2 * 4 + i / 4 * 2;
        return matrix.values[(matrix.grid[index] >> first_bit & ((1 << WIDTH) - 1)) + 8 * (signs >> i & 1)];
    }

    __device__ static float odd(uint32_t scale) {
        return 2 * scale + 1;
    }

    __device__ static uint32_t even_signs(uint32_t bits) {
        return (bits & 127) | __popc(bits & 127) % 2 << 7;
    }

    __device__ float weight(const cria_block_iq1_s &b, uint32_t p, uint32_t i) const {
        uint32_t details = u16(b.details + p / 4 * 2), index = b.indices[p] | (details >> p % 4 * 3 & 7) << 8;
        return half(b.d) / 8 * odd(details >> 12 & 7) * coordinate<2>(index, 255 * (details >> 15), i);
    }

    __device__ float weight(const cria_block_iq1_m &b, uint32_t p, uint32_t i) const {
        uint32_t d = 0, details = field(b.details, 4, p), scale = u16(b.scales + p / 8 * 2) >> p / 2 % 4 * 3 & 7;
        UNROLLED (j, 4) d |= field(b.scales, 4, 4 * j + 3) << 4 * j;
        return from_half(d) / 8 * odd(scale) *
               coordinate<2>(b.indices[p] | (details & 7) << 8, 255 * (details >> 3), i);
    }

    __device__ float weight(const cria_block_iq2_xxs &b, uint32_t p, uint32_t i) const {
        const uint8_t *run = b.runs + p / 4 * 8;
        uint32_t details = u32(run + 4);
        return half(b.d) / 8 * odd(details >> 28) * coordinate<2>(run[p % 4], even_signs(details >> p % 4 * 7), i);
    }

    __device__ float weight(const cria_block_iq2_xs &b, uint32_t p, uint32_t i) const {
        uint32_t point = u16(b.points + 2 * p);
        return half(b.d) / 8 * odd(field(b.scales, 4, p / 2)) * coordinate<2>(point & 511, even_signs(point >> 9), i);
    }

    __device__ float weight(const cria_block_iq2_s &b, uint32_t p, uint32_t i) const {
        uint32_t index = b.indices[p] | field(b.high, 2, p) << 8;
        return half(b.d) / 8 * odd(field(b.scales, 4, p / 2)) * coordinate<2>(index, b.signs[p], i);
    }

    __device__ float weight(const cria_block_iq3_xxs &b, uint32_t p, uint32_t i) const {
        uint32_t details = u32(b.details + p / 8 * 4), signs = even_signs(details >> p / 2 % 4 * 7) >> p % 2 * 4;
        return half(b.d) / 4 * odd(details >> 28) * coordinate<3>(b.indices[p], signs, i);
    }

    __device__ float weight(const cria_block_iq3_s &b, uint32_t p, uint32_t i) const {
        uint32_t index = b.indices[p] | field(b.high, 1, p) << 8;
        return half(b.d) * odd(field(b.scales, 4, p / 8)) * coordinate<3>(index, field(b.signs, 4, p), i);
    }
};
