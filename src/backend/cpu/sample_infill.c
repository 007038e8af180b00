/* The infill stage suits code completion: it would rather stop than guess. */
#include "backend/cpu/sample_stages.h"

#include "base/elementary.h"
#include "base/span.h"

#include <math.h>

enum { MAX_CONSIDERED = 256 }; /* Merging compares every pair. */
static const double MIN_PROBABILITY = 0.2;

typedef struct {
    size_t len;
    cria_str text[MAX_CONSIDERED];
    bool is_end[MAX_CONSIDERED];
    bool is_out[MAX_CONSIDERED]; /* Merged away, or dropped. */
    double probability[MAX_CONSIDERED];
    uint32_t index[MAX_CONSIDERED]; /* Among the candidates. */
} contest;

static bool end_is_likely(const cria_candidates *c, cria_sample_vocab vocab, uint64_t total_mass) {
    uint64_t end_mass = 0;
    for (size_t i = 0; i < c->len; i++)
        if (vocab.is_end[cria_candidates_token(c, i)]) end_mass += cria_mass(c->weights[i]);
    return 3 * (double)end_mass * (double)c->len > (double)(total_mass - end_mass);
}

static void enter_likeliest(cria_candidates *c, cria_sample_vocab vocab, cria_softmax_terms softmax, contest *entries) {
    cria_candidates_list_best(c, c->logits, MAX_CONSIDERED);
    cria_candidates_sort_listed(c, entries->index);
    entries->len = c->n_listed;
    for (size_t i = 0; i < entries->len; i++) {
        cria_token token = cria_candidates_token(c, entries->index[i]);
        entries->text[i] =
            (cria_str){vocab.bytes + vocab.offsets[token], vocab.offsets[token + 1] - vocab.offsets[token]};
        entries->is_end[i] = vocab.is_end[token];
        entries->probability[i] = cria_exp(cria_log_probability(softmax, c->logits[entries->index[i]]));
    }
}

/* Tokens that begin alike split one vote, so the likelier of each pair takes both shares. */
static void merge_prefixes(contest *entries) {
    double *p = entries->probability;
    for (size_t prefix = 0; prefix < entries->len; prefix++) {
        if (entries->text[prefix].len == 0) continue;
        for (size_t other = 0; other < entries->len && !entries->is_out[prefix]; other++) {
            if (other == prefix || entries->is_out[other]) continue;
            if (!cria_str_starts_with(entries->text[other], entries->text[prefix])) continue;
            size_t winner = p[other] > p[prefix] ? other : prefix, loser = other + prefix - winner;
            p[winner] += p[loser];
            entries->is_out[loser] = true;
        }
    }
}

/* Spares the tokens that end generation. Returns how many others are left. */
static size_t drop_text_below(contest *entries, double threshold) {
    size_t n_left = 0;
    for (size_t i = 0; i < entries->len; i++) {
        if (entries->is_end[i]) continue;
        entries->is_out[i] |= entries->probability[i] < threshold;
        n_left += !entries->is_out[i];
    }
    return n_left;
}

static bool may_draw(const cria_sample_row *row, cria_token token) {
    if (token == CRIA_NO_TOKEN || (row->allowed && !(row->allowed[token / 64] >> token % 64 & 1))) return false;
    for (size_t i = 0; i < row->biases.len; i++)
        if (row->biases.data[i].token == token) return row->biases.data[i].bias != -INFINITY;
    return true;
}

static void keep_ends(cria_candidates *c, cria_sample_vocab vocab) {
    c->n_listed = 0;
    for (uint32_t i = 0; i < c->len; i++)
        if (vocab.is_end[cria_candidates_token(c, i)]) c->listed[c->n_listed++] = i;
    cria_candidates_keep_listed(c);
}

static void keep_survivors(cria_candidates *c, const contest *entries) {
    for (size_t i = 0; i < c->len; i++) c->keys[i] = -INFINITY;
    for (size_t i = 0; i < entries->len; i++)
        if (!entries->is_out[i]) c->keys[entries->index[i]] = 0;
    cria_candidates_list_at_least(c, c->keys, 0);
    cria_candidates_keep_listed(c);
}

void cria_stage_infill(cria_candidates *c, const cria_sample_row *row) {
    cria_candidates_drop_banned(c);
    cria_softmax_terms softmax = cria_candidates_weigh(c);
    if (end_is_likely(c, row->vocab, softmax.total_mass)) {
        keep_ends(c, row->vocab);
        return;
    }
    contest entries = {0};
    enter_likeliest(c, row->vocab, softmax, &entries);
    merge_prefixes(&entries);
    size_t n_text = drop_text_below(&entries, MIN_PROBABILITY);
    if (n_text == 0) {
        /* Where stopping is banned, there is nothing better to offer than the candidates as they are. */
        if (may_draw(row, row->vocab.end_of_turn)) cria_candidates_keep_only(c, row->vocab.end_of_turn);
        return;
    }
    double left = 0;
    for (size_t i = 0; i < entries.len; i++) left += entries.is_out[i] ? 0 : entries.probability[i];
    drop_text_below(&entries, left / (double)(n_text + 1));
    keep_survivors(c, &entries);
}
