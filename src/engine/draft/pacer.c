#include "engine/draft/pacer.h"

#include "base/span.h"

#include <math.h>

/* Steps without drafts are the measure of all others, so an engine starts with a few, and has more ever more rarely. */
enum { N_FIRST_PLAIN_STEPS = 3, MOST_DRAFTED_STEPS = 128 };
/* Chances and times are estimates, so a draft must promise more than this to be run. */
static const double LEAST_GAIN = 1.03;

/* The chances of being accepted above which a guess is kept. */
typedef struct {
    double of_made, of_unmade;
    uint32_t n_made;
} threshold;

/* What some drafts are expected to add to a step. */
typedef struct {
    double n_tokens, n_rows, n_replayed_rows, chance_of_replay;
    uint32_t longest;
} outlook;

void cria_pacer_measure(cria_pacer *pacer, uint32_t n_rows, double ms) {
    cria_step_cost_measure(&pacer->cost, n_rows, ms);
    pacer->n_drafted_steps = n_rows > pacer->n_sequences ? pacer->n_drafted_steps + 1 : 0;
}

static bool needs_plain_step(const cria_pacer *pacer) {
    return pacer->cost.n_steps < N_FIRST_PLAIN_STEPS ||
           pacer->n_drafted_steps >= cria_min(pacer->cost.n_steps / 2, MOST_DRAFTED_STEPS);
}

/* How many guesses are above the threshold. Adds them to the outlook. */
static uint32_t worthwhile_len(const cria_pacer *pacer, const cria_draft *draft, threshold least, outlook *sum) {
    uint32_t len = 0, min_len = cria_min(pacer->min_len, draft->max_len);
    double chance = 1;
    for (; len < draft->len && draft->len >= min_len; len++) {
        double next = chance * draft->chances[len];
        if (next <= (len < least.n_made ? least.of_made : least.of_unmade) && (len == 0 || len >= min_len)) break;
        sum->n_tokens += next;
        sum->n_replayed_rows += (chance - next) * (draft->n_replayed + len + 1);
        chance = next;
    }
    sum->n_rows += len;
    sum->chance_of_replay = fmax(sum->chance_of_replay, 1 - chance);
    sum->longest = cria_max(sum->longest, len);
    return len;
}

static double tokens_per_ms(const cria_pacer *pacer, outlook added, cria_draft_price price) {
    const cria_step_cost *cost = &pacer->cost;
    double n_plain = pacer->n_sequences, ms = cria_step_cost_ms(cost, n_plain + added.n_rows);
    if (added.longest > price.n_made) ms += price.fixed_ms + price.per_guess_ms * (added.longest - price.n_made);
    if (pacer->replays && added.chance_of_replay > 0)
        ms += added.chance_of_replay *
              (cria_step_cost_ms(cost, n_plain + added.n_replayed_rows / added.chance_of_replay) -
               cria_step_cost_ms(cost, n_plain));
    return (n_plain + added.n_tokens) / ms;
}

/* A guess pays if it yields tokens faster than the step as a whole, whose rate depends in turn on the guesses kept
 * (Dinkelbach 1967). Returns the gain. */
static double break_even(const cria_pacer *pacer, const cria_draft *drafts, size_t n_drafts, cria_draft_price price,
                         threshold *least) {
    enum { N_ROUNDS = 4 };
    double row_ms = cria_step_cost_row_ms(&pacer->cost), plain_rate = tokens_per_ms(pacer, (outlook){0}, price);
    double rate = plain_rate;
    for (int round = 0; round < N_ROUNDS; round++) {
        rate = fmax(rate, plain_rate);
        *least = (threshold){rate * row_ms, rate * (row_ms + price.per_guess_ms / (double)n_drafts), price.n_made};
        outlook added = {0};
        for (size_t i = 0; i < n_drafts; i++) worthwhile_len(pacer, &drafts[i], *least, &added);
        rate = tokens_per_ms(pacer, added, price);
    }
    return rate / plain_rate;
}

double cria_pacer_least_chance(const cria_pacer *pacer) {
    if (pacer->is_fixed) return 0;
    if (needs_plain_step(pacer)) return 1;
    return cria_step_cost_row_ms(&pacer->cost) * tokens_per_ms(pacer, (outlook){0}, (cria_draft_price){0});
}

double cria_pacer_trim(const cria_pacer *pacer, cria_draft *drafts, size_t n_drafts, cria_draft_price price) {
    threshold least = {.of_unmade = -1};
    double gain = 1;
    if (!pacer->is_fixed && !needs_plain_step(pacer)) gain = break_even(pacer, drafts, n_drafts, price, &least);
    bool pays = pacer->is_fixed || gain > LEAST_GAIN;
    for (size_t i = 0; i < n_drafts; i++)
        drafts[i].len = pays ? worthwhile_len(pacer, &drafts[i], least, &(outlook){0}) : 0;
    return pays ? gain : 1;
}
