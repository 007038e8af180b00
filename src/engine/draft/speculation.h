/* speculation.h: an engine's drafters, as one. A sequence gets the draft that promises most.
 * Setting up takes three calls, as a drafter depends on the target's graph and the target's executor on the drafter.
 * Ownership: zeroed means none; deinit releases everything, also after a failure. */
#pragma once

#include "engine/draft/neural.h"
#include "engine/draft/pacer.h"
#include "engine/sizes.h"

typedef struct {
    uint32_t max_len; /* 0 if nothing drafts. */
    uint32_t reach;   /* Positions to reserve past a sequence's end, however short its draft. */
    char types[48];   /* For people. */
    bool wants_ngrams, wants_model;
    const char *model_type;

    cria_draft_model model;
    cria_drafter *drafters[2];
    size_t n_drafters;
    cria_pacer pacer;
} cria_speculation;

cria_status cria_speculation_read_options(cria_speculation *s, const cria_model *target,
                                          const cria_engine_options *options, cria_error *err);
/* Loads a neural drafter, and adds what it needs to the target's graph and sizes. */
cria_status cria_speculation_load(cria_speculation *s, const cria_model *target, const cria_engine_options *options,
                                  cria_graph *graph, cria_engine_sizes *sizes, cria_error *err);
cria_status cria_speculation_start(cria_speculation *s, cria_draft_target target, cria_error *err);
void cria_speculation_deinit(cria_speculation *s);

/* Moves the drafts that were made to the front, and returns how many they are. */
size_t cria_speculation_propose(cria_speculation *s, cria_draft *drafts, size_t n_drafts, uint32_t n_sequences);
void cria_speculation_observe(cria_speculation *s, const cria_cache_sequence *cached, const cria_part_rows *rows);
void cria_speculation_release(cria_speculation *s, const cria_cache_sequence *cached);
void cria_speculation_copy_page(cria_speculation *s, uint32_t from, uint32_t to);
void cria_speculation_copy_state(cria_speculation *s, uint32_t from_slot, uint32_t to_slot);
