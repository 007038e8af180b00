#include "cache/cache.h"

#include "base/alloc.h"
#include "base/arena.h"
#include "base/span.h"
#include "cache/snapshots.h"
#include "cache/windows.h"

struct cria_cache {
    cria_cache_shape shape;
    cria_cache_storage storage;
    /* A sequence releases its pages from last to first, so the page that has been idle longest has no children. */
    cria_lru pages;
    cria_prefix_tree tree;
    cria_windows windows;
    cria_snapshots states;
    cria_cache_sequence *sequences;
    uint32_t *spare_path; /* For looking up. */
    cria_arena arena;
};

static uint32_t pages_for(uint32_t len) {
    return cria_ceil_div(len, CRIA_PAGE_LEN);
}

uint32_t cria_cache_first_visible_page(cria_cache_shape shape, uint32_t position) {
    return (position - cria_min(position, shape.window - 1)) / CRIA_PAGE_LEN;
}

static uint32_t first_visible_page(const cria_cache *cache, uint32_t position) {
    return cria_cache_first_visible_page(cache->shape, position);
}

static cria_prefix prefix_of(const cria_cache_sequence *sequence, uint32_t len) {
    return (cria_prefix){sequence->root, {sequence->history, len}, sequence->images};
}

/* ---- The cache as a whole ---- */

uint32_t cria_cache_n_window_pages(cria_cache_shape shape) {
    if (!shape.window) return 0;
    /* A window begins and ends inside pages, and dropped rows can leave one more behind. */
    size_t per_window = pages_for(shape.window) + 3;
    return cria_min(shape.n_pages,
                    ((size_t)shape.n_sequences + shape.n_checkpoints) * per_window + pages_for(shape.max_rows));
}

uint32_t cria_cache_n_state_slots(cria_cache_shape shape) {
    return shape.recurrent ? shape.n_sequences * (shape.tentative ? 2 : 1) + shape.n_checkpoints : 0;
}

static bool allocate_sequences(cria_cache *cache) {
    size_t n_sequences = cache->shape.n_sequences, table_len = pages_for(cache->shape.max_positions);
    cache->sequences = cria_arena_alloc(&cache->arena, n_sequences, sizeof *cache->sequences);
    uint32_t *tables = cria_arena_alloc(&cache->arena, n_sequences * CRIA_POOL_COUNT, table_len * sizeof *tables);
    cache->spare_path = cria_arena_alloc(&cache->arena, table_len, sizeof *tables);
    if (!cache->sequences || !tables || !cache->spare_path) return false;
    for (uint32_t i = 0; i < n_sequences; i++) {
        cache->sequences[i].index = i;
        for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++, tables += table_len)
            cache->sequences[i].pages[pool] = tables;
    }
    return true;
}

cria_status cria_cache_create(cria_cache_shape shape, cria_cache_storage storage, cria_cache **out, cria_error *err) {
    cria_cache *cache = *out = cria_calloc(1, sizeof *cache);
    if (!cache) return cria_no_memory(err);
    cache->shape = shape;
    cache->storage = storage;
    if (cria_lru_init(&cache->pages, shape.n_pages) &&
        cria_prefix_tree_init(&cache->tree, shape.n_pages, shape.looks_ahead) &&
        cria_windows_init(&cache->windows, cria_cache_n_window_pages(shape), shape.n_pages) &&
        cria_snapshots_init(&cache->states, &cache->tree, cria_cache_n_state_slots(shape)) && allocate_sequences(cache))
        return CRIA_OK;
    cria_cache_destroy(cache);
    *out = NULL;
    return cria_no_memory(err);
}

void cria_cache_destroy(cria_cache *cache) {
    if (!cache) return;
    cria_lru_deinit(&cache->pages);
    cria_prefix_tree_deinit(&cache->tree);
    cria_windows_deinit(&cache->windows);
    cria_snapshots_deinit(&cache->states);
    cria_arena_deinit(&cache->arena);
    cria_free(cache);
}

uint32_t cria_cache_n_pages(const cria_cache *cache) {
    return cache->pages.n_items;
}

uint32_t cria_cache_n_pages_in_use(const cria_cache *cache) {
    return cache->pages.n_items - cache->pages.n_unused;
}

