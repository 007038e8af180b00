/* map.h: a hash table from byte strings to numbers. Keys are borrowed and must outlive it. A zeroed map is empty.
 * Threads: any number of readers, or one writer. */
#pragma once

#include "cria.h"

#define CRIA_MAP_ABSENT UINT32_MAX

typedef struct {
    struct cria_map_entry *entries;
    size_t len, capacity;
} cria_map;

void cria_map_deinit(cria_map *map);
/* Adds the key or replaces its value. False when memory runs out, with the map unchanged. */
bool cria_map_put(cria_map *map, cria_str key, uint32_t value);
uint32_t cria_map_get(const cria_map *map, cria_str key);
