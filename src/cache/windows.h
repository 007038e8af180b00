/* windows.h: the pages of sliding-window layers. Each accompanies one page of the full pool, its owner, but is let go
 * as soon as the window has passed it. */
#pragma once

#include "cache/lru.h"

typedef struct {
    cria_lru pages;
    uint32_t *owner_of; /* For each window page, or CRIA_NO_ITEM. */
    uint32_t *page_of;  /* For each owner, or CRIA_NO_ITEM. */
} cria_windows;

/* False when memory runs out. */
bool cria_windows_init(cria_windows *windows, uint32_t n_pages, uint32_t n_owners);
void cria_windows_deinit(cria_windows *windows);

/* Gives a page to an owner that has none. Needs an unused page. */
uint32_t cria_windows_take(cria_windows *windows, uint32_t owner);
/* Frees an owner's page, if it has one, which nobody may be using. */
void cria_windows_forget(cria_windows *windows, uint32_t owner);
/* The only user of `from` switches to `to`, which has the same tokens. Returns the page that it uses from now on. */
uint32_t cria_windows_switch(cria_windows *windows, uint32_t from, uint32_t to);