/* Forgets what a page held. Its bytes stay as they are until a step writes to it. */
static void forget_page(cria_cache *cache, uint32_t page) {
    cria_prefix_tree_remove(&cache->tree, page);
    cria_windows_forget(&cache->windows, page);
    cria_snapshots_forget(&cache->states, page);
}

/* ---- Steps ---- */

void cria_cache_mark(cria_cache_sequence *sequence, uint32_t len) {
    if (len > 0 && sequence->n_marks < CRIA_CACHE_MAX_MARKS) sequence->marks[sequence->n_marks++] = len;
}

uint32_t cria_cache_next_mark(const cria_cache_sequence *sequence, uint32_t len) {
    uint32_t next = UINT32_MAX;
    for (uint32_t i = 0; i < sequence->n_marks; i++)
        if (sequence->marks[i] > len) next = cria_min(next, sequence->marks[i]);
    return next;
}

static bool takes_snapshots(const cria_cache *cache) {
    return cache->shape.recurrent && cache->shape.n_checkpoints > 0;
}

uint32_t cria_cache_next_stop(const cria_cache *cache, const cria_cache_sequence *sequence) {
    return takes_snapshots(cache) ? cria_cache_next_mark(sequence, sequence->len) : UINT32_MAX;
}

bool cria_cache_reserve(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    if (pages_for(len) > sequence->n_pages + cache->pages.n_unused) return false;
    while (sequence->n_pages < pages_for(len)) {
        uint32_t page = cria_lru_take(&cache->pages);
        forget_page(cache, page);
        sequence->pages[CRIA_POOL_FULL][sequence->n_pages++] = page;
    }
    return true;
}

static void extend_window(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    for (; cache->shape.window && sequence->window_end < pages_for(len); sequence->window_end++)
        sequence->pages[CRIA_POOL_WINDOW][sequence->window_end] =
            cria_windows_take(&cache->windows, sequence->pages[CRIA_POOL_FULL][sequence->window_end]);
}

static uint32_t copy_of_state(cria_cache *cache, uint32_t slot) {
    uint32_t copy = cria_snapshots_take_slot(&cache->states);
    if (copy != slot) cache->storage.copy_state(cache->storage.context, slot, copy);
    return copy;
}

void cria_cache_prepare(cria_cache *cache, cria_cache_sequence *sequence, uint32_t end, bool tentative) {
    extend_window(cache, sequence, end);
    sequence->step_end = end;
    if (tentative && cache->shape.recurrent) sequence->backup_slot = copy_of_state(cache, sequence->state_slot);
}

/* Two sequences with the same keys have computed the same bits, so the later one can switch to the earlier's page.
 * That frees memory, and leaves one path through the tree for each prefix. */
static void switch_to_twin(cria_cache *cache, cria_cache_sequence *sequence, uint32_t index, uint32_t twin) {
    uint32_t page = sequence->pages[CRIA_POOL_FULL][index];
    if (cache->shape.window && index >= sequence->window_begin)
        sequence->pages[CRIA_POOL_WINDOW][index] = cria_windows_switch(&cache->windows, page, twin);
    forget_page(cache, page);
    cria_lru_release(&cache->pages, page, CRIA_LRU_FREE);
    cria_lru_retain(&cache->pages, twin);
    sequence->pages[CRIA_POOL_FULL][index] = twin;
}

/* Enters the positions from the sequence's end up to `len` in the tree. */
static void advance(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    const uint32_t *path = sequence->pages[CRIA_POOL_FULL];
    for (uint32_t index = sequence->len / CRIA_PAGE_LEN; index < pages_for(len); index++) {
        uint32_t first = index * CRIA_PAGE_LEN, parent = cria_prefix_tree_parent(&cache->tree, path, index), n_common;
        cria_prefix prefix = prefix_of(sequence, cria_min(len, first + CRIA_PAGE_LEN) + cache->tree.n_ahead);
        uint32_t twin = cria_prefix_tree_best_child(&cache->tree, parent, prefix, first, &n_common);
        if (n_common == CRIA_PAGE_LEN)
            switch_to_twin(cache, sequence, index, twin);
        else
            cria_prefix_tree_extend(&cache->tree, parent, path[index], prefix, first);
    }
    sequence->len = len;
}

