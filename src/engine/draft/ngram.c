#include "engine/draft/ngram.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"
#include "engine/draft/pacer.h"

#include <math.h>

/* A guess's chance is a logistic function of its verdict. The weights start from a fit with bench/draft_replay.c, and
 * follow the text at hand, since a high temperature or a task of copying changes what the same votes are worth. */
enum { BIAS, LOG_ODDS, MATCH_CLASS, N_FEATURES };
static const float FIRST_WEIGHTS[N_FEATURES] = {-0.25F, 0.87F, 0.05F},
                   LEARNING_RATES[N_FEATURES] = {0.1F, 0.005F, 0.006F};

typedef struct {
    cria_token token;
    float features[N_FEATURES], chance;
} guess;

/* For one of the engine's sequences, and the next ones in its place while they have the same root. Under another, the
 * counts of drafted tokens would tell something of its text. */
typedef struct {
    uint64_t root;
    float learned[N_FEATURES]; /* Added to the first weights. */
    /* Until they are scored. That is done whether or not they were run, so learning costs nothing. */
    guess guesses[CRIA_MAX_DRAFT];
    uint32_t n_guesses;
    uint32_t begin, end; /* What the sequence has generated in this place. Both are 0 until it drafts. */
} lane;

typedef struct {
    cria_drafter drafter;
    cria_archives archives;
    lane lanes[];
} ngram_drafter;

static lane *lane_of(ngram_drafter *self, const cria_cache_sequence *cached) {
    lane *l = &self->lanes[cached->index];
    if (l->root != cached->root) *l = (lane){.root = cached->root};
    return l;
}

/* False if nothing votes. `archive` is optional. */
static bool guess_next(const lane *l, const cria_archive *archive, cria_token_span text, guess *out) {
    cria_ballot ballot = {0};
    cria_ballot_vote_from_context(&ballot, text);
    if (archive) cria_archive_vote(archive, text, &ballot);
    cria_verdict verdict;
    if (cria_ballot_rank(&ballot, 1, &verdict) == 0) return false;
    float share = fminf(verdict.share, 0.99F), log_odds = 0;
    *out = (guess){verdict.token, .features = {1, logf(share / (1 - share)), (float)verdict.match_class}};
    for (size_t i = 0; i < N_FEATURES; i++) log_odds += (FIRST_WEIGHTS[i] + l->learned[i]) * out->features[i];
    out->chance = 1 / (1 + expf(-log_odds));
    return true;
}

static void fill_draft(ngram_drafter *self, cria_draft *draft, const cria_pacer *pacer) {
    lane *l = lane_of(self, draft->cached);
    if (l->end == 0) l->begin = l->end = draft->history_len - 1;
    const cria_archive *archive = cria_archives_find(&self->archives, l->root);
    double chance = 1, least_chance = cria_pacer_least_chance(pacer);
    while (draft->len < draft->max_len && (chance >= least_chance || draft->len < pacer->min_len)) {
        guess *next = &l->guesses[draft->len];
        if (!guess_next(l, archive, (cria_token_span){draft->tokens, draft->history_len + draft->len}, next)) break;
        draft->tokens[draft->history_len + draft->len] = next->token;
        draft->chances[draft->len++] = next->chance;
        chance *= next->chance;
    }
    l->n_guesses = draft->len;
}

static void propose(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    for (size_t i = 0; i < n_drafts; i++) fill_draft((ngram_drafter *)drafter, &drafts[i], pacer);
    cria_pacer_trim(pacer, drafts, n_drafts, (cria_draft_price){0});
}

static void observe(cria_drafter *drafter, const cria_cache_sequence *cached, const cria_part_rows *rows) {
    lane *l = lane_of((ngram_drafter *)drafter, cached);
    bool is_right = true;
    for (uint32_t i = 0; is_right && i < l->n_guesses && rows->first_output + i < rows->kept_end; i++) {
        const guess *made = &l->guesses[i];
        is_right = made->token == cached->history[rows->first_output + 1 + i];
        for (size_t f = 0; f < N_FEATURES; f++)
            l->learned[f] += LEARNING_RATES[f] * ((float)is_right - made->chance) * made->features[f];
    }
    l->n_guesses = 0;
    if (l->end) l->end = rows->kept_end;
}

static void release(cria_drafter *drafter, const cria_cache_sequence *cached) {
    ngram_drafter *self = (ngram_drafter *)drafter;
    lane *l = lane_of(self, cached);
    cria_archives_add(&self->archives, l->root, (cria_token_span){cached->history, l->end}, l->begin);
    l->begin = l->end = l->n_guesses = 0; /* A step that failed was never observed. */
}

static void destroy(cria_drafter *drafter) {
    cria_archives_deinit(&((ngram_drafter *)drafter)->archives);
    cria_free(drafter);
}

cria_status cria_ngram_drafter_create(uint32_t n_sequences, uint32_t n_archives, cria_drafter **out, cria_error *err) {
    ngram_drafter *self = cria_calloc(1, sizeof *self + n_sequences * sizeof(lane));
    if (!self || !cria_archives_init(&self->archives, n_archives)) {
        cria_free(self);
        return cria_no_memory(err);
    }
    self->drafter = (cria_drafter){.propose = propose, .observe = observe, .release = release, .destroy = destroy};
    *out = &self->drafter;
    return CRIA_OK;
}

cria_archives *cria_ngram_drafter_archives(cria_drafter *drafter) {
    return &((ngram_drafter *)drafter)->archives;
}
