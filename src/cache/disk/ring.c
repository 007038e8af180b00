#include "cache/disk/ring.h"

#include "base/span.h"

bool cria_ring_init(cria_ring *ring, size_t size_bytes) {
    ring->first = ring->len = 0;
    return cria_region_init(&ring->room, size_bytes, CRIA_SMALL_PAGES);
}

void cria_ring_deinit(cria_ring *ring) {
    cria_region_deinit(&ring->room);
}

/* An empty ring starts over, so that little of its memory is touched while the disk keeps up. */
uint8_t *cria_ring_take(cria_ring *ring, size_t size_bytes, uint32_t *place) {
    size_bytes = cria_max(size_bytes, 1); /* So that no two places begin together. */
    size_t begin = 0, limit = ring->room.size_bytes;
    if (ring->len > 0) {
        size_t first_begin = ring->places[ring->first].begin;
        begin = ring->places[(ring->first + ring->len - 1) % CRIA_RING_LEN].end;
        if (begin > first_begin && begin + size_bytes > limit) begin = 0;
        if (begin <= first_begin) limit = first_begin;
    }
    if (ring->len == CRIA_RING_LEN || begin + size_bytes > limit) return NULL;
    *place = (ring->first + ring->len) % CRIA_RING_LEN;
    ring->places[*place].begin = begin;
    ring->places[*place].end = begin + size_bytes;
    return ring->room.data + begin;
}

void cria_ring_push(cria_ring *ring) {
    ring->len++;
}

const uint8_t *cria_ring_first_bytes(const cria_ring *ring) {
    return ring->room.data + ring->places[ring->first].begin;
}

void cria_ring_pop(cria_ring *ring) {
    ring->first = (ring->first + 1) % CRIA_RING_LEN;
    ring->len--;
}