static bool is_visible_from_a_mark(const cria_cache *cache, const cria_cache_sequence *sequence, uint32_t index) {
    for (uint32_t i = 0; i < sequence->n_marks; i++)
        if (index >= first_visible_page(cache, sequence->marks[i]) && index < pages_for(sequence->marks[i]))
            return true;
    return false;
}

static void slide_window(cria_cache *cache, cria_cache_sequence *sequence) {
    while (cache->shape.window && sequence->window_begin < first_visible_page(cache, sequence->len)) {
        uint32_t index = sequence->window_begin++;
        cria_lru_fate fate = is_visible_from_a_mark(cache, sequence, index) ? CRIA_LRU_KEEP : CRIA_LRU_EVICT_FIRST;
        cria_lru_release(&cache->windows.pages, sequence->pages[CRIA_POOL_WINDOW][index], fate);
    }
}

/* Settles which of the state and its backup lives on. Returns the length that it stands for. */
static uint32_t settle_state(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    uint32_t backup = sequence->backup_slot;
    if (backup == CRIA_NO_ITEM) return len;
    bool keeps_step = len == sequence->step_end;
    cria_lru_release(&cache->states.slots, keeps_step ? backup : sequence->state_slot, CRIA_LRU_FREE);
    sequence->backup_slot = CRIA_NO_ITEM;
    if (keeps_step) return len;
    sequence->state_slot = backup;
    return sequence->step_end = sequence->len;
}

static void take_snapshot(cria_cache *cache, const cria_cache_sequence *sequence) {
    cria_snapshots_keep(&cache->states, copy_of_state(cache, sequence->state_slot), prefix_of(sequence, sequence->len),
                        sequence->pages[CRIA_POOL_FULL]);
}

void cria_cache_commit(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    len = settle_state(cache, sequence, len);
    bool reaches_mark = len == cria_cache_next_stop(cache, sequence);
    advance(cache, sequence, len);
    slide_window(cache, sequence);
    if (reaches_mark) take_snapshot(cache, sequence);
}

/* ---- Opening and closing ---- */

static bool has_window_at(const cria_cache *cache, const uint32_t *path, uint32_t len) {
    for (uint32_t index = pages_for(len); cache->shape.window && index-- > first_visible_page(cache, len);)
        if (cache->windows.page_of[path[index]] == CRIA_NO_ITEM) return false;
    return true;
}

/* What the cache has of a text. */
typedef struct {
    uint32_t n_matched;
    uint32_t n_reused; /* The longest part of those for which every kind of layer has what it needs. */
    uint32_t snapshot_slot;
} finding;

static finding find(const cria_cache *cache, cria_cache_text text, uint32_t *path) {
    cria_prefix prefix = {text.root, {text.history.data, text.max_reused + cache->tree.n_ahead}, text.images};
    finding found = {.n_matched = cria_prefix_tree_match(&cache->tree, prefix, path)};
    for (uint32_t len = found.n_matched; len > 0; len = (len - 1) / CRIA_PAGE_LEN * CRIA_PAGE_LEN) {
        if (cache->shape.recurrent) {
            prefix.tokens.len = len;
            found.snapshot_slot = cria_snapshots_find(&cache->states, prefix, path);
            if (found.snapshot_slot == CRIA_NO_ITEM) break;
            len = cache->states.snapshots[found.snapshot_slot].len;
        }
        if (!has_window_at(cache, path, len)) continue;
        found.n_reused = len;
        break;
    }
    return found;
}

/* A page that nobody uses, and whose positions are all reused, can simply be filled further. */
static bool can_fill_last_page(const cria_cache *cache, const uint32_t *path, uint32_t len) {
    if (len % CRIA_PAGE_LEN == 0) return false;
    uint32_t page = path[len / CRIA_PAGE_LEN];
    return !cria_lru_in_use(&cache->pages, page) &&
           cache->tree.nodes[page].len == len % CRIA_PAGE_LEN + cache->tree.n_ahead;
}

