#include "backend/cpu/kernels/adapters.h"

#include "backend/cpu/kernels/simd.h"

_Static_assert((int)CRIA_ADAPTER_BLOCK == (int)VEC_LANES, "a block of outputs is one vector");

static void down(const uint16_t *weights, cria_f32_span x, float factor, float *out) {
    size_t stride = cria_adapter_padded(x.len);
    vec sums[CRIA_ADAPTER_RANK_STEP];
    UNROLLED (k, CRIA_ADAPTER_RANK_STEP) sums[k] = vec_zero();
    size_t i = 0;
    for (; i + VEC_LANES <= x.len; i += VEC_LANES) {
        vec inputs = vec_load(x.data + i);
        UNROLLED (k, CRIA_ADAPTER_RANK_STEP) sums[k] = vec_fma(vec_load_f16(weights + k * stride + i), inputs, sums[k]);
    }
    if (i < x.len) { /* Apart from the loop, whose sums a call of memcpy would drive out of their registers. */
        vec inputs = vec_load_up_to(x.data + i, x.len - i);
        UNROLLED (k, CRIA_ADAPTER_RANK_STEP) sums[k] = vec_fma(vec_load_f16(weights + k * stride + i), inputs, sums[k]);
    }
    UNROLLED (k, CRIA_ADAPTER_RANK_STEP) out[k] = factor * vec_sum(sums[k]);
}

/* B h for a block of outputs. Four sums hide the latency of an fma. */
SIMD_INLINE vec block_times(const uint16_t *weights, const float *h, size_t rank) {
    vec sums[CRIA_ADAPTER_RANK_STEP];
    UNROLLED (k, CRIA_ADAPTER_RANK_STEP) sums[k] = vec_zero();
    for (size_t first = 0; first < rank; first += CRIA_ADAPTER_RANK_STEP)
        UNROLLED (k, CRIA_ADAPTER_RANK_STEP)
            sums[k] = vec_fma(vec_load_f16(weights + (first + k) * VEC_LANES), vec_splat(h[first + k]), sums[k]);
    return vec_add(vec_add(sums[0], sums[1]), vec_add(sums[2], sums[3]));
}

static void up(const cria_up_call *call) {
    cria_up_call c = *call; /* A copy, which no store can alias. */
    for (size_t i = 0; i < c.len; i += VEC_LANES) {
        size_t n_left = c.len - i;
        vec y = vec_load_up_to(c.y + i, n_left);
        if (c.gain) {
            vec change = vec_fma(vec_load_up_to(c.gain + i, n_left), y, vec_load_up_to(c.offset + i, n_left));
            y = vec_fma(vec_splat(c.scale), change, y);
        }
        vec_store_up_to(c.out + i, vec_add(y, block_times(c.weights + i * c.rank, c.h, c.rank)), n_left);
    }
}

const cria_adapter_kernels CRIA_THIS_LEVEL(cria_adapter_kernels) = {down, up};
