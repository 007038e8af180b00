/* pages.cuh: where a number lies in the cache. Keys and values are kept in the order in which tensor cores take them,
 * in pieces of 8 numbers, one piece for each lane. Q8_0 has its scales after its codes, as [chunk][slot]. So has
 * Q4_0, in which two signed codes of one slot share a byte.
 *
 * A tensor core cannot skip a position, only weigh it by 0, so no value in the cache is ever infinite or NaN. The pool
 * starts as zeros, and a store moves such a fault into the key, where the mask can keep it out. A layer without
 * keys has a chunk of zeros for that. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

#include <float.h>

constexpr int PAGE = CRIA_PAGE_LEN, CHUNK = CRIA_CUDA_CHUNK_LEN;

/* Quad g has slot 8n + g, and lane t of it has features 8t to 8t + 7 of the chunk. */
__device__ inline int key_piece(int chunk, int n, int lane) {
    return (chunk * (PAGE / 8) + n) * WARP + lane;
}

/* Quad g has feature 8f + g, and lane t of it has slots 2t and 2t + 1 of each 8, in one half of the page. */
__device__ inline int value_piece(int f, int half, int lane) {
    return (f * 2 + half) * WARP + lane;
}

__device__ inline int key_index(int slot, int feature) {
    return 8 * key_piece(feature / CHUNK, slot / 8, slot % 8 * 4 + feature % CHUNK / 8) + feature % 8;
}

__device__ inline int value_index(int slot, int feature) {
    return 8 * value_piece(feature / 8, slot / 32, feature % 8 * 4 + slot % 8 / 2) + slot % 32 / 8 * 2 + slot % 2;
}

/* The keys or the values of one head in one page. */
template <bool IS_KEYS> struct Plane {
    /* In Q4_0, the distances between the two features of a byte, and between their indices. */
    static constexpr int PAIR_FEATURES = IS_KEYS ? 4 : 8, PAIR_INDICES = IS_KEYS ? 4 : 8 * PAGE;

    uint8_t *data;
    cria_type type;
    int n_chunks;

    __device__ Plane(const cria_cuda_layer &layer, uint32_t page, int head) {
        const cria_cuda_plane &plane = IS_KEYS ? layer.keys : layer.values;
        data = layer.in_first_page + page * layer.page_bytes + head * layer.head_bytes + plane.offset;
        type = plane.type, n_chunks = plane.n_chunks;
    }

    template <class T> __device__ T *as() const {
        return reinterpret_cast<T *>(data);
    }

    __device__ uint16_t *scales(int chunk) const {
        return as<uint16_t>() + n_chunks * CHUNK * PAGE / (type == CRIA_TYPE_Q4_0 ? 4 : 2) + chunk * PAGE;
    }

    __device__ static int index_of(int slot, int feature) {
        return IS_KEYS ? key_index(slot, feature) : value_index(slot, feature);
    }

    __device__ uint8_t &pair_at(int index) const {
        return data[index / (2 * PAIR_INDICES) * PAIR_INDICES + index % PAIR_INDICES];
    }

    __device__ float read(int slot, int feature) const {
        int index = index_of(slot, feature);
        if (type == CRIA_TYPE_F32) return as<float>()[index];
        if (type == CRIA_TYPE_F16) return from_half(as<uint16_t>()[index]);
        int code = type == CRIA_TYPE_Q8_0 ? as<int8_t>()[index]
                                          : (int8_t)(pair_at(index) << (feature & PAIR_FEATURES ? 0 : 4)) >> 4;
        return code * from_half(scales(feature / CHUNK)[slot]);
    }

    /* A warp writes one chunk of one slot. */
    __device__ void write(int slot, int chunk, float value) const {
        int index = index_of(slot, chunk * CHUNK + this_lane());
        if (type == CRIA_TYPE_F32) as<float>()[index] = value;
        if (type == CRIA_TYPE_F16) as<uint16_t>()[index] = to_half(value);
        if (type != CRIA_TYPE_Q8_0 && type != CRIA_TYPE_Q4_0) return;
        bool is_q8 = type == CRIA_TYPE_Q8_0;
        float largest = __uint_as_float(reduce_lanes(__float_as_uint(fabsf(value)), Largest())); /* NaN wins. */
        float its_code = is_q8 ? 127 : reduce_lanes((int)(value == -largest), Largest()) ? 8 : -8;
        uint16_t scale = to_half(largest / its_code);
        float steps = fabsf(from_half(scale)) > 0 ? rintf(value / from_half(scale)) : 0;
        int code = (int)fminf(fmaxf(steps, is_q8 ? -127.0F : -8.0F), is_q8 ? 127.0F : 7.0F);
        if (this_lane() == 0) scales(chunk)[slot] = scale;
        if (is_q8) {
            as<int8_t>()[index] = (int8_t)code;
            return;
        }
        int other = __shfl_xor_sync(ALL_LANES, code, PAIR_FEATURES);
        if (!(this_lane() & PAIR_FEATURES)) pair_at(index) = (uint8_t)((code & 15) | (other & 15) << 4);
    }
};

using Keys = Plane<true>;
using Values = Plane<false>;

/* A block stores its part of a row, with a warp for each head. The pointers lead to that part. */
__device__ inline void store_in_cache(const cria_cuda_layer &layer, const cria_cuda_step &step, const cria_row &row,
                                      const float *row_keys, const float *row_values) {
    uint32_t page = step.runs[row.run].pages[layer.pool][row.slot / PAGE];
    int slot = row.slot % PAGE;
    float limit = layer.values.type == CRIA_TYPE_F32 ? FLT_MAX : 65000; /* Quantising can round a number up. */
    int n_heads = layer.n_heads / gridDim.y, first_head = blockIdx.y * n_heads;
    for (int head = this_warp(); head < n_heads; head += count_warps()) {
        Keys keys(layer, page, first_head + head);
        Values values(layer, page, first_head + head);
        int is_faulty = 0;
        for (int chunk = 0, i = this_lane(); chunk < values.n_chunks; chunk++, i += CHUNK) {
            float value = i < layer.values.len ? row_values[head * layer.values.len + i] : 0;
            if (!(fabsf(value) <= limit)) is_faulty = 1, value = 0;
            values.write(slot, chunk, value);
        }
        is_faulty = reduce_lanes(is_faulty, Largest());
        for (int chunk = 0, i = this_lane(); chunk < keys.n_chunks; chunk++, i += CHUNK) {
            float key = i < layer.keys.len ? row_keys[head * layer.keys.len + i] : 0;
            keys.write(slot, chunk, is_faulty ? NAN : key);
        }
    }
}