/* Takes up those pages of the first `len` positions that need no copy. */
static void retain_pages(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    const uint32_t *path = sequence->pages[CRIA_POOL_FULL];
    sequence->len = can_fill_last_page(cache, path, len) ? len : len / CRIA_PAGE_LEN * CRIA_PAGE_LEN;
    sequence->n_pages = pages_for(sequence->len);
    for (uint32_t index = 0; index < sequence->n_pages; index++) cria_lru_retain(&cache->pages, path[index]);
    if (!cache->shape.window) return;
    sequence->window_begin = first_visible_page(cache, len);
    sequence->window_end = sequence->n_pages;
    for (uint32_t index = sequence->window_begin; index < sequence->window_end; index++) {
        sequence->pages[CRIA_POOL_WINDOW][index] = cache->windows.page_of[path[index]];
        cria_lru_retain(&cache->windows.pages, sequence->pages[CRIA_POOL_WINDOW][index]);
    }
}

/* In a full pool the source itself may be evicted to make the copy, which then has nothing to do. */
static void copy_partial_page(cria_cache *cache, cria_cache_sequence *sequence, uint32_t len) {
    uint32_t index = len / CRIA_PAGE_LEN, source = sequence->pages[CRIA_POOL_FULL][index];
    const uint32_t sources[CRIA_POOL_COUNT] = {source, cache->windows.page_of[source]};
    cria_cache_reserve(cache, sequence, len);
    extend_window(cache, sequence, len);
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++)
        if (sources[pool] != CRIA_NO_ITEM && sources[pool] != sequence->pages[pool][index])
            cache->storage.copy_page(cache->storage.context, pool, sources[pool], sequence->pages[pool][index]);
    advance(cache, sequence, len);
}

static bool has_room(const cria_cache *cache, const uint32_t *path, uint32_t n_reused, uint32_t len) {
    uint32_t n_needed = pages_for(len);
    for (uint32_t index = 0; index < n_reused / CRIA_PAGE_LEN; index++)
        n_needed -= cria_lru_in_use(&cache->pages, path[index]);
    return n_needed <= cache->pages.n_unused;
}

cria_cache_offer cria_cache_look_up(cria_cache *cache, cria_cache_text text) {
    uint32_t n_reused = find(cache, text, cache->spare_path).n_reused;
    return (cria_cache_offer){n_reused, has_room(cache, cache->spare_path, n_reused, text.history.len)};
}

/* A slot that has just been freed is the next to be taken, so a sequence's own snapshot is not copied. */
static uint32_t resume_state(cria_cache *cache, finding found, uint32_t n_prompt) {
    if (found.n_reused == 0) return cria_snapshots_take_slot(&cache->states);
    cria_lru_requeue(&cache->states.slots, found.snapshot_slot,
                     found.n_reused >= n_prompt ? CRIA_LRU_FREE : CRIA_LRU_KEEP);
    return copy_of_state(cache, found.snapshot_slot);
}

cria_cache_sequence *cria_cache_open(cria_cache *cache, cria_cache_text text) {
    cria_cache_sequence *place = cache->sequences;
    while (place->history)
        if (++place == cache->sequences + cache->shape.n_sequences) return NULL;
    cria_cache_sequence opened = {.index = place->index,
                                  .root = text.root,
                                  .history = text.history.data,
                                  .images = text.images,
                                  .backup_slot = CRIA_NO_ITEM};
    memcpy(opened.pages, place->pages, sizeof opened.pages);

    finding found = find(cache, text, opened.pages[CRIA_POOL_FULL]);
    if (!has_room(cache, opened.pages[CRIA_POOL_FULL], found.n_reused, text.history.len)) return NULL;
    if (cache->shape.recurrent) opened.state_slot = resume_state(cache, found, text.n_prompt);
    retain_pages(cache, &opened, found.n_reused);
    if (opened.len < found.n_reused) copy_partial_page(cache, &opened, found.n_reused);
    cria_cache_reserve(cache, &opened, text.history.len);
    /* Where two sequences have parted, a third is likely to. */
    if (found.n_matched > found.n_reused && found.n_matched < text.n_prompt) cria_cache_mark(&opened, found.n_matched);
    opened.step_end = found.n_reused;
    *place = opened;
    return place;
}

