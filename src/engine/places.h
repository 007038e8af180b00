/* places.h: which sequences run. Each needs one of the engine's places, and pages for all its tokens. One that gives
 * way is paused: its work stays cached until the room is needed, and what is lost is recomputed to the same bits. */
#pragma once

#include "engine/queue.h"

/* The steps for which a reply keeps its place while others wait for one. A pause costs the drafters a step or two. */
enum { CRIA_TURN_STEPS = 16 };

/* What a sequence needs before its next token, whether or not it is running. */
typedef struct {
    uint32_t n_rows;
    uint32_t n_lost; /* Of those: the ones that it had evaluated before a pause. */
    bool has_room;
} cria_sequence_needs;

cria_sequence_needs cria_places_needs(cria_engine *engine, const cria_sequence *sequence);

/* Gives each running sequence the page for its last token, pausing the largest while the pool is full. Also
 * pauses a reply if one too many are running. */
void cria_places_make_room(cria_engine *engine);
/* Lets the sequence run, if there is room or its group has a claim to others'. A sequence that has rows in the step
 * being scheduled never gives way. */
bool cria_places_admit(cria_engine *engine, cria_sequence *sequence, cria_sequence_needs needs);
/* Gives the running sequences what has been read for them. One whose reading has failed must be admitted again. */
void cria_places_take_in_from_disk(cria_engine *engine);
/* Frees the places of the sequences that have ended. */
void cria_places_retire_ended(cria_engine *engine);
