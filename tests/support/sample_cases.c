#include "support/sample_cases.h"

#include "base/alloc.h"

#include <float.h>
#include <math.h>

#define PICK(random, ...)                                                                                              \
    ((const float[]){__VA_ARGS__}[test_random_below(random, CRIA_COUNT(((float[]){__VA_ARGS__})))])

size_t random_len(test_random *random) {
    return 1 + test_random_below(random, (size_t)PICK(random, 4, 200, MAX_VOCAB));
}

float *random_logits(test_random *random, size_t len) {
    float *logits = cria_malloc(len, sizeof *logits), scale = PICK(random, 0, 1e-40F, 0.1F, 3, 10, 100, 1e30F, FLT_MAX);
    bool has_ties = test_random_below(random, 3) == 0;
    for (size_t i = 0; i < len; i++)
        logits[i] = scale * (has_ties ? roundf(4 * test_random_f32(random)) / 4 : test_random_f32(random));
    return logits;
}

static cria_sample_chain extreme_chain(test_random *random) {
    cria_sample_chain chain = {
        .n_stages = test_random_below(random, 6),
        .selector = (cria_selector)PICK(random, 0, 0, 0, 1, 2, 3),
        .top_k = (uint32_t)PICK(random, 1, 2, 40, 600, 4e9F),
        .min_keep = (uint32_t)PICK(random, 0, 0, 1, 5, 4e9F),
        .top_p = PICK(random, 0, 0.5F, 0.95F, 0.9999999F),
        .min_p = PICK(random, 1e-45F, 0.05F, 1),
        .typical_p = PICK(random, 0, 0.5F, 0.9999999F),
        .top_n_sigma = PICK(random, 1e-45F, 1, FLT_MAX),
        .temperature = PICK(random, -1, 0, 1e-45F, 1e-20F, 0.8F, FLT_MAX),
        .dynatemp_range = PICK(random, 0, 0, 0.5F, FLT_MAX),
        .dynatemp_exponent = PICK(random, 0, 1, FLT_MAX),
        .xtc_probability = PICK(random, 0.5F, 1),
        .xtc_threshold = PICK(random, 0, 0.01F, 0.5F),
        .repeat_penalty = PICK(random, 1e-45F, 1.1F, FLT_MAX),
    };
    for (size_t i = 0; i < chain.n_stages; i++) chain.stages[i] = test_random_below(random, CRIA_SAMPLER_INFILL + 1);
    return chain;
}

void make_extreme_row(test_random *random, size_t n_vocab, owned_row *out) {
    size_t n_biases = cria_min(test_random_below(random, MAX_BIASES), n_vocab);
    for (size_t i = 0; i < n_biases; i++) {
        cria_token token = (cria_token)(i * n_vocab / n_biases);
        out->biases[i] = (cria_bias){token, PICK(random, -INFINITY, -INFINITY, -FLT_MAX, 1, FLT_MAX)};
        out->penalties[i] = (cria_bias){token, PICK(random, -FLT_MAX, -1, 0, FLT_MAX)};
    }
    for (size_t i = 0; i < CRIA_COUNT(out->allowed); i++) out->allowed[i] = test_random_bits(random);
    out->offsets[0] = 0;
    for (size_t i = 0; i < n_vocab; i++) {
        out->offsets[i + 1] = out->offsets[i] + test_random_below(random, 3);
        out->bytes[2 * i] = out->bytes[2 * i + 1] = (char)test_random_below(random, 4);
        out->is_end[i] = i == 0 && n_vocab % 2;
    }
    out->row = (cria_sample_row){
        .mode = CRIA_SAMPLE_DRAW,
        .allowed = test_random_below(random, 3) ? NULL : out->allowed,
        .logprobs = test_random_below(random, 3),
        .n_top = test_random_below(random, 20),
        .key = test_random_bits(random),
        .chain = extreme_chain(random),
        .biases = {out->biases, n_biases},
        .penalties = {out->penalties, n_biases},
        .dry = {out->penalties, n_biases / 2},
        .vocab = {out->bytes, out->offsets, out->is_end, n_vocab % 2 ? 0 : CRIA_NO_TOKEN},
    };
    bool is_adaptive_p = out->row.chain.selector == CRIA_SELECT_ADAPTIVE_P;
    out->row.target = is_adaptive_p ? PICK(random, 0, 0.3F, 1) : PICK(random, -INFINITY, -5, 0, 10, INFINITY);
}
