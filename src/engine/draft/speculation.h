/* speculation.h: an engine's drafters, as one. A sequence gets the draft that promises most.
 * Ownership: zeroed means none; deinit releases everything, also after a failure. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/draft/pacer.h"
#include "load/blueprint.h"

typedef struct {
    uint32_t max_len; /* 0 if nothing drafts. */
    uint32_t reach;   /* Positions to reserve past a sequence's end, however short its draft. */
    char types[48];   /* For people. */

    cria_drafter *drafters[3]; /* N-grams, a model, and room for a benchmark to listen in. */
    size_t n_drafters;
    cria_executor *decoder; /* The model's, or NULL. */
    cria_pacer pacer;
} cria_speculation;

/* Borrows the blueprint, whose drafter has been uploaded, and the target's executor. */
cria_status cria_speculation_init(cria_speculation *s, const cria_blueprint *blueprint, cria_executor *target,
                                  cria_error *err);
void cria_speculation_deinit(cria_speculation *s);

/* Moves the drafts that were made to the front, and returns how many they are. */
size_t cria_speculation_propose(cria_speculation *s, cria_draft *drafts, size_t n_drafts, uint32_t n_sequences);
void cria_speculation_observe(cria_speculation *s, const cria_cache_sequence *cached, const cria_part_rows *rows);
void cria_speculation_release(cria_speculation *s, const cria_cache_sequence *cached);
void cria_speculation_copy_page(cria_speculation *s, uint32_t from, uint32_t to);
void cria_speculation_copy_state(cria_speculation *s, uint32_t from_slot, uint32_t to_slot);
void cria_speculation_catch_up(cria_speculation *s);
