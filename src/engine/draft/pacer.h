/* pacer.h: how much to draft. It learns what a row adds to a step's time, and keeps a guess only if its chance of
 * becoming a token is worth that. */
#pragma once

#include "engine/draft/drafter.h"

struct cria_pacer {
    uint32_t min_len;     /* A shorter draft is dropped, unless there is no room for more. */
    bool is_fixed;        /* Keep every draft whole. */
    uint32_t n_sequences; /* In the step being scheduled. */
    /* Fading sums over recent steps, for a least-squares line through (rows, milliseconds). */
    double weight, rows, ms, rows_squared, rows_ms;
};

/* What proposing will cost, for all sequences together. */
typedef struct {
    double fixed_ms, per_guess_ms;
} cria_draft_price;

/* For a step that had no prompt rows. */
void cria_pacer_measure(cria_pacer *pacer, uint32_t n_rows, double ms);
/* Shortens the drafts to the lengths that promise the most tokens per second, which may be none. */
void cria_pacer_trim(const cria_pacer *pacer, cria_draft *drafts, size_t n_drafts, cria_draft_price price);
