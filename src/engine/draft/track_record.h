/* track_record.h: how good a neural drafter's guesses have lately been for one sequence. Guesses are judged by the text
 * as it arrives, whether or not the target ran them, so a drafter can prove itself without costing the target a row. */
#pragma once

#include "engine/draft/drafter.h"

/* Zeroed means that nothing is known. All counts fade. */
typedef struct {
    struct {
        float n_right, n_judged;
    } places[CRIA_MAX_DRAFT];
    float n_right, n_judged, n_claimed; /* Over all places. The claims are the drafter's own chances. */

    uint32_t first_position, n_made, n_confirmed; /* Of the latest draft. */
    cria_token guesses[CRIA_MAX_DRAFT];
    float claims[CRIA_MAX_DRAFT];
} cria_track_record;

/* Fills in the chances of the draft's guesses from `first` on, which have not been made. */
void cria_track_record_expect(const cria_track_record *record, cria_draft *draft, uint32_t first);
/* Notes a guess that has been made, with the chance that the drafter claims for it, and sets its chance in the draft.
 */
void cria_track_record_note(cria_track_record *record, cria_draft *draft, uint32_t guess, float claim);
void cria_track_record_judge(cria_track_record *record, cria_token_span text);
/* Readies it for another sequence, for which the counts so far are only a hint. */
void cria_track_record_restart(cria_track_record *record);
