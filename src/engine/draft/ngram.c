#include "engine/draft/ngram.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"
#include "engine/draft/pacer.h"

/* A match's class is the number of binary digits of its length: 1, 2 to 3, 4 to 7 and so on. */
enum { LONGEST_MATCH = 32, N_CLASSES = 7 };
static const float FADING = 0.97F, PRIOR_WEIGHT = 4;

/* The history's last `len` tokens also stand just before `next`. */
typedef struct {
    uint32_t next, len;
} match;

/* For one of the engine's sequences, and the next ones in its place while they have the same root. Under another, the
 * counts of drafted tokens would tell something of its text. */
typedef struct {
    uint64_t root;
    /* How often a match of each class has gone on. Every lookup is scored, drafted or not, so learning costs nothing.
     */
    struct {
        float n_right, n_scored;
    } classes[N_CLASSES];
    match latest; /* Until it is scored. */
} lane;

typedef struct {
    cria_drafter drafter;
    lane lanes[];
} ngram_drafter;

static lane *lane_of(cria_drafter *drafter, const cria_cache_sequence *cached) {
    lane *l = &((ngram_drafter *)drafter)->lanes[cached->index];
    if (l->root != cached->root) *l = (lane){.root = cached->root};
    return l;
}

static uint32_t class_of(uint32_t match_len) {
    return 32 - __builtin_clz(cria_min(match_len, LONGEST_MATCH));
}

static float chance_of(const lane *l, uint32_t match_len) {
    uint32_t class = class_of(match_len);
    float shortest = (float)(1 << class) / 2, prior = shortest / (shortest + 3);
    return (l->classes[class].n_right + PRIOR_WEIGHT * prior) / (l->classes[class].n_scored + PRIOR_WEIGHT);
}

/* The longest match, and of those the latest. A scan costs a thousandth of attending to the same tokens, so there is
 * no index to keep. */
static match find_match(const cria_token *tokens, uint32_t len) {
    match best = {0};
    for (uint32_t next = len - 1; next > 0 && best.len < LONGEST_MATCH; next--) {
        uint32_t n = 0;
        while (n < next && n < LONGEST_MATCH && tokens[next - 1 - n] == tokens[len - 1 - n]) n++;
        if (n > best.len) best = (match){next, n};
    }
    return best;
}

static void propose(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        lane *l = lane_of(drafter, draft->cached);
        match found = l->latest = find_match(draft->tokens, draft->history_len);
        for (; found.len > 0 && draft->len < draft->max_len; draft->len++) {
            draft->tokens[draft->history_len + draft->len] = draft->tokens[found.next + draft->len];
            draft->chances[draft->len] = chance_of(l, found.len + draft->len);
        }
    }
    cria_pacer_trim(pacer, drafts, n_drafts, (cria_draft_price){0});
}

static void observe(cria_drafter *drafter, const cria_cache_sequence *cached, const cria_part_rows *rows) {
    lane *l = lane_of(drafter, cached);
    match found = l->latest;
    l->latest = (match){0};
    bool is_right = found.len > 0;
    for (uint32_t i = 0; is_right && rows->first_output + i < rows->kept_end; i++) {
        is_right = cached->history[found.next + i] == cached->history[rows->first_output + 1 + i];
        uint32_t class = class_of(found.len + i);
        l->classes[class].n_right = FADING * l->classes[class].n_right + (float)is_right;
        l->classes[class].n_scored = FADING * l->classes[class].n_scored + 1;
    }
}

/* A step that failed was never observed. */
static void release(cria_drafter *drafter, const cria_cache_sequence *cached) {
    lane_of(drafter, cached)->latest = (match){0};
}

static void destroy(cria_drafter *drafter) {
    cria_free(drafter);
}

cria_status cria_ngram_drafter_create(uint32_t n_sequences, cria_drafter **out, cria_error *err) {
    ngram_drafter *self = cria_calloc(1, sizeof *self + n_sequences * sizeof(lane));
    if (!self) return cria_no_memory(err);
    self->drafter = (cria_drafter){.propose = propose, .observe = observe, .release = release, .destroy = destroy};
    *out = &self->drafter;
    return CRIA_OK;
}
