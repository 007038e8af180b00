/* corpus.h: the replies that a drafter is fitted to, and the file that keeps them until the fit is done.
 * The file is only ever appended to, and each reply has a checksum. So whenever the process ends, all that was added
 * is there for the next. What is damaged, or another model's or release's, is dropped.
 * Ownership: zeroed means closed; close after a failed open too. */
#pragma once

#include "base/array.h"
#include "base/status.h"
#include "quant/quant.h"

enum { CRIA_N_LIKELIEST = 8 };
/* The residual stream has numbers too large for F16. */
#define CRIA_FEATURES_TYPE CRIA_TYPE_BF16

/* A prompt with the model's reply. */
typedef struct {
    uint32_t index; /* Of the prompt. */
    uint32_t n_prompt, n_generated;
    cria_token *tokens;
    /* For each generated token, from the row that drew it: */
    cria_logprob *likeliest; /* CRIA_N_LIKELIEST, in order. */
    uint16_t *features;
} cria_example;

typedef struct {
    uint64_t fingerprint; /* Of the model. */
    uint32_t n_vocab, d_features;
} cria_corpus_origin;

typedef struct {
    CRIA_ARRAY(cria_example) examples; /* By rising index. */
    cria_corpus_origin origin;
    const char *path; /* Borrowed. NULL while the file is not open. */
    int descriptor;
} cria_corpus;

/* Creates the file or reads it. Refuses one that another process has open. */
cria_status cria_corpus_open(cria_corpus *corpus, const char *path, cria_corpus_origin origin, cria_error *err);
void cria_corpus_close(cria_corpus *corpus);

bool cria_corpus_has(const cria_corpus *corpus, uint32_t index);
/* Gives an example whose counts are set its arrays, as one allocation at `tokens`. False when memory runs out. */
bool cria_example_allocate(cria_example *example, size_t d_features);
/* Takes over the example's memory, also if it fails. */
cria_status cria_corpus_add(cria_corpus *corpus, cria_example example, cria_error *err);
