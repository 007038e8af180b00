#include "base/map.h"

#include "base/alloc.h"
#include "base/span.h"

#include <xxhash.h>

typedef struct cria_map_entry {
    cria_str key; /* No data: the entry is free. */
    uint32_t hash, value;
} entry;

void cria_map_deinit(cria_map *map) {
    cria_free(map->entries);
    *map = (cria_map){0};
}

static uint32_t hash_of(cria_str key) {
    return (uint32_t)XXH3_64bits(key.data, key.len);
}

/* The key's entry, or the free one where it belongs. */
static entry *find(const cria_map *map, cria_str key, uint32_t hash) {
    for (size_t i = hash;; i++) {
        entry *candidate = &map->entries[i & (map->capacity - 1)];
        if (!candidate->key.data || (candidate->hash == hash && cria_str_equal(candidate->key, key))) return candidate;
    }
}

static bool grow(cria_map *map) {
    cria_map grown = {.len = map->len, .capacity = cria_max(16, 2 * map->capacity)};
    grown.entries = cria_calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        entry old = map->entries[i];
        if (old.key.data) *find(&grown, old.key, old.hash) = old;
    }
    cria_free(map->entries);
    *map = grown;
    return true;
}

bool cria_map_put(cria_map *map, cria_str key, uint32_t value) {
    if (2 * map->len >= map->capacity && !grow(map)) return false;
    if (!key.data) key.data = "";
    uint32_t hash = hash_of(key);
    entry *slot = find(map, key, hash);
    map->len += !slot->key.data;
    *slot = (entry){key, hash, value};
    return true;
}

uint32_t cria_map_get(const cria_map *map, cria_str key) {
    const entry *slot = map->len ? find(map, key, hash_of(key)) : NULL;
    return slot && slot->key.data ? slot->value : CRIA_MAP_ABSENT;
}
