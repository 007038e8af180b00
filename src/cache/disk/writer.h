/* writer.h: takes files to the disk.
 *
 * A file is first offered, which costs no copy. It then waits where it is, in the cache, until the ring has room for
 * it. If the cache has meanwhile found another use for its items, it is lost. So a slow disk holds nothing up.
 * Threads: the engine's. Only starting allocates. A zeroed writer has not started. */
#pragma once

#include "cache/disk/worker.h"
#include "graph/cache_item.h"

typedef struct {
    cria_disk_file file;
    int64_t used_ns;
    bool is_checkpoint;
    uint32_t n_items;
    cria_cache_item items[CRIA_ITEM_KIND_COUNT];
    uint32_t tenures[CRIA_ITEM_KIND_COUNT]; /* See cria_cache_tenure. */
} cria_disk_offer;

typedef struct {
    cria_disk_offer *data;
    size_t first, len, capacity;
} cria_disk_offers;

typedef struct {
    cria_disk_worker worker;
    cria_disk_offers doubtful, due; /* Guarded, like the next. The first may be on the disk already. */
    cria_disk_offer in_ring[CRIA_RING_LEN];
} cria_disk_writer;

/* Offers past `max_offers` are lost. Stop it after a failure too. */
cria_status cria_disk_writer_start(cria_disk_writer *writer, cria_disk_settings settings, size_t ring_bytes,
                                   size_t max_offers, cria_error *err);
/* Writes what is in the ring first. */
void cria_disk_writer_stop(cria_disk_writer *writer);

/* Unless it is news, a file that is on the disk only has its use noted. News replaces a file, which may be damaged. */
void cria_disk_writer_offer(cria_disk_writer *writer, const cria_disk_offer *offer, bool is_news);
/* The offer that has been due longest. False if there is none. */
bool cria_disk_writer_peek(cria_disk_writer *writer, cria_disk_offer *out);
/* Takes that one off the list. */
void cria_disk_writer_pass(cria_disk_writer *writer);

/* Where to put a file's bytes. NULL while there is no room; the engine is woken when that may have changed. */
uint8_t *cria_disk_writer_reserve(cria_disk_writer *writer, const cria_disk_offer *offer);
/* Sends them off. */
void cria_disk_writer_send(cria_disk_writer *writer);
/* Waits until the thread has nothing to do. True if offers are still due then. */
bool cria_disk_writer_wait(cria_disk_writer *writer);
