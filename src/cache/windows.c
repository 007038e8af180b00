#include "cache/windows.h"

#include "base/alloc.h"

static uint32_t *allocate_unset(uint32_t len) {
    uint32_t *items = cria_malloc(len, sizeof *items);
    for (uint32_t i = 0; items && i < len; i++) items[i] = CRIA_NO_ITEM;
    return items;
}

bool cria_windows_init(cria_windows *windows, uint32_t n_pages, uint32_t n_owners) {
    *windows = (cria_windows){.owner_of = allocate_unset(n_pages), .page_of = allocate_unset(n_owners)};
    return windows->owner_of && windows->page_of && cria_lru_init(&windows->pages, n_pages);
}

void cria_windows_deinit(cria_windows *windows) {
    cria_lru_deinit(&windows->pages);
    cria_free(windows->owner_of);
    cria_free(windows->page_of);
    *windows = (cria_windows){0};
}

static void set_owner(cria_windows *windows, uint32_t page, uint32_t owner) {
    if (windows->owner_of[page] != CRIA_NO_ITEM) windows->page_of[windows->owner_of[page]] = CRIA_NO_ITEM;
    windows->owner_of[page] = owner;
    if (owner != CRIA_NO_ITEM) windows->page_of[owner] = page;
}

uint32_t cria_windows_take(cria_windows *windows, uint32_t owner) {
    uint32_t page = cria_lru_take(&windows->pages);
    set_owner(windows, page, owner);
    return page;
}

void cria_windows_forget(cria_windows *windows, uint32_t owner) {
    uint32_t page = windows->page_of[owner];
    if (page == CRIA_NO_ITEM) return;
    set_owner(windows, page, CRIA_NO_ITEM);
    cria_lru_requeue(&windows->pages, page, CRIA_LRU_FREE);
}

uint32_t cria_windows_switch(cria_windows *windows, uint32_t from, uint32_t to) {
    uint32_t ours = windows->page_of[from], theirs = windows->page_of[to];
    if (theirs == CRIA_NO_ITEM) {
        set_owner(windows, ours, to);
        return ours;
    }
    set_owner(windows, ours, CRIA_NO_ITEM);
    cria_lru_release(&windows->pages, ours, CRIA_LRU_FREE);
    cria_lru_retain(&windows->pages, theirs);
    return theirs;
}
