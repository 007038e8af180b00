/* stop.h: finds stop strings in text that arrives in pieces, in time linear in the text (Knuth, Morris and Pratt). */
#pragma once

#include "base/arena.h"

enum { CRIA_MAX_STOPS = 256, CRIA_MAX_STOP_BYTES = 4096, CRIA_MAX_STOPS_BYTES = 1 << 16 };

typedef struct {
    cria_str text;
    uint16_t *fallback; /* For a match of i + 1 bytes: the longest shorter match that it ends with. */
} cria_stop;

typedef struct {
    cria_stop *data;
    size_t len;
} cria_stops;

/* One text's progress. */
typedef struct {
    uint16_t *n_matched; /* For each stop string. */
    size_t n_bytes;      /* Read so far. */
    size_t n_safe_bytes; /* Those that are part of no stop string, whatever follows. */
    cria_str found;      /* Empty until one is. */
} cria_stop_search;

/* Empty strings are left out. */
cria_status cria_stops_init(cria_stops *stops, cria_str_span strings, cria_arena *arena, cria_error *err);
/* False when memory runs out. */
bool cria_stop_search_init(cria_stop_search *search, cria_stops stops, cria_arena *arena);
/* True once a stop string is complete. Of several that end at one byte, the longest counts. */
bool cria_stop_search_feed(cria_stop_search *search, cria_stops stops, cria_str piece);