static void release_page(cria_cache *cache, uint32_t page, bool is_wanted) {
    const cria_prefix_node *node = &cache->tree.nodes[page];
    cria_lru_release(&cache->pages, page, CRIA_LRU_KEEP);
    if (cria_lru_in_use(&cache->pages, page) || (node->len > 0 && (is_wanted || node->first_child != CRIA_NO_ITEM)))
        return;
    forget_page(cache, page);
    cria_lru_requeue(&cache->pages, page, CRIA_LRU_FREE);
}

void cria_cache_close(cria_cache *cache, cria_cache_sequence *sequence, bool is_wanted) {
    const uint32_t *path = sequence->pages[CRIA_POOL_FULL];
    if (cache->shape.recurrent) {
        bool keeps_state = is_wanted && sequence->step_end == sequence->len; /* A failed step spoils it. */
        cria_snapshots_keep(&cache->states, sequence->state_slot, prefix_of(sequence, keeps_state ? sequence->len : 0),
                            path);
    }
    for (uint32_t index = sequence->window_begin; index < sequence->window_end; index++)
        cria_lru_release(&cache->windows.pages, sequence->pages[CRIA_POOL_WINDOW][index], CRIA_LRU_KEEP);
    for (uint32_t index = sequence->n_pages; index-- > 0;) release_page(cache, path[index], is_wanted);
    sequence->history = NULL;
}

/* ---- For a copy of the cache elsewhere ---- */

cria_cache_item cria_cache_find_item(const cria_cache *cache, const cria_cache_sequence *sequence, cria_item_kind kind,
                                     uint32_t len) {
    const uint32_t *path = sequence->pages[CRIA_POOL_FULL];
    uint32_t page = path[pages_for(len) - 1];
    if (kind == CRIA_ITEM_PAGE) return (cria_cache_item){kind, page};
    if (kind == CRIA_ITEM_WINDOW) return (cria_cache_item){kind, cache->windows.page_of[page]};
    uint32_t slot = cria_snapshots_find(&cache->states, prefix_of(sequence, len), path);
    return (cria_cache_item){kind,
                             slot != CRIA_NO_ITEM && cache->states.snapshots[slot].len == len ? slot : CRIA_NO_ITEM};
}

uint32_t cria_cache_tenure(const cria_cache *cache, cria_cache_item item) {
    const cria_lru *pools[CRIA_ITEM_KIND_COUNT] = {&cache->pages, &cache->windows.pages, &cache->states.slots};
    return cria_lru_n_takes(pools[item.kind], item.number);
}

/* Lets go of the window's pages before page `index`. One that is not full never will be, though its owner will. */
static void leap_window(cria_cache *cache, cria_cache_sequence *sequence, uint32_t index) {
    for (uint32_t left = sequence->window_begin; left < cria_min(index, sequence->window_end); left++) {
        cria_lru_release(&cache->windows.pages, sequence->pages[CRIA_POOL_WINDOW][left], CRIA_LRU_KEEP);
        if (left == sequence->len / CRIA_PAGE_LEN)
            cria_windows_forget(&cache->windows, sequence->pages[CRIA_POOL_FULL][left]);
    }
    sequence->window_begin = index;
    sequence->window_end = cria_max(sequence->window_end, index);
}

void cria_cache_prepare_to_restore(cria_cache *cache, cria_cache_sequence *sequence, uint32_t index, uint32_t end) {
    sequence->step_end = UINT32_MAX; /* As after a failed step: the state is not that of its length. */
    if (cache->shape.window) leap_window(cache, sequence, first_visible_page(cache, end));
    if (index * CRIA_PAGE_LEN > sequence->len) advance(cache, sequence, index * CRIA_PAGE_LEN);
    extend_window(cache, sequence, (index + 1) * CRIA_PAGE_LEN);
}

void cria_cache_commit_restored(cria_cache *cache, cria_cache_sequence *sequence, uint32_t end) {
    advance(cache, sequence, end);
    sequence->step_end = end;
    if (takes_snapshots(cache)) take_snapshot(cache, sequence);
}
