#include "backend/cpu/kernels/rows.h"

#include "backend/cpu/kernels/vec_math.h"
#include "base/elementary.h"
#include "graph/scalar.h"

/* Stores `expression` in out[0..len), 16 numbers at a time. Within it, AT(memory) loads the same 16 of an input. */
#define FILL(out, len, expression)                                                                                     \
    for (size_t at = 0, end = (len); at < end; at += VEC_LANES) vec_store_up_to((out) + at, (expression), end - at)
#define AT(memory) vec_load_up_to((memory) + at, end - at)

/* ---- Elementwise ---- */

static void add(const cria_row_call *call) {
    const float *x = call->x, *y = call->y;
    float *out = call->out;
    FILL(out, call->len, vec_add(AT(x), call->y_width == 1 ? vec_splat(*y) : AT(y)));
}

static void mul(const cria_row_call *call) {
    const float *x = call->x, *y = call->y;
    float *out = call->out;
    FILL(out, call->len, vec_mul(AT(x), call->y_width == 1 ? vec_splat(*y) : AT(y)));
}

static void affine(const cria_row_call *call) {
    const float *x = call->x;
    float *out = call->out;
    vec scale = vec_splat(call->node->affine.scale), offset = vec_splat(call->node->affine.offset);
    FILL(out, call->len, vec_fma(AT(x), scale, offset));
}

static void clamp(const cria_row_call *call) {
    const float *x = call->x;
    float *out = call->out;
    vec low = vec_splat(call->node->clamp.low), high = vec_splat(call->node->clamp.high);
    FILL(out, call->len, vec_min(high, vec_max(low, AT(x))));
}

SIMD_INLINE vec silu(vec x) {
    return vec_times_sigmoid(x, x);
}

/* (1 + tanh u) / 2 is the sigmoid of 2u, where u = sqrt(2 / pi) (x + 0.044715 x^3). */
SIMD_INLINE vec gelu_tanh(vec x) {
    const double twice_root = M_2_SQRTPI * M_SQRT2;
    vec slope = vec_fma(vec_mul(x, x), vec_splat((float)(twice_root * 0.044715)), vec_splat((float)twice_root));
    return vec_times_sigmoid(x, vec_mul(x, slope));
}

SIMD_INLINE vec gelu_erf(vec x) {
    vec half = vec_mul(x, vec_splat(0.5F));
    return vec_fma(half, vec_erf(vec_mul(x, vec_splat((float)M_SQRT1_2))), half);
}

SIMD_INLINE vec relu_squared(vec x) {
    vec positive = vec_max(vec_zero(), x);
    return vec_mul(positive, positive);
}

static void activate(const cria_row_call *call) {
    const float *x = call->x;
    float *out = call->out;
    switch (call->node->activation) {
    case CRIA_SILU: FILL(out, call->len, silu(AT(x))); break;
    case CRIA_GELU_TANH: FILL(out, call->len, gelu_tanh(AT(x))); break;
    case CRIA_GELU_ERF: FILL(out, call->len, gelu_erf(AT(x))); break;
    case CRIA_SIGMOID: FILL(out, call->len, vec_sigmoid(AT(x))); break;
    case CRIA_TANH: FILL(out, call->len, vec_tanh(AT(x))); break;
    case CRIA_SOFTPLUS: FILL(out, call->len, vec_softplus(AT(x))); break;
    case CRIA_RELU_SQUARED: FILL(out, call->len, relu_squared(AT(x))); break;
    case CRIA_EXP: FILL(out, call->len, vec_exp(AT(x))); break;
    case CRIA_RECIPROCAL: FILL(out, call->len, vec_div(vec_splat(1), AT(x))); break;
    case CRIA_SIGNED_ROOT: /* Models take it of a number for each head. */
        for (size_t i = 0; i < call->len; i++) out[i] = copysignf(sqrtf(fabsf(x[i])), x[i]);
        break;
    }
}

/* ---- Norms ---- */

static float sum(const float *x, size_t len) {
    vec total = vec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) total = vec_add(total, vec_load_up_to(x + i, len - i));
    return vec_sum(total);
}

