/* ring.h: a fixed room for the bytes of files on their way, which leave in the order in which they came.
 * Threads: one at a time, but for the bytes of a place, which are their user's. A zeroed ring is empty. */
#pragma once

#include "base/system.h"

enum { CRIA_RING_LEN = 512 };

/* Its user keeps a table of CRIA_RING_LEN notes on the places. */
typedef struct {
    cria_region room;
    struct {
        size_t begin, end;
    } places[CRIA_RING_LEN];
    uint32_t first, len;
} cria_ring;

/* False when memory runs out. */
bool cria_ring_init(cria_ring *ring, size_t size_bytes);
void cria_ring_deinit(cria_ring *ring);

/* Sets the number of the next place, and returns where its bytes go. NULL while there is no room. The place is its
 * taker's from now on, but counts only when it has been pushed. */
uint8_t *cria_ring_take(cria_ring *ring, size_t size_bytes, uint32_t *place);
void cria_ring_push(cria_ring *ring);
/* Of the first place. */
const uint8_t *cria_ring_first_bytes(const cria_ring *ring);
void cria_ring_pop(cria_ring *ring);
