/* picker.h: makes a tuned drafter's guess, from its network's logits and from n-grams: those of the text, of the cache
 * root's earlier replies, and of the replies that it was tuned on.
 * Ownership: zeroed means empty; deinit after a failure too. */
#pragma once

#include "engine/draft/archive.h"
#include "engine/draft/drafter.h"
#include "engine/draft/judge.h"
#include "model/drafter.h"

typedef struct {
    cria_tuned_tables tables; /* Borrowed. */
    cria_judge judge;
    cria_archives tuning_replies;
} cria_picker;

cria_status cria_picker_init(cria_picker *picker, cria_tuned_tables tables, cria_error *err);
void cria_picker_deinit(cria_picker *picker);

/* `evidence` lacks the ballots and the head's tokens. `earlier_replies` is optional. */
void cria_picker_shortlist(cria_picker *picker, cria_evidence evidence, const cria_archive *earlier_replies,
                           cria_shortlist *out);
/* Sets the draft's guess of that number, and returns its chance. */
float cria_picker_guess(cria_picker *picker, cria_draft *draft, uint32_t guess, cria_f32_span logits,
                        const cria_archive *earlier_replies);
