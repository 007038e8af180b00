#include "engine/draft/track_record.h"

#include <math.h>

/* Weights are in judged guesses. */
static const float FADING = 0.96F, PRIOR_CHANCE = 0.6F, PRIOR_WEIGHT = 2, HINT_WEIGHT = 4;

/* Until a place has been judged often enough, it is taken to be as good as the one before it. */
void cria_track_record_expect(const cria_track_record *record, cria_draft *draft, uint32_t first) {
    float chance = PRIOR_CHANCE;
    for (uint32_t guess = 0; guess < draft->len; guess++) {
        chance =
            (record->places[guess].n_right + PRIOR_WEIGHT * chance) / (record->places[guess].n_judged + PRIOR_WEIGHT);
        if (guess >= first) draft->chances[guess] = chance;
    }
}

static void fade(cria_track_record *record, float factor) {
    for (size_t i = 0; i < CRIA_MAX_DRAFT; i++) {
        record->places[i].n_right *= factor;
        record->places[i].n_judged *= factor;
    }
    record->n_right *= factor;
    record->n_judged *= factor;
    record->n_claimed *= factor;
}

/* A drafter that has claimed too much has its hopes scaled down, and one that has claimed too little its doubts. */
static float calibrate(const cria_track_record *record, float claim) {
    float n_right = record->n_right + PRIOR_WEIGHT / 2, n_claimed = record->n_claimed + PRIOR_WEIGHT / 2;
    float n_judged = record->n_judged + PRIOR_WEIGHT;
    return n_right < n_claimed ? claim * n_right / n_claimed
                               : 1 - (1 - claim) * (n_judged - n_right) / (n_judged - n_claimed);
}

void cria_track_record_note(cria_track_record *record, cria_draft *draft, uint32_t guess, float claim) {
    if (guess == 0) {
        fade(record, FADING);
        record->first_position = draft->history_len;
        record->n_confirmed = 0;
    }
    record->n_made = guess + 1;
    record->guesses[guess] = draft->tokens[draft->history_len + guess];
    record->claims[guess] = fminf(fmaxf(claim, 0), 1);
    draft->chances[guess] = calibrate(record, record->claims[guess]);
}

void cria_track_record_judge(cria_track_record *record, cria_token_span text) {
    while (record->n_confirmed < record->n_made && record->first_position + record->n_confirmed < text.len) {
        uint32_t guess = record->n_confirmed++;
        bool is_right = record->guesses[guess] == text.data[record->first_position + guess];
        record->places[guess].n_right += (float)is_right;
        record->places[guess].n_judged++;
        record->n_right += (float)is_right;
        record->n_judged++;
        record->n_claimed += record->claims[guess];
        if (!is_right) record->n_made = 0;
    }
}

void cria_track_record_restart(cria_track_record *record) {
    fade(record, HINT_WEIGHT / fmaxf(record->places[0].n_judged, HINT_WEIGHT));
    record->n_made = 0;
}
