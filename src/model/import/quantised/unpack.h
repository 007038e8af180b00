/* unpack.h: whole numbers of a few bits, which follow one another through words, lowest bits first. */
#pragma once

#include "model/import/derive.h"

typedef struct {
    size_t bits; /* From 1 to 8. */
    cria_axis axis;
    size_t len;            /* How many numbers there are along that axis. */
    bool has_evens_first;  /* Across rows: each word holds numbers 0, 2, 4, 6, 1, 3, 5 and 7, as AWQ's do. */
    bool is_one_too_small; /* And so the largest stands for 0, as among GPTQ's first zero points. */
} cria_packing;

/* Whether `n_words` of 32 bits are what `len` numbers need. */
static inline bool cria_fills_words(size_t n_words, size_t len, size_t bits) {
    return cria_ceil_div(len * bits, 32) == n_words;
}

/* The numbers less 2^(bits - 1), as I8. The caller has checked that the words are enough, and are I32, or along a row
 * I8. After a failure this returns its input. */
const cria_tensor *cria_unpack(cria_importer *im, const cria_tensor *words, cria_packing packing);
