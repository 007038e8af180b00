/* pages.cuh: where a number lies in the cache. Keys and values are kept in the order in which tensor cores take them,
 * in pieces of 8 numbers, one piece for each lane. Q8_0 has its scales after its codes, as [chunk][slot].
 *
 * A tensor core cannot skip a position, only weigh it by 0, so no value in the cache is ever infinite or NaN. The pool
 * starts as zeros, and a store moves such a fault into the key, where the mask can keep it out. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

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
struct Plane {
    uint8_t *data;
    cria_type type;
    int n_chunks;

    __device__ Plane(const cria_cuda_layer &layer, const cria_cuda_plane &plane, uint32_t page, int head)
        : data(layer.in_first_page + page * layer.page_bytes + head * layer.head_bytes + plane.offset),
          type(plane.type), n_chunks(plane.n_chunks) {
    }

    template <class T> __device__ T *as() const {
        return reinterpret_cast<T *>(data);
    }

    __device__ uint16_t *scales(int chunk) const {
        return as<uint16_t>() + n_chunks * CHUNK * PAGE / 2 + chunk * PAGE;
    }

    __device__ float read(int index, int slot, int feature) const {
        if (type == CRIA_TYPE_F32) return as<float>()[index];
        if (type == CRIA_TYPE_F16) return from_half(as<uint16_t>()[index]);
        return as<int8_t>()[index] * from_half(scales(feature / CHUNK)[slot]);
    }

    /* A warp writes one chunk of one slot. */
    __device__ void write(int index, int slot, int chunk, float value) const {
        if (type == CRIA_TYPE_F32) as<float>()[index] = value;
        if (type == CRIA_TYPE_F16) as<uint16_t>()[index] = to_half(value);
        if (type != CRIA_TYPE_Q8_0) return;
        float largest = __uint_as_float(reduce_lanes(__float_as_uint(fabsf(value)), Largest())); /* NaN wins. */
        uint16_t scale = to_half(largest / 127);
        float code = from_half(scale) > 0 ? rintf(value / from_half(scale)) : 0;
        as<int8_t>()[index] = (int8_t)fminf(fmaxf(code, -127.0F), 127.0F);
        if (this_lane() == 0) scales(chunk)[slot] = scale;
    }
};
