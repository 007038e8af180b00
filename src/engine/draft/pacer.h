/* pacer.h: how much to draft. A guess is kept only if its chance of becoming a token is worth the time that it adds. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/draft/step_cost.h"

struct cria_pacer {
    uint32_t min_len;     /* A shorter draft is dropped, unless there is no room for more. */
    bool is_fixed;        /* Keep every draft whole. */
    bool replays;         /* After a wrong guess the kept rows run again, as recurrent state needs. */
    uint32_t n_sequences; /* In the step being scheduled. */
    cria_step_cost cost;
    uint32_t n_drafted_steps; /* Since the last without a draft. */
};

/* What proposing will still cost, for all sequences together. Zeroed means nothing. */
typedef struct {
    double fixed_ms, per_guess_ms;
    uint32_t n_made; /* Each draft's first guesses, which cost no more. */
} cria_draft_price;

/* For a step that had no prompt rows. */
void cria_pacer_measure(cria_pacer *pacer, uint32_t n_rows, double ms);
/* A guess whose chance of becoming a token is under this will not be kept, so it need not be made. */
double cria_pacer_least_chance(const cria_pacer *pacer);
/* Shortens the drafts to the lengths that promise the most tokens per second, which may be none. Returns that rate as
 * a multiple of the rate without them, or 1 if the length is fixed. */
double cria_pacer_trim(const cria_pacer *pacer, cria_draft *drafts, size_t n_drafts, cria_draft_price price);
