#include "cache/snapshots.h"

#include "base/alloc.h"

bool cria_snapshots_init(cria_snapshots *states, const cria_prefix_tree *tree, uint32_t n_slots) {
    *states = (cria_snapshots){.snapshots = cria_calloc(n_slots, sizeof *states->snapshots), .tree = tree};
    return states->snapshots && cria_lru_init(&states->slots, n_slots);
}

void cria_snapshots_deinit(cria_snapshots *states) {
    cria_lru_deinit(&states->slots);
    cria_free(states->snapshots);
    *states = (cria_snapshots){0};
}

uint32_t cria_snapshots_take_slot(cria_snapshots *states) {
    uint32_t slot = cria_lru_take(&states->slots);
    states->snapshots[slot].len = 0;
    return slot;
}

static void drop(cria_snapshots *states, uint32_t slot) {
    states->snapshots[slot].len = 0;
    cria_lru_requeue(&states->slots, slot, CRIA_LRU_FREE);
}

void cria_snapshots_keep(cria_snapshots *states, uint32_t slot, cria_prefix prefix, const uint32_t *path) {
    uint32_t earlier = cria_snapshots_find(states, prefix, path), n_tail = prefix.tokens.len % CRIA_PAGE_LEN;
    if (earlier != CRIA_NO_ITEM && states->snapshots[earlier].len == prefix.tokens.len) drop(states, earlier);
    cria_snapshot *snapshot = &states->snapshots[slot];
    snapshot->root = prefix.root;
    snapshot->len = prefix.tokens.len;
    snapshot->last_full_page = cria_prefix_tree_parent(states->tree, path, prefix.tokens.len / CRIA_PAGE_LEN);
    cria_page_keys_fill(&snapshot->tail, 0, prefix, snapshot->len - n_tail);
    cria_lru_release(&states->slots, slot, prefix.tokens.len ? CRIA_LRU_KEEP : CRIA_LRU_FREE);
}

uint32_t cria_snapshots_find(const cria_snapshots *states, cria_prefix prefix, const uint32_t *path) {
    uint32_t best = CRIA_NO_ITEM, best_len = 0;
    for (uint32_t slot = 0; slot < states->slots.n_items; slot++) {
        const cria_snapshot *snapshot = &states->snapshots[slot];
        uint32_t len = snapshot->len, n_tail = len % CRIA_PAGE_LEN;
        if (len <= best_len || len > prefix.tokens.len || snapshot->root != prefix.root ||
            snapshot->last_full_page != cria_prefix_tree_parent(states->tree, path, len / CRIA_PAGE_LEN) ||
            cria_page_keys_match(&snapshot->tail, n_tail, prefix, len - n_tail) < n_tail)
            continue;
        best = slot;
        best_len = len;
    }
    return best;
}

void cria_snapshots_forget(cria_snapshots *states, uint32_t page) {
    for (uint32_t slot = 0; slot < states->slots.n_items; slot++)
        if (states->snapshots[slot].len && states->snapshots[slot].last_full_page == page) drop(states, slot);
}
