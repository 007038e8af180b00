/* drafter.h: something that guesses a sequence's next tokens. The engine runs the guesses as extra rows, samples each
 * row as usual and keeps those that were right, so a drafter changes the speed and nothing else.
 * Threads: the engine's. Only creating one allocates. */
#pragma once

#include "cache/cache.h"
#include "engine/sampler.h"
#include "graph/backend.h"
#include "load/drafting.h"

typedef struct {
    const cria_cache_sequence *cached; /* All of the history but its last token has been evaluated. */
    cria_sampler *sampler;
    cria_token *tokens; /* The history, with room for the guesses after it. */
    uint32_t history_len;
    uint32_t n_replayed; /* Evaluated tokens that the step runs again, as recurrent state needs. */
    uint32_t max_len;    /* At least 1. */

    uint32_t len;
    float chances[CRIA_MAX_DRAFT]; /* That each guess is right, if those before it are. */
} cria_draft;

/* One sequence's rows in a step: the positions from `begin` up to `end`, the last n_drafted of them guesses. */
typedef struct {
    uint32_t begin, end, n_drafted;
    uint32_t first_output;                /* The positions from here on yield results. */
    uint32_t first_row, first_output_row; /* Where `begin` and first_output lie in the batch. */

    /* Set when the results have been accepted. */
    uint32_t kept_end, n_accepted;
    bool has_wrong_guess;
} cria_part_rows;

/* Where one of those positions lies in the batch. */
static inline uint32_t cria_part_row_at(const cria_part_rows *rows, uint32_t position) {
    return position < rows->first_output ? rows->first_row + (position - rows->begin)
                                         : rows->first_output_row + (position - rows->first_output);
}

typedef struct cria_drafter cria_drafter;
typedef struct cria_pacer cria_pacer;

/* Only `propose` is required. */
struct cria_drafter {
    /* Fills in the drafts, which are empty, as far as the pacer finds it worth the time. */
    void (*propose)(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer);
    /* The gain that the pacer would expect of a draft, before it is made. */
    double (*forecast)(cria_drafter *drafter, cria_draft draft, const cria_pacer *pacer);
    /* After every step, before it is committed. */
    void (*observe)(cria_drafter *drafter, const cria_cache_sequence *cached, const cria_part_rows *rows);
    /* Before the sequence is closed. */
    void (*release)(cria_drafter *drafter, const cria_cache_sequence *cached);
    /* A drafter with a cache lays it out as the target's, and repeats the target's copies. */
    void (*copy_page)(cria_drafter *drafter, uint32_t from, uint32_t to);
    void (*copy_state)(cria_drafter *drafter, uint32_t from_slot, uint32_t to_slot);
    /* It may lag within a sequence's last page, until this is called. */
    void (*catch_up)(cria_drafter *drafter);
    void (*destroy)(cria_drafter *drafter);
    cria_executor *decoder; /* Optional: the executor that has that cache. */
};
