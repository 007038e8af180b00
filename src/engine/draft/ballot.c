#include "engine/draft/ballot.h"

/* The shortest match of each class. */
static const uint32_t CLASS_LENS[CRIA_N_MATCH_CLASSES] = {1, 2, 3, 4, 6, 12, CRIA_LONGEST_MATCH};

/* The weight that each different token in a box gives to the boxes after it (Witten and Bell 1991), and that of a vote
 * beside the one before it. Fitted with bench/draft_replay.c. */
static const float DOUBTS[CRIA_N_VOTE_SOURCES][CRIA_N_MATCH_CLASSES] = {
    [CRIA_FROM_CONTEXT] = {2, 1.7F, 1.3F, 1.2F, 0.7F, 0.3F, 0.03F},
    [CRIA_FROM_ARCHIVE] = {6, 6, 4, 3, 3, 0.8F, 0.03F},
};
static const float FADINGS[CRIA_N_VOTE_SOURCES] = {0.95F, 0.93F};

typedef struct {
    cria_verdict verdict;
    float weight; /* In the box that is being counted. */
} candidate;

typedef struct {
    candidate all[CRIA_N_MATCH_CLASSES * CRIA_N_VOTE_SOURCES * CRIA_MOST_VOTES];
    size_t len;
} candidates;

void cria_ballot_vote(cria_ballot *ballot, cria_vote_source source, uint32_t match_len, cria_token token) {
    uint32_t class = 0;
    while (class + 1 < CRIA_N_MATCH_CLASSES && CLASS_LENS[class + 1] <= match_len) class ++;
    uint32_t *n_votes = &ballot->boxes[class][source].n_votes;
    if (*n_votes < CRIA_MOST_VOTES) ballot->boxes[class][source].tokens[(*n_votes)++] = token;
}

/* A scan costs a thousandth of attending to the same tokens, so there is no index to keep. */
void cria_ballot_vote_from_context(cria_ballot *ballot, cria_token_span text) {
    for (size_t next = text.len - 1, n = 0; next > 0 && n < CRIA_LONGEST_MATCH; next--) {
        n = 0;
        while (n < next && n < CRIA_LONGEST_MATCH && text.data[next - 1 - n] == text.data[text.len - 1 - n]) n++;
        if (n > 0) cria_ballot_vote(ballot, CRIA_FROM_CONTEXT, (uint32_t)n, text.data[next]);
    }
}

static candidate *find_or_add(candidates *seen, cria_token token, uint32_t class) {
    for (size_t i = 0; i < seen->len; i++)
        if (seen->all[i].verdict.token == token) return &seen->all[i];
    seen->all[seen->len] = (candidate){.verdict = {token, .match_class = class}};
    return &seen->all[seen->len++];
}

/* Deals out part of the share that the boxes before have left, and returns the rest. */
static float count_box(const cria_ballot *ballot, uint32_t class, size_t source, float share, candidates *seen) {
    float total = 0, doubt = 0, weight = 1;
    for (uint32_t i = 0; i < ballot->boxes[class][source].n_votes; i++) {
        candidate *chosen = find_or_add(seen, ballot->boxes[class][source].tokens[i], class);
        if (chosen->weight == 0) doubt += DOUBTS[source][class];
        chosen->weight += weight;
        total += weight;
        weight *= FADINGS[source];
    }
    if (total == 0) return share;
    for (candidate *c = seen->all; c < seen->all + seen->len; c++) {
        c->verdict.share += share * c->weight / (total + doubt);
        c->weight = 0;
    }
    return share * doubt / (total + doubt);
}

size_t cria_ballot_rank(const cria_ballot *ballot, size_t most, cria_verdict *out) {
    candidates seen;
    seen.len = 0;
    float share = 1;
    for (uint32_t class = CRIA_N_MATCH_CLASSES; class -- > 0;)
        for (size_t source = 0; source < CRIA_N_VOTE_SOURCES; source++)
            share = count_box(ballot, class, source, share, &seen);
    size_t n = 0;
    for (; n < most && seen.len > 0; n++) {
        candidate *best = seen.all;
        for (candidate *c = seen.all; c < seen.all + seen.len; c++)
            if (c->verdict.share > best->verdict.share) best = c;
        out[n] = best->verdict;
        *best = seen.all[--seen.len];
    }
    return n;
}
