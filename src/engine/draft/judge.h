/* judge.h: weighs a shortlist's clues into each token's chance of being the one that is drawn. It is a perceptron with
 * one hidden layer that scores each token alone. A softmax over the scores, and a 0 for "none", gives the chances. */
#pragma once

#include "engine/draft/shortlist.h"

enum { CRIA_JUDGE_WIDTH = 32 };

/* Nothing but floats, which a tuned drafter's file holds as one vector. */
typedef struct {
    float clue_weights[CRIA_N_CLUES][CRIA_JUDGE_WIDTH];
    float biases[CRIA_JUDGE_WIDTH];
    float score_weights[CRIA_JUDGE_WIDTH];
} cria_judge;

enum { CRIA_JUDGE_LEN = sizeof(cria_judge) / sizeof(float) };

typedef struct {
    size_t best;
    float chances[CRIA_SHORTLIST_LEN];
    float hidden[CRIA_SHORTLIST_LEN][CRIA_JUDGE_WIDTH]; /* For training. */
} cria_judgement;

void cria_judge_weigh(const cria_judge *judge, const cria_shortlist *list, cria_judgement *out);
