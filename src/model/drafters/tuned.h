/* tuned.h: the file that tuning writes, as far as its writer and its readers must agree on it. */
#pragma once

#include "format/checkpoint.h"
#include "graph/graph.h"

#define CRIA_TUNED_ARCHITECTURE "cria-tuned"
#define CRIA_KEY_TUNED_HEAD CRIA_TUNED_ARCHITECTURE ".head_tokens"
#define CRIA_KEY_TUNED_REPLIES CRIA_TUNED_ARCHITECTURE ".replies"
#define CRIA_KEY_TUNED_JUDGE CRIA_TUNED_ARCHITECTURE ".judge"
#define CRIA_TUNED_EPSILON 1e-6F /* Of its norms. */

enum { CRIA_N_TUNED_TAPS = 2, CRIA_TUNED_LEAD_IN = 8 };

/* What the host needs beside the graphs. */
typedef struct {
    cria_token_span head_tokens; /* For each of the network's logits. Empty for any other kind of drafter. */
    const uint32_t *head_places; /* For each token of the vocabulary: its logit's index, or one past the last. */
    /* Each has the last CRIA_TUNED_LEAD_IN tokens of its prompt before it, and CRIA_NO_TOKEN after it. */
    cria_token_span replies;
    cria_f32_span judge;
} cria_tuned_tables;

/* Each is as wide as the target. The last is the state that the target's head reads. */
void cria_tuned_taps(const cria_graph *target, cria_value taps[CRIA_N_TUNED_TAPS]);
