#include "engine/chunks.h"

#include <math.h>

static const double LONGEST_GAP_MS = 250, LONGEST_GAP_STEPS = 5;
/* The rest is for noise. On two shared cores, the slowest of fifty like steps takes 1.4 times the usual. */
static const double SHARE_OF_GAP = 0.65;
/* So many cost less than as many ordinary steps, whatever was measured. */
static const double FEWEST_ROWS = 3;
/* A row's products cost at least as much as attending to this many positions, in any model. */
static const double PRODUCTS_AS_POSITIONS = 512;

/* While prompts wait, no step is an ordinary one. So the timer must ask for another when its figure is out of date. */
static void forget_if_outdated(cria_chunk_timer *timer, uint32_t n_replies) {
    if (n_replies == 0 || (n_replies <= 2 * timer->n_replies && timer->n_replies <= 2 * n_replies)) return;
    timer->ordinary_ms = 0;
    timer->n_replies = n_replies;
}

void cria_chunk_timer_measure(cria_chunk_timer *timer, cria_step_load load, double step_ms) {
    forget_if_outdated(timer, load.n_replies);
    if (load.n_prompt_rows > 0) {
        timer->step_ms = step_ms;
        timer->row_ms = step_ms / load.n_prompt_rows;
        timer->position = load.position;
    } else if (timer->ordinary_ms == 0 || step_ms < timer->ordinary_ms) {
        timer->ordinary_ms = step_ms; /* Delays only ever add, so a faster step is believed at once. */
    } else {
        timer->ordinary_ms += fmin(step_ms - timer->ordinary_ms, timer->ordinary_ms) / 4;
    }
}

uint32_t cria_chunk_timer_max_rows(const cria_chunk_timer *timer, uint32_t position) {
    if (timer->ordinary_ms == 0 && !timer->has_rivals) return 0;
    double ms = SHARE_OF_GAP * fmax(LONGEST_GAP_MS, LONGEST_GAP_STEPS * timer->ordinary_ms);
    /* The rows of a much longer step bore little of what any step costs. */
    if (timer->step_ms > 2 * ms) ms -= timer->ordinary_ms;
    double deepening = fmax(1, (position + PRODUCTS_AS_POSITIONS) / (timer->position + PRODUCTS_AS_POSITIONS));
    double n_rows = timer->row_ms > 0 ? ms / (timer->row_ms * deepening) : 0;
    return (uint32_t)fmin(fmax(n_rows, FEWEST_ROWS), UINT32_MAX);
}
