/* snapshots.h: the slots of recurrent state. A running sequence uses one; an idle one may hold a snapshot, the state
 * after some prefix. Unlike keys and values, a state serves only the exact position at which it was taken. */
#pragma once

#include "cache/prefix_tree.h"

/* A prefix, as its last full page in the tree and the keys after that. */
typedef struct {
    uint64_t root;
    uint32_t len; /* 0: none. */
    uint32_t last_full_page;
    cria_page_keys tail;
} cria_snapshot;

typedef struct {
    cria_lru slots;
    cria_snapshot *snapshots; /* For each slot. */
    const cria_prefix_tree *tree;
} cria_snapshots;

/* False when memory runs out. */
bool cria_snapshots_init(cria_snapshots *states, const cria_prefix_tree *tree, uint32_t n_slots);
void cria_snapshots_deinit(cria_snapshots *states);

/* Needs an unused slot; the oldest snapshot gives way. */
uint32_t cria_snapshots_take_slot(cria_snapshots *states);
/* Releases a slot that holds the state after `prefix`, whose pages are `path`, and keeps it as a snapshot. */
void cria_snapshots_keep(cria_snapshots *states, uint32_t slot, cria_prefix prefix, const uint32_t *path);
/* The slot of the longest snapshot within `prefix`, or CRIA_NO_ITEM. */
uint32_t cria_snapshots_find(const cria_snapshots *states, cria_prefix prefix, const uint32_t *path);
/* Frees the snapshots that follow a page which is leaving the tree. */
void cria_snapshots_forget(cria_snapshots *states, uint32_t page);
