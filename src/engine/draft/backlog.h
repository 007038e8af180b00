/* backlog.h: the positions that the target has evaluated and a neural drafter has not yet cached. They go along with
 * its next draft, or are caught up on a page at a time, so a drafter that rests costs almost nothing. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/draft/pass.h"

typedef struct {
    const cria_cache_sequence *cached; /* NULL while no sequence is running. */
    uint32_t begin, end;               /* Within one page. */
    float *features;                   /* A page's worth; position p is at p % CRIA_PAGE_LEN. */
    size_t d_features;
    /* A drafter that is fed by features runs the latest position again for its first guess. If it is recurrent, its
     * state from before that position is kept in this slot. Otherwise it is 0. */
    uint32_t spare_slot;
} cria_backlog;

/* The taps of the target's last step. */
typedef struct {
    const float *rows[CRIA_MAX_TAPS];
    size_t widths[CRIA_MAX_TAPS], len;
} cria_taps;

/* Adds the rows that a step kept, catching up at the end of each page. */
void cria_backlog_extend(cria_backlog *backlog, cria_draft_pass *pass, const cria_cache_sequence *cached,
                         const cria_part_rows *rows, const cria_taps *taps);
/* Empties the backlog into a pass that is being set up: as rows without output, up to the run that will follow. */
void cria_backlog_hand_over(cria_backlog *backlog, cria_draft_pass *pass, cria_run next);
/* Empties it in a pass of its own. */
void cria_backlog_catch_up(cria_backlog *backlog, cria_draft_pass *pass);
/* Makes the features of a position, which is the latest or in the backlog, the input of a row. */
void cria_backlog_feed(const cria_backlog *backlog, uint32_t position, cria_draft_pass *pass, uint32_t row);
