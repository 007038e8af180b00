/* replay.h: takes a drafter that needs no model through a reply that is already known, as the engine would. */
#pragma once

#include "engine/draft/pacer.h"

enum { TEST_N_CHANCE_BINS = 5 };

/* Sums over any number of replies. */
typedef struct {
    uint64_t n_tokens, n_steps, n_drafted;
    double time; /* In steps of one row, at the pacer's costs. */
    /* The guesses that were judged, by their chances. */
    struct {
        double n_judged, n_expected, n_right;
    } bins[TEST_N_CHANCE_BINS];
} test_tally;

/* A pacer that has long since learned what each further row adds to a step of one. */
cria_pacer test_pacer(double row_share);

typedef struct {
    uint64_t root;
    cria_token_span text;
    uint32_t n_prompt, max_len; /* The second is a draft's. */
} test_reply;

void test_replay(cria_drafter *drafter, const cria_pacer *pacer, test_reply reply, test_tally *tally);
