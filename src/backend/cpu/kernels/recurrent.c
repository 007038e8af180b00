#include "backend/cpu/kernels/recurrent.h"

#include "backend/cpu/kernels/vec_math.h"

enum { DELTA_VECS = CRIA_DELTA_COLUMNS / VEC_LANES };

static void causal_conv(const cria_conv_call *call) {
    cria_conv_call conv = *call;
    for (size_t i = 0; i < conv.len; i += VEC_LANES) {
        size_t left = conv.len - i;
        vec sum = vec_zero();
        for (size_t tap = 0; tap < conv.n_taps; tap++) {
            size_t at = tap * conv.stride + i;
            vec input = vec_load_up_to(tap + 1 < conv.n_taps ? conv.history + at : conv.x + i, left);
            vec weight = vec_load_up_to(conv.kernel + at, left);
            if (conv.added_taps) weight = vec_add(weight, vec_splat(conv.added_taps[conv.n_taps - 1 - tap]));
            sum = vec_fma(weight, input, sum);
            if (tap > 0) vec_store_up_to(conv.history + at - conv.stride, input, left);
        }
        vec_store_up_to(conv.out + i, sum, left);
    }
}

typedef enum { DELTA_RULE, DELTA_RULE_BY_CHANNEL, STATE_SPACE } rule;

/* Updates n_vecs vectors of columns from `first`. Only the last may be short, with `last_len` columns. */
SIMD_INLINE void update_columns(cria_delta_call delta, rule kind, size_t first, size_t n_vecs, size_t last_len) {
    vec decay = vec_splat(*delta.decay), change[DELTA_VECS], out[DELTA_VECS];
    size_t lens[DELTA_VECS];
    UNROLLED (v, n_vecs) {
        lens[v] = v + 1 < n_vecs ? VEC_LANES : last_len;
        change[v] = out[v] = vec_zero();
    }
    for (size_t i = 0; kind != STATE_SPACE && i < delta.d_key; i++) {
        vec key = vec_splat(kind == DELTA_RULE_BY_CHANNEL ? delta.key[i] * delta.decay[i] : delta.key[i]);
        UNROLLED (v, n_vecs) {
            vec state = vec_load_up_to(delta.state + i * delta.n_columns + first + v * VEC_LANES, lens[v]);
            change[v] = vec_fma(key, state, change[v]);
        }
    }
    UNROLLED (v, n_vecs) {
        vec value = vec_load_up_to(delta.value + first + v * VEC_LANES, lens[v]);
        vec error = kind == DELTA_RULE ? vec_fma(vec_neg(decay), change[v], value) : vec_sub(value, change[v]);
        change[v] = vec_mul(vec_splat(delta.beta), error);
    }
    for (size_t i = 0; i < delta.d_key; i++) {
        vec key = vec_splat(delta.key[i]), query = vec_splat(delta.query[i]);
        if (kind == DELTA_RULE_BY_CHANNEL) decay = vec_splat(delta.decay[i]);
        UNROLLED (v, n_vecs) {
            float *lanes = delta.state + i * delta.n_columns + first + v * VEC_LANES;
            vec state = vec_fma(key, change[v], vec_mul(decay, vec_load_up_to(lanes, lens[v])));
            vec_store_up_to(lanes, state, lens[v]);
            out[v] = vec_fma(query, state, out[v]);
        }
    }
    UNROLLED (v, n_vecs) vec_store_up_to(delta.out + first + v * VEC_LANES, out[v], lens[v]);
}

SIMD_INLINE void update(const cria_delta_call *call, rule kind) {
    enum { N_VECS = DELTA_VECS / VEC_REGS }; /* As many as the registers hold. */
    size_t first = 0;
    for (; first + N_VECS * VEC_LANES <= call->n_columns; first += N_VECS * VEC_LANES)
        update_columns(*call, kind, first, N_VECS, VEC_LANES);
    for (; first < call->n_columns; first += VEC_LANES) update_columns(*call, kind, first, 1, call->n_columns - first);
}

static void delta_rule(const cria_delta_call *call) {
    update(call, DELTA_RULE);
}

static void delta_rule_by_channel(const cria_delta_call *call) {
    update(call, DELTA_RULE_BY_CHANNEL);
}

static void state_space(const cria_delta_call *call) {
    update(call, STATE_SPACE);
}

const cria_recurrent_kernels CRIA_THIS_LEVEL(cria_recurrent_kernels) = {causal_conv, delta_rule, delta_rule_by_channel,
                                                                        state_space};
