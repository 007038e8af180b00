#include "cache/lru.h"

#include "base/alloc.h"

/* Unused items lie on one of two rings, whose heads are two more items past the real ones. */
typedef struct cria_lru_item {
    uint32_t n_users, previous, next, n_takes;
} link;

static uint32_t free_ring(const cria_lru *lru) {
    return lru->n_items;
}

static uint32_t idle_ring(const cria_lru *lru) {
    return lru->n_items + 1;
}

static void insert_after(cria_lru *lru, uint32_t previous, uint32_t item) {
    uint32_t next = lru->items[previous].next;
    lru->items[item] = (link){.previous = previous, .next = next, .n_takes = lru->items[item].n_takes};
    lru->items[previous].next = lru->items[next].previous = item;
    lru->n_unused++;
}

bool cria_lru_init(cria_lru *lru, uint32_t n_items) {
    *lru = (cria_lru){.items = cria_calloc((size_t)n_items + 2, sizeof(link)), .n_items = n_items};
    if (!lru->items) return false;
    for (uint32_t head = free_ring(lru); head <= idle_ring(lru); head++) lru->items[head] = (link){0, head, head, 0};
    for (uint32_t item = n_items; item-- > 0;) insert_after(lru, free_ring(lru), item);
    return true;
}

void cria_lru_deinit(cria_lru *lru) {
    cria_free(lru->items);
    *lru = (cria_lru){0};
}

uint32_t cria_lru_take(cria_lru *lru) {
    uint32_t item = lru->items[free_ring(lru)].next;
    if (item == free_ring(lru)) item = lru->items[idle_ring(lru)].next;
    cria_lru_retain(lru, item);
    lru->items[item].n_takes++;
    return item;
}

void cria_lru_retain(cria_lru *lru, uint32_t item) {
    link *taken = &lru->items[item];
    if (taken->n_users++ > 0) return;
    lru->items[taken->previous].next = taken->next;
    lru->items[taken->next].previous = taken->previous;
    lru->n_unused--;
}

void cria_lru_release(cria_lru *lru, uint32_t item, cria_lru_fate fate) {
    if (--lru->items[item].n_users > 0) return;
    switch (fate) {
    case CRIA_LRU_FREE: insert_after(lru, free_ring(lru), item); break;
    case CRIA_LRU_EVICT_FIRST: insert_after(lru, idle_ring(lru), item); break;
    case CRIA_LRU_KEEP: insert_after(lru, lru->items[idle_ring(lru)].previous, item); break;
    }
}

void cria_lru_requeue(cria_lru *lru, uint32_t item, cria_lru_fate fate) {
    cria_lru_retain(lru, item);
    cria_lru_release(lru, item, fate);
}

bool cria_lru_in_use(const cria_lru *lru, uint32_t item) {
    return lru->items[item].n_users > 0;
}

uint32_t cria_lru_n_takes(const cria_lru *lru, uint32_t item) {
    return lru->items[item].n_takes;
}