static float sum_of_squares(const float *x, size_t len) {
    vec total = vec_zero();
    for (size_t i = 0; i < len; i += VEC_LANES) {
        vec part = vec_load_up_to(x + i, len - i);
        total = vec_fma(part, part, total);
    }
    return vec_sum(total);
}

/* `out` may be x. */
static void normalise_group(const cria_row_call *call, const float *x, float *out) {
    const float *weight = call->weight, *bias = call->bias;
    size_t len = call->node->norm.group_width;
    vec scale = vec_splat(1 / sqrtf(sum_of_squares(x, len) / (float)len + call->node->norm.epsilon));
    FILL(out, len, weight ? vec_mul(vec_mul(AT(x), scale), AT(weight)) : vec_mul(AT(x), scale));
    if (bias) FILL(out, len, vec_add(AT(out), AT(bias)));
}

static void rms_norm(const cria_row_call *call) {
    for (size_t first = 0; first < call->len; first += call->node->norm.group_width)
        normalise_group(call, (const float *)call->x + first, (float *)call->out + first);
}

static void layer_norm(const cria_row_call *call) {
    size_t len = call->node->norm.group_width;
    for (size_t first = 0; first < call->len; first += len) {
        const float *x = (const float *)call->x + first;
        float *out = (float *)call->out + first;
        vec mean = vec_splat(sum(x, len) / (float)len);
        FILL(out, len, vec_sub(AT(x), mean));
        normalise_group(call, out, out);
    }
}

static void sum_groups(const cria_row_call *call) {
    size_t len = call->node->groups.width;
    float *out = call->out;
    for (size_t i = 0; i < call->len; i++) out[i] = sum((const float *)call->x + i * len, len);
}

static void softmax(const cria_row_call *call) {
    size_t len = call->node->groups.width;
    for (size_t first = 0; first < call->len; first += len) {
        const float *x = (const float *)call->x + first;
        float *out = (float *)call->out + first, largest = x[0];
        for (size_t i = 1; i < len; i++) largest = x[i] > largest ? x[i] : largest;
        FILL(out, len, vec_exp(vec_sub(AT(x), vec_splat(largest))));
        vec total = vec_splat(sum(out, len));
        FILL(out, len, vec_div(AT(out), total));
    }
}

static void sinkhorn(const cria_row_call *call) {
    memcpy(call->out, call->x, call->len * sizeof(float));
    cria_balance_matrix(call->node, call->out);
}

/* ---- Positions ---- */

SIMD_INLINE vec turn(vec x, vec partner, vec cosine, vec signed_sine) {
    return vec_fma(partner, signed_sine, vec_mul(x, cosine));
}

static void rope(const cria_row_call *call) {
    size_t d_head = call->node->rope.d_head, n_pairs = call->node->rope.n_pairs, n_turned = 2 * n_pairs;
    const float *cosines = call->y, *sines = cosines + n_turned;
    for (size_t first = 0; first < call->len; first += d_head) {
        const float *x = (const float *)call->x + first;
        float *out = (float *)call->out + first;
        if (call->node->rope.pairing == CRIA_ROPE_ADJACENT) {
            FILL(out, n_turned, turn(AT(x), vec_swap_adjacent(AT(x)), AT(cosines), AT(sines)));
        } else {
            FILL(out, n_pairs, turn(AT(x), AT(x + n_pairs), AT(cosines), AT(sines)));
            FILL(out + n_pairs, n_pairs, turn(AT(x + n_pairs), AT(x), AT(cosines), AT(sines + n_pairs)));
        }
        FILL(out + n_turned, d_head - n_turned, AT(x + n_turned));
    }
}

static void position_scale(const cria_row_call *call) {
    const float *x = call->x;
    float *out = call->out;
    cria_temperature temperature = call->node->temperature;
    vec scale = vec_splat((float)(1 + temperature.strength * cria_ln(cria_count_periods(temperature, call->position))));
    FILL(out, call->len, vec_mul(AT(x), scale));
}

/* ---- Moving and choosing ---- */

static void slice(const cria_row_call *call) {
    cria_slice_options part = call->node->slice;
    const float *x = call->x;
    for (size_t group = 0; group * part.width < call->len; group++)
        memcpy((float *)call->out + group * part.width, x + group * part.group_width + part.first,
               part.width * sizeof(float));
}

