#include "engine/draft/judge.h"

#include "base/span.h"

#include <math.h>

/* Far past certainty, and short of overflow. */
static const float LARGEST_SCORE = 30;

static float score(const cria_judge *judge, const float *clues, float *restrict hidden) {
    memcpy(hidden, judge->biases, sizeof judge->biases);
    for (size_t clue = 0; clue < CRIA_N_CLUES; clue++)
        for (size_t unit = 0; unit < CRIA_JUDGE_WIDTH; unit++)
            hidden[unit] += clues[clue] * judge->clue_weights[clue][unit];
    float sum = 0;
    for (size_t unit = 0; unit < CRIA_JUDGE_WIDTH; unit++) {
        hidden[unit] = hidden[unit] > 0 ? hidden[unit] : 0;
        sum += hidden[unit] * judge->score_weights[unit];
    }
    return cria_within(sum, -LARGEST_SCORE, LARGEST_SCORE);
}

void cria_judge_weigh(const cria_judge *judge, const cria_shortlist *list, cria_judgement *out) {
    float total = 1;
    out->best = 0;
    for (size_t i = 0; i < list->len; i++) {
        total += out->chances[i] = expf(score(judge, list->clues[i], out->hidden[i]));
        if (out->chances[i] > out->chances[out->best]) out->best = i;
    }
    for (size_t i = 0; i < list->len; i++) out->chances[i] /= total;
}
