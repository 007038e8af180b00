/* cache.h: which pages and state slots each sequence uses, and what is kept for later ones. The bytes themselves
 * belong to the back end. Full, sliding-window and recurrent layers all sit behind this one interface.
 *
 * A step is: reserve, prepare, run, commit.
 * Threads: one at a time. Only create allocates. */
#pragma once

#include "graph/batch.h"

typedef struct cria_cache cria_cache;

typedef struct {
    uint32_t n_pages; /* Of the full pool. */
    uint32_t n_sequences, max_positions;
    uint32_t max_rows;      /* In one step. */
    uint32_t n_checkpoints; /* Windows and recurrent states to keep beyond those in use. */
    uint32_t window;        /* 0: no layer has one. */
    bool recurrent;
    bool tentative;   /* Steps may run rows that are not committed. */
    bool shareable;   /* What a position holds depends only on the tokens up to it. */
    bool looks_ahead; /* And on the one after it, so a history must have a token past those committed. */
} cria_cache_shape;

/* What the back end must provide for that shape. */
uint32_t cria_cache_n_window_pages(cria_cache_shape shape);
uint32_t cria_cache_n_state_slots(cria_cache_shape shape);

typedef struct {
    void (*copy_page)(void *context, cria_page_pool pool, uint32_t from, uint32_t to);
    void (*copy_state)(void *context, uint32_t from_slot, uint32_t to_slot);
    void *context;
} cria_cache_storage;

enum { CRIA_CACHE_MAX_MARKS = 4 };

/* An open sequence. Others read the first group of fields and change none. */
typedef struct {
    uint32_t index; /* Below n_sequences, and no other open sequence's. */
    uint32_t len;   /* Positions committed. */
    uint32_t *pages[CRIA_POOL_COUNT];
    uint32_t state_slot;

    const cria_token *history; /* NULL while closed. */
    uint32_t n_pages;
    uint32_t window_begin, window_end; /* The entries of the window's page table that it holds. */
    uint32_t step_end, backup_slot;
    uint32_t marks[CRIA_CACHE_MAX_MARKS], n_marks;
} cria_cache_sequence;

cria_status cria_cache_create(cria_cache_shape shape, cria_cache_storage storage, cria_cache **out, cria_error *err);
void cria_cache_destroy(cria_cache *cache);
uint32_t cria_cache_n_pages_in_use(const cria_cache *cache);

/* Starts a sequence from as much as is cached of its first max_reused tokens, and reserves the rest of `history`.
 * NULL, with nothing changed, if there is no room or the rest is longer than max_rest. The history is borrowed until
 * close, and may grow in place. */
cria_cache_sequence *cria_cache_open(cria_cache *cache, cria_token_span history, uint32_t max_reused,
                                     uint32_t max_rest);
/* What was committed stays for later sequences, until its room is needed. */
void cria_cache_close(cria_cache *cache, cria_cache_sequence *sequence);

/* Says that a later sequence is likely to branch off after `len` tokens. Full layers can resume anywhere; the others
 * keep a checkpoint there. */
void cria_cache_mark(cria_cache_sequence *sequence, uint32_t len);
/* The position at which the sequence's next step must end, at the latest, for a checkpoint to be taken. */
uint32_t cria_cache_next_stop(const cria_cache *cache, const cria_cache_sequence *sequence);

/* Makes room for `len` positions. False, with nothing changed, if the pool is too full. */
bool cria_cache_reserve(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len);
/* Readies a step over reserved positions up to `end`. It is tentative if some of them may be dropped. */
void cria_cache_prepare(cria_cache *cache, cria_cache_sequence *sequence, uint32_t end, bool tentative);
/* Keeps the step's positions below `len`. Recurrent state cannot be cut short, so it keeps all of a step or none:
 * sequence->len says which, and the next step runs the difference again. */
void cria_cache_commit(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len);
