/* disk.h: a copy of the cache on disk, which outlives eviction and the process.
 *
 * Pages go out as they are filled, and checkpoints at a sequence's marks and at its end. A sequence that is opened
 * with much to evaluate first waits, without rows, while the disk's part of that is read into its own pages.
 * Threads: the engine's. Only creating and cria_disk_trail_init allocate. */
#pragma once

#include "base/arena.h"
#include "cache/disk/names.h"
#include "cache/disk/worker.h"

typedef struct cria_disk cria_disk;

/* The bytes of the cache's items. See cria_backend for the first two. */
typedef struct {
    bool (*read)(void *context, cria_cache_item item, uint8_t *out);
    void (*write)(void *context, cria_cache_item item, const uint8_t *bytes);
    void (*catch_up)(void *context); /* Makes unfilled pages hold all that has been committed. */
    void *context;
} cria_disk_storage;

/* The memory for files on their way. */
uint64_t cria_disk_buffer_bytes(const cria_disk_layout *layout);

cria_status cria_disk_create(cria_disk_settings settings, const cria_disk_layout *layout, cria_cache *cache,
                             cria_disk_storage storage, cria_disk **out, cria_error *err);
/* Writes all that is still to be written. */
void cria_disk_finish(cria_disk *disk);
void cria_disk_destroy(cria_disk *disk); /* Accepts NULL. */

/* Small files that are no part of a text. Only before the first step. */
bool cria_disk_recall(cria_disk *disk, cria_disk_file file, uint8_t *out);
void cria_disk_remember(cria_disk *disk, cria_disk_file file, const uint8_t *bytes);

typedef enum {
    CRIA_DISK_IDLE,
    CRIA_DISK_READING, /* The sequence may have no rows. */
    CRIA_DISK_SPOILT,  /* Reading failed half way. The sequence must be closed, and may be opened again. */
} cria_disk_state;

/* What is known of one text, across its pauses. Others read `state`. With a zeroed trail a sequence stays off the disk,
 * and the functions that take one do nothing. */
typedef struct {
    cria_disk_state state;

    cria_disk *disk;
    cria_digest root_name;
    cria_disk_names names;
    int64_t used_ns;
    uint32_t n_offered;         /* Positions. */
    uint32_t n_windows_offered; /* Pages, the needless ones included. */
    uint32_t last_checkpoint;
    uint32_t n_failures;
} cria_disk_trail;

/* `root_name` covers all that decides the bits but the keys and LongRoPE's factors. False when memory runs out. */
bool cria_disk_trail_init(cria_disk_trail *trail, cria_disk *disk, cria_digest root_name, uint32_t max_len,
                          cria_arena *arena);

/* After the sequence has been opened and marked. It may begin to read. */
void cria_disk_open(cria_disk_trail *trail, cria_cache_sequence *sequence, uint32_t max_reused);
/* After each of its commits. */
void cria_disk_commit(cria_disk_trail *trail, const cria_cache_sequence *sequence);
/* Before it is closed. A pause is not worth a checkpoint, and its end is. */
void cria_disk_close(cria_disk_trail *trail, const cria_cache_sequence *sequence, bool is_at_its_end);

/* After the cache has prepared a step of any sequence whose work is shared. Its last n_drafted rows may be dropped. */
void cria_disk_prepare(cria_disk *disk, const cria_cache_sequence *sequence, uint32_t n_drafted);

/* Between steps. Puts what has been read into the cache. */
void cria_disk_take_in(cria_disk *disk);
/* After a step of so many rows. Copies a few files out of the cache, and wakes the engine if more could go at once. */
void cria_disk_hand_out(cria_disk *disk, uint32_t n_rows);
