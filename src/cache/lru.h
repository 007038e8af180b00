/* lru.h: a pool of numbered items, such as pages. An item is in use, idle with contents worth keeping, or free. */
#pragma once

#include "cria.h"

#define CRIA_NO_ITEM UINT32_MAX

/* What becomes of an item when its last user lets go. */
typedef enum { CRIA_LRU_FREE, CRIA_LRU_EVICT_FIRST, CRIA_LRU_KEEP } cria_lru_fate;

typedef struct {
    struct cria_lru_item *items;
    uint32_t n_items;
    uint32_t n_unused; /* Idle or free. */
} cria_lru;

/* False when memory runs out. */
bool cria_lru_init(cria_lru *lru, uint32_t n_items);
void cria_lru_deinit(cria_lru *lru);

/* Needs an unused item. Gives the one freed last, so that little memory is touched, or else the one idle longest. */
uint32_t cria_lru_take(cria_lru *lru);
void cria_lru_retain(cria_lru *lru, uint32_t item);
void cria_lru_release(cria_lru *lru, uint32_t item, cria_lru_fate fate);
/* Gives an idle item a new fate, as if it had been released just now. */
void cria_lru_requeue(cria_lru *lru, uint32_t item, cria_lru_fate fate);
bool cria_lru_in_use(const cria_lru *lru, uint32_t item);
uint32_t cria_lru_n_takes(const cria_lru *lru, uint32_t item);
