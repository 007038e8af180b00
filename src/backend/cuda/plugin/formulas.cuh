/* formulas.cuh: the operators that take each number alone. Chains and tails share them, and so give the same bits. */
#pragma once

#include "backend/cuda/plugin/warp.cuh"

__device__ inline float times_sigmoid(float numerator, float x) {
    return numerator / (1 + expf(-x));
}

/* It is a call because it is long, and every product for few rows would have eight copies. */
static __device__ NOT_INLINED float activate(cria_activation activation, float x) {
    constexpr float TWICE_ROOT = M_2_SQRTPI * M_SQRT2; /* (1 + tanh u) / 2 is the sigmoid of 2u. */
    switch (activation) {
    case CRIA_SILU: return times_sigmoid(x, x);
    case CRIA_GELU_TANH: return times_sigmoid(x, x * fmaf(x * x, TWICE_ROOT * 0.044715F, TWICE_ROOT));
    case CRIA_GELU_ERF: return fmaf(x / 2, erff(x * (float)M_SQRT1_2), x / 2);
    case CRIA_SIGMOID: return times_sigmoid(1, x);
    case CRIA_TANH: return tanhf(x);
    case CRIA_SOFTPLUS: return fmaxf(x, 0.0F) + log1pf(expf(-fabsf(x)));
    case CRIA_RELU_SQUARED: return x < 0 ? 0 : x * x;
    case CRIA_EXP: return expf(x);
    case CRIA_RECIPROCAL: return 1 / x;
    case CRIA_SIGNED_ROOT: return copysignf(sqrtf(fabsf(x)), x);
    }
    return NAN;
}

/* Calls `use` with the function of x and y that the formula stands for. */
template <class Use> __device__ void with_formula(const cria_cuda_formula &f, Use use) {
    switch (f.op) {
    case CRIA_OP_ADD: return use([](float x, float y) { return x + y; });
    case CRIA_OP_MUL: return use([](float x, float y) { return x * y; });
    case CRIA_OP_AFFINE: return use([&](float x, float) { return fmaf(x, f.first, f.second); });
    case CRIA_OP_CLAMP: /* NaN stays NaN. */
        return use([&](float x, float) { return x < f.first ? f.first : x > f.second ? f.second : x; });
    default:
        if (f.activation == CRIA_SILU) return use([](float x, float) { return times_sigmoid(x, x); });
        return use([&](float x, float) { return activate(f.activation, x); });
    }
}
