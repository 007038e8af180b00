/* sample_cases.h: random inputs for the sampling operator, with many extreme settings. */
#pragma once

#include "graph/sampling.h"
#include "support/testing.h"

enum { MAX_VOCAB = 5000, MAX_BIASES = 8 };

typedef struct {
    cria_sample_row row;
    cria_bias biases[MAX_BIASES], penalties[MAX_BIASES];
    uint64_t allowed[MAX_VOCAB / 64 + 1];
    uint32_t offsets[MAX_VOCAB + 1];
    char bytes[2 * MAX_VOCAB];
    uint8_t is_end[MAX_VOCAB];
} owned_row;

size_t random_len(test_random *random);
/* Exactly as long as asked, so that a sanitizer sees any read past the end. The caller frees them. */
float *random_logits(test_random *random, size_t len);
void make_extreme_row(test_random *random, size_t n_vocab, owned_row *out);
