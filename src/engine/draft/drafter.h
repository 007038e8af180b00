/* drafter.h: something that guesses a sequence's next tokens. The engine runs the guesses as extra rows, samples each
 * row as usual and keeps those that were right, so a drafter changes the speed and nothing else.
 * Threads: the engine's. Proposing allocates nothing. */
#pragma once

#include "cria.h"

typedef struct {
    uint32_t sequence;  /* Below the engine's n_sequences, and constant while the sequence runs. */
    cria_token *tokens; /* The history, with room for the guesses after it. */
    uint32_t history_len;
    uint32_t max_len; /* At least 1. */
    uint32_t len;     /* Set by the drafter. */
} cria_draft;

typedef struct cria_drafter cria_drafter;

struct cria_drafter {
    uint32_t max_len;
    void (*propose)(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts);
};
