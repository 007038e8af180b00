/* cache.h: which pages and state slots each sequence uses, and what is kept for later ones. The bytes themselves
 * belong to the back end. Full, sliding-window and recurrent layers all sit behind this one interface.
 *
 * A step is: reserve, prepare, run, commit.
 * Threads: one at a time. Only create allocates. */
#pragma once

#include "cache/prefix.h"
#include "graph/cache_item.h"

typedef struct cria_cache cria_cache;

typedef struct {
    uint32_t n_pages; /* Of the full pool. */
    uint32_t n_sequences, max_positions;
    uint32_t max_rows;      /* In one step. */
    uint32_t n_checkpoints; /* Windows and recurrent states to keep beyond those in use. */
    uint32_t window;        /* 0: no layer has one. */
    bool recurrent;
    bool tentative;   /* Steps may run rows that are not committed. */
    bool looks_ahead; /* A position depends on the next token too, so a history must have one past those committed. */
} cria_cache_shape;

/* What the back end must provide for that shape. */
uint32_t cria_cache_n_window_pages(cria_cache_shape shape);
uint32_t cria_cache_n_state_slots(cria_cache_shape shape);
/* The first page that the window shows to the row at `position`. */
uint32_t cria_cache_first_visible_page(cria_cache_shape shape, uint32_t position);

typedef struct {
    void (*copy_page)(void *context, cria_page_pool pool, uint32_t from, uint32_t to);
    void (*copy_state)(void *context, uint32_t from_slot, uint32_t to_slot);
    void *context;
} cria_cache_storage;

enum { CRIA_CACHE_MAX_MARKS = 5 };

/* An open sequence. Others read the first group of fields and change none. */
typedef struct {
    uint32_t index; /* Below n_sequences, and no other open sequence's. */
    uint32_t len;   /* Positions committed. */
    uint64_t root;
    uint32_t *pages[CRIA_POOL_COUNT];
    uint32_t state_slot;

    const cria_token *history; /* NULL while closed. */
    cria_image_runs images;
    uint32_t n_pages;
    uint32_t window_begin, window_end; /* The entries of the window's page table that it holds. */
    uint32_t step_end, backup_slot;
    uint32_t marks[CRIA_CACHE_MAX_MARKS], n_marks;
} cria_cache_sequence;

cria_status cria_cache_create(cria_cache_shape shape, cria_cache_storage storage, cria_cache **out, cria_error *err);
void cria_cache_destroy(cria_cache *cache);
uint32_t cria_cache_n_pages(const cria_cache *cache);
uint32_t cria_cache_n_pages_in_use(const cria_cache *cache);

/* A sequence that is to be opened. */
typedef struct {
    uint64_t root;           /* See roots.h. */
    cria_token_span history; /* Borrowed from open until close. It may grow in place. */
    uint32_t max_reused;
    uint32_t n_prompt; /* A state saved past this many tokens is its own, from a pause, and need not be kept again. */
    cria_image_runs images; /* Borrowed likewise. */
} cria_cache_text;

typedef struct {
    uint32_t n_reused;
    bool has_room; /* For the pages of its whole history. */
} cria_cache_offer;

/* What opening would give. Nothing changes. */
cria_cache_offer cria_cache_look_up(cria_cache *cache, cria_cache_text text);
/* Starts a sequence from as much of it as is cached, and reserves the rest of its history. NULL, with nothing changed,
 * if there is no room. */
cria_cache_sequence *cria_cache_open(cria_cache *cache, cria_cache_text text);
/* What was committed stays until its room is needed, if a later sequence may want it. */
void cria_cache_close(cria_cache *cache, cria_cache_sequence *sequence, bool is_wanted);

/* Says that a later sequence is likely to branch off after `len` tokens. Full layers can resume anywhere; the others
 * keep a checkpoint there. */
void cria_cache_mark(cria_cache_sequence *sequence, uint32_t len);
/* The first mark after `len`, or UINT32_MAX. */
uint32_t cria_cache_next_mark(const cria_cache_sequence *sequence, uint32_t len);
/* The position at which the sequence's next step must end, at the latest, for a checkpoint to be taken. */
uint32_t cria_cache_next_stop(const cria_cache *cache, const cria_cache_sequence *sequence);

/* Makes room for `len` positions. False, with nothing changed, if the pool is too full. */
bool cria_cache_reserve(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len);
/* Readies a step over reserved positions up to `end`. It is tentative if some of them may be dropped. */
void cria_cache_prepare(cria_cache *cache, cria_cache_sequence *sequence, uint32_t end, bool tentative);
/* Keeps the step's positions below `len`. Recurrent state cannot be cut short, so it keeps all of a step or none:
 * sequence->len says which, and the next step runs the difference again. */
void cria_cache_commit(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len);

/* ---- For a copy of the cache elsewhere ---- */

/* The page that holds the last of a sequence's first `len` positions, or the snapshot after them. Its number is
 * CRIA_NO_ITEM if it is gone. */
cria_cache_item cria_cache_find_item(const cria_cache *cache, const cria_cache_sequence *sequence, cria_item_kind kind,
                                     uint32_t len);
/* Changes when an item is given another use. Until then it keeps what has been committed, even if it is forgotten. */
uint32_t cria_cache_tenure(const cria_cache *cache, cria_cache_item item);

/* In place of steps, a sequence that has just been opened can be filled up to `end`, page after page. This readies page
 * `index`, and its window if that is visible from `end`, and keeps the pages before it. */
void cria_cache_prepare_to_restore(cria_cache *cache, cria_cache_sequence *sequence, uint32_t index, uint32_t end);
/* The last page and the state have been filled too. Until then the sequence can be closed, but not run. */
void cria_cache_commit_restored(cria_cache *cache, cria_cache_sequence *sequence, uint32_t end);