static void concat(const cria_row_call *call) {
    memcpy(call->out, call->x, call->x_width * sizeof(float));
    memcpy((float *)call->out + call->x_width, call->y, call->y_width * sizeof(float));
}

static void repeat(const cria_row_call *call) {
    size_t len = call->node->groups.width, n_times = call->len / call->x_width;
    for (size_t first = 0; first < call->x_width; first += len) {
        const float *x = (const float *)call->x + first;
        float *out = (float *)call->out + first * n_times;
        if (len == 1)
            FILL(out, n_times, vec_splat(*x));
        else
            for (size_t i = 0; i < n_times; i++) memcpy(out + i * len, x, len * sizeof(float));
    }
}

static void spread(const cria_row_call *call) {
    const float *x = call->x;
    float *out = call->out;
    FILL(out, call->len, vec_splat(CRIA_ABSENT_LOGIT));
    for (size_t i = 0; i < call->x_width; i++) out[call->node->targets[i]] = x[i];
}

static void best_groups(const cria_row_call *call) {
    size_t len = call->node->groups.width, n_groups = call->len / len;
    float scores[CRIA_MAX_GROUPS];
    for (size_t i = 0; i < n_groups; i++) scores[i] = cria_sum_of_best_two((const float *)call->x + i * len, len);
    for (size_t i = 0; i < n_groups; i++) {
        size_t rank = 0;
        for (size_t j = 0; j < n_groups; j++) rank += scores[j] > scores[i] || (scores[j] == scores[i] && j < i);
        const float *x = (const float *)call->x + i * len;
        FILL((float *)call->out + i * len, len,
             rank < call->node->groups.n_kept ? AT(x) : vec_splat(CRIA_ABSENT_LOGIT));
    }
}

/* An insertion sort that keeps only the first k. The indices are distinct and in range even among NaNs. */
static void top_k(const cria_row_call *call) {
    const float *x = call->x;
    uint32_t *best = call->out;
    size_t k = call->len;
    for (size_t i = 0; i < call->x_width; i++) {
        size_t rank = cria_min(i, k);
        for (; rank > 0 && x[i] > x[best[rank - 1]]; rank--)
            if (rank < k) best[rank] = best[rank - 1];
        if (rank < k) best[rank] = (uint32_t)i;
    }
}

static void pick(const cria_row_call *call) {
    const float *x = call->x;
    const uint32_t *indices = call->y;
    float *out = call->out;
    for (size_t j = 0; j < call->len; j++) out[j] = x[indices[j]];
}

static void weighted_sums(const cria_row_call *call) {
    const float *weights = call->y;
    size_t len = call->node->groups.width, n_sums = call->len / len;
    for (size_t i = 0; i < n_sums; i++)
        for (size_t j = 0; j * len < call->x_width; j++) {
            const float *part = (const float *)call->x + j * len;
            float *out = (float *)call->out + i * len;
            FILL(out, len, vec_fma(vec_splat(weights[j * n_sums + i]), AT(part), j > 0 ? AT(out) : vec_zero()));
        }
}

const cria_row_kernels CRIA_THIS_LEVEL(cria_row_kernels) = {{
    [CRIA_OP_ADD] = add,
    [CRIA_OP_MUL] = mul,
    [CRIA_OP_AFFINE] = affine,
    [CRIA_OP_CLAMP] = clamp,
    [CRIA_OP_ACTIVATE] = activate,
    [CRIA_OP_RMS_NORM] = rms_norm,
    [CRIA_OP_LAYER_NORM] = layer_norm,
    [CRIA_OP_SOFTMAX] = softmax,
    [CRIA_OP_SUM] = sum_groups,
    [CRIA_OP_SINKHORN] = sinkhorn,
    [CRIA_OP_ROPE] = rope,
    [CRIA_OP_POSITION_SCALE] = position_scale,
    [CRIA_OP_SLICE] = slice,
    [CRIA_OP_CONCAT] = concat,
    [CRIA_OP_REPEAT] = repeat,
    [CRIA_OP_SPREAD] = spread,
    [CRIA_OP_BEST_GROUPS] = best_groups,
    [CRIA_OP_TOP_K] = top_k,
    [CRIA_OP_PICK] = pick,
    [CRIA_OP_WEIGHTED_SUM] = weighted_sums,
}};
