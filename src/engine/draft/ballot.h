/* ballot.h: which token comes next, by the votes of earlier places that follow the same last tokens. A vote says how
 * many tokens matched, and any text can cast them: the sequence's own, or an archive's. Zeroed means empty. */
#pragma once

#include "cria.h"

enum { CRIA_LONGEST_MATCH = 32, CRIA_N_MATCH_CLASSES = 7, CRIA_MOST_VOTES = 32 };

typedef enum { CRIA_FROM_CONTEXT, CRIA_FROM_ARCHIVE, CRIA_N_VOTE_SOURCES } cria_vote_source;

typedef struct {
    struct {
        uint32_t n_votes;
        cria_token tokens[CRIA_MOST_VOTES];
    } boxes[CRIA_N_MATCH_CLASSES][CRIA_N_VOTE_SOURCES];
} cria_ballot;

typedef struct {
    cria_token token;
    float share;          /* Of all that could come next, seen or not. */
    uint32_t match_class; /* Of the token's longest match. */
} cria_verdict;

/* A source votes from its latest place to its earliest. Only the first few of each class count. */
void cria_ballot_vote(cria_ballot *ballot, cria_vote_source source, uint32_t match_len, cria_token token);
/* Casts the votes of the text's own earlier places. */
void cria_ballot_vote_from_context(cria_ballot *ballot, cria_token_span text);
/* Lists the tokens with the largest shares, largest first, and returns how many they are. */
size_t cria_ballot_rank(const cria_ballot *ballot, size_t most, cria_verdict *out);
