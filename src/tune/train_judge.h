/* train_judge.h: teaches the judge on the held-out replies, where the network and the n-grams of the other replies are
 * wrong as often as they will be on a user's text. */
#pragma once

#include "engine/draft/judge.h"
#include "tune/head.h"
#include "tune/network.h"

typedef struct {
    const cria_dataset *data;
    const cria_small_head *head;
    const cria_network *network;
    cria_token_span other_replies; /* As a drafter's file lists them. */
} cria_witnesses;

/* `share_right` is of its first guesses there, against greedy decoding. */
cria_status cria_train_judge(cria_witnesses witnesses, cria_progress progress, cria_judge *out, float *share_right,
                             cria_error *err);
