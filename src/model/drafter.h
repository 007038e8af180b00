/* drafter.h: a neural drafter as up to three graphs, and how the engine is to feed them. docs/contributing/drafters.md
 * has the equations. A row's features are the target's taps at its position, side by side. */
#pragma once

#include "format/checkpoint.h"
#include "graph/graph.h"
#include "model/drafters/tuned.h"

/* With n tokens evaluated, and token n drawn: */
typedef enum {
    /* A language model. Row p has token p. */
    CRIA_DRAFT_BY_TOKENS,
    /* EAGLE-3 and MTP. Row p has token p + 1 and imports the features of p. The rows from n on have the guesses, and
     * import what the row before them exported. */
    CRIA_DRAFT_BY_FEATURES,
    /* DFlash and DSpark. Rows below n import their features and are not outputs. The output rows are one block, from
     * position n: token n, then masks. */
    CRIA_DRAFT_BY_BLOCK,
    /* Gemma's assistant, which borrows the target's cache. Every row is at position n and sees those below n. The first
     * has token n and imports the features of n - 1; the next ones go on as with features. A tuned drafter is fed
     * likewise, though it reads no cache. */
    CRIA_DRAFT_BY_PROBING,
} cria_draft_method;

typedef enum {
    CRIA_DRAFT_ENCODER, /* Optional. Imports features, and exports for all rows what the decoder imports instead. */
    CRIA_DRAFT_DECODER, /* Declares logits over the target's vocabulary, unless it is tuned or has a refiner. */
    /* Optional, for a block, one guess at a time. A row has the token before the guess, and imports the decoder's
     * export for the guess. It declares logits, and may declare as a score the chance that the guess is accepted. */
    CRIA_DRAFT_REFINER,
    CRIA_DRAFT_GRAPH_COUNT,
} cria_draft_graph_role;

enum { CRIA_MAX_TAPS = 16 };

/* Zeroed means empty. The graphs are finished, and each has at most one import and one export. */
typedef struct {
    const char *type; /* As --spec-type spells it, such as "draft-eagle3". */
    cria_draft_method method;
    cria_graph *graphs[CRIA_DRAFT_GRAPH_COUNT];
    cria_value taps[CRIA_MAX_TAPS]; /* Values of the target's graph. */
    size_t n_taps;

    size_t block_len;
    cria_token mask_token;
    bool guesses_ahead; /* Row r of a block guesses token n + r + 1. Otherwise it guesses n + r, and row 0 nothing. */
    cria_tuned_tables tuned;
} cria_draft_graphs;

static inline bool cria_drafter_is_tuned(const cria_draft_graphs *parts) {
    return parts->tuned.head_tokens.len > 0;
}

/* The rows of the target whose features it needs. */
static inline cria_rows cria_draft_tapped_rows(const cria_draft_graphs *parts) {
    return parts->method == CRIA_DRAFT_BY_PROBING ? CRIA_ROWS_OUTPUT : CRIA_ROWS_ALL;
}

typedef struct {
    const cria_checkpoint *checkpoint; /* It has an MTP head, or is only a drafter. */
    const cria_checkpoint *target;
    const cria_graph *target_graph;
} cria_draft_inputs;

bool cria_has_mtp_head(const cria_checkpoint *checkpoint);
/* False for a language model, whether or not it has an MTP head. */
bool cria_is_only_a_drafter(const cria_checkpoint *checkpoint);

/* Fills the empty `out` with graphs that borrow from all the inputs, and that the caller destroys, also after a
 * failure. Refuses a drafter that does not fit the target, saying what differs. */
cria_status cria_drafter_build_graphs(cria_draft_inputs inputs, cria_draft_graphs *out, cria_error *err);
