/* shortlist.h: the few tokens that could be a tuned drafter's next guess, each with the clues that speak for it.
 * The network knows the model's habits and what it is about to say, but cannot see the text. N-grams see only that. */
#pragma once

#include "engine/draft/ballot.h"

enum { CRIA_SHORTLIST_LEN = 16, CRIA_N_CLUES = 22 };

/* What is known when a guess is made. */
typedef struct {
    cria_token_span text; /* With the draft's earlier guesses. */
    uint32_t n_guessed;
    const cria_ballot *context, *archives;

    cria_f32_span logits;          /* The network's, which has only the commoner tokens, the commonest first. */
    const cria_token *head_tokens; /* For each logit. */
    const uint32_t *head_places;   /* For each token of the vocabulary: its logit's index, or one past the last. */

    float temperature; /* These two are of the target's draw. */
    uint64_t noise_key;
} cria_evidence;

typedef struct {
    size_t len;
    cria_token tokens[CRIA_SHORTLIST_LEN];
    float clues[CRIA_SHORTLIST_LEN][CRIA_N_CLUES]; /* Each is of about size 1. */
} cria_shortlist;

/* There is at least one logit, and the list is never empty. */
void cria_shortlist_fill(cria_shortlist *list, const cria_evidence *evidence);

/* What a draw adds to a token's logit, once that has been divided by the temperature. */
float cria_gumbel_noise(uint64_t noise_key, cria_token token);
