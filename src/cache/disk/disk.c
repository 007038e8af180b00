#include "cache/disk/disk.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/span.h"
#include "cache/disk/reader.h"
#include "cache/disk/writer.h"
#include "cache/lru.h"
#include "cache/roots.h"

#include <inttypes.h>

enum {
    WRITING_BYTES = 128 << 20,
    READING_BYTES = 32 << 20, /* All of it may be copied between two steps. */
    USUAL_HANDOUT_BYTES = 8 << 20,
    MOST_FAILURES = 3, /* After so many, a text is evaluated and no longer read. */
    NS_PER_PAGE = 1000,
};

typedef struct {
    cria_disk_trail *trail;
    cria_cache_sequence *sequence;
} recipient;

struct cria_disk {
    cria_disk_layout layout;
    cria_cache *cache;
    cria_disk_storage storage;
    cria_disk_folder folder;
    cria_disk_reader reader;
    cria_disk_writer writer;
    recipient recipients[]; /* By a sequence's index, while it reads. */
};

/* ---- The whole ---- */

/* A checkpoint within a page is the largest file. */
static size_t ring_bytes(const cria_disk_layout *layout, size_t usual_bytes) {
    size_t largest_bytes = cria_checkpoint_bytes(layout, 1);
    return cria_min(usual_bytes, CRIA_RING_LEN * largest_bytes) + largest_bytes;
}

uint64_t cria_disk_buffer_bytes(const cria_disk_layout *layout) {
    return ring_bytes(layout, WRITING_BYTES) + ring_bytes(layout, READING_BYTES);
}

static cria_status start(cria_disk *disk, cria_disk_settings settings, cria_error *err) {
    cria_cache_shape shape = disk->layout.shape;
    size_t max_offers = 2 * ((size_t)shape.n_pages + cria_cache_n_window_pages(shape)) +
                        (size_t)shape.n_sequences * (CRIA_CACHE_MAX_MARKS + 2);
    CRIA_TRY(cria_disk_folder_open(&disk->folder, settings.path, settings.max_bytes, err));
    CRIA_TRY(
        cria_disk_writer_start(&disk->writer, settings, ring_bytes(&disk->layout, WRITING_BYTES), max_offers, err));
    return cria_disk_reader_start(&disk->reader, settings, ring_bytes(&disk->layout, READING_BYTES), shape.n_sequences,
                                  err);
}

cria_status cria_disk_create(cria_disk_settings settings, const cria_disk_layout *layout, cria_cache *cache,
                             cria_disk_storage storage, cria_disk **out, cria_error *err) {
    *out = NULL;
    cria_disk *disk = cria_calloc(1, sizeof *disk + layout->shape.n_sequences * sizeof *disk->recipients);
    if (!disk) return cria_no_memory(err);
    disk->layout = *layout;
    disk->cache = cache;
    disk->storage = storage;
    cria_status status = start(disk, settings, err);
    if (status == CRIA_OK)
        *out = disk;
    else
        cria_disk_destroy(disk);
    return status;
}

void cria_disk_destroy(cria_disk *disk) {
    if (!disk) return;
    cria_disk_reader_stop(&disk->reader);
    cria_disk_writer_stop(&disk->writer);
    cria_disk_folder_close(&disk->folder);
    cria_free(disk);
}

bool cria_disk_recall(cria_disk *disk, cria_disk_file file, uint8_t *out) {
    return cria_disk_folder_touch(&disk->folder, file, cria_disk_now_ns()) &&
           cria_disk_folder_read(&disk->folder, file, out);
}

void cria_disk_remember(cria_disk *disk, cria_disk_file file, const uint8_t *bytes) {
    uint8_t *copy = cria_disk_writer_reserve(&disk->writer, &(cria_disk_offer){file, .used_ns = cria_disk_now_ns()});
    if (!copy) return;
    memcpy(copy, bytes, file.size_bytes);
    cria_disk_writer_send(&disk->writer);
}

/* ---- Offering ---- */

/* The later in a text, the older a file is made to look. So one is never removed before those that need it. */
static cria_disk_offer offer_of(const cria_disk_trail *trail, cria_disk_file file, uint32_t index) {
    return (cria_disk_offer){file, .used_ns = trail->used_ns - (int64_t)index * NS_PER_PAGE};
}

/* False if the cache no longer has it. */
static bool add_item(const cria_disk *disk, cria_disk_offer *offer, cria_cache_item item) {
    if (item.number == CRIA_NO_ITEM) return false;
    offer->items[offer->n_items] = item;
    offer->tenures[offer->n_items++] = cria_cache_tenure(disk->cache, item);
    return true;
}

static void offer_page(cria_disk_trail *trail, const cria_cache_sequence *sequence, cria_item_kind kind, uint32_t index,
                       bool is_news) {
    cria_disk *disk = trail->disk;
    cria_disk_offer offer = offer_of(trail, cria_disk_page_file(&trail->names, kind, index), index);
    if (add_item(disk, &offer, cria_cache_find_item(disk->cache, sequence, kind, (index + 1) * CRIA_PAGE_LEN)))
        cria_disk_writer_offer(&disk->writer, &offer, is_news);
}

typedef enum { REUSED, REACHED, ENDED } occasion;

/* Less than a page is evaluated as soon as it is looked for. */
static void offer_checkpoint(cria_disk_trail *trail, const cria_cache_sequence *sequence, uint32_t len, occasion why) {
    cria_disk *disk = trail->disk;
    if (len < CRIA_PAGE_LEN || len <= trail->last_checkpoint) return;
    if (disk->layout.shape.window) {
        uint32_t index = cria_max(trail->n_windows_offered, cria_cache_first_visible_page(disk->layout.shape, len));
        for (; index < len / CRIA_PAGE_LEN; trail->n_windows_offered = ++index)
            offer_page(trail, sequence, CRIA_ITEM_WINDOW, index, why != REUSED);
    }
    cria_disk_offer offer = offer_of(trail, cria_disk_checkpoint_file(&trail->names, len), len / CRIA_PAGE_LEN);
    offer.is_checkpoint = true;
    for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++) {
        if (!cria_checkpoint_has(&disk->layout, len, kind)) continue;
        /* Closing makes a snapshot of the sequence's own slot. */
        cria_cache_item item = kind == CRIA_ITEM_STATE && why == ENDED
                                   ? (cria_cache_item){kind, sequence->state_slot}
                                   : cria_cache_find_item(disk->cache, sequence, kind, len);
        if (!add_item(disk, &offer, item)) return;
    }
    if (offer.file.size_bytes > 0) cria_disk_writer_offer(&disk->writer, &offer, why != REUSED);
    trail->last_checkpoint = len;
}

static void offer_progress(cria_disk_trail *trail, const cria_cache_sequence *sequence, occasion why) {
    cria_disk_names_extend(&trail->names, sequence->len);
    for (uint32_t index = trail->n_offered / CRIA_PAGE_LEN; index < sequence->len / CRIA_PAGE_LEN; index++)
        offer_page(trail, sequence, CRIA_ITEM_PAGE, index, why != REUSED);
    for (uint32_t len = trail->n_offered; (len = cria_cache_next_mark(sequence, len)) <= sequence->len;)
        offer_checkpoint(trail, sequence, len, why);
    trail->n_offered = cria_max(trail->n_offered, sequence->len);
}

/* What a sequence starts from has been used once more, and may have left the disk since it was written. */
static void offer_reused(cria_disk_trail *trail, const cria_cache_sequence *sequence) {
    cria_cache_shape shape = trail->disk->layout.shape;
    if (sequence->len <= trail->n_offered) return;
    offer_progress(trail, sequence, REUSED);
    if (shape.window || shape.recurrent) offer_checkpoint(trail, sequence, sequence->len, REUSED);
}

/* ---- Writing ---- */

static bool is_still_there(const cria_disk *disk, const cria_disk_offer *offer) {
    for (uint32_t i = 0; i < offer->n_items; i++)
        if (cria_cache_tenure(disk->cache, offer->items[i]) != offer->tenures[i]) return false;
    return true;
}

static bool read_items(const cria_disk *disk, const cria_disk_offer *offer, uint8_t *out) {
    if (offer->is_checkpoint) disk->storage.catch_up(disk->storage.context);
    for (uint32_t i = 0; i < offer->n_items; out += disk->layout.item_bytes[offer->items[i++].kind])
        if (!disk->storage.read(disk->storage.context, offer->items[i], out)) return false;
    return true;
}

/* Stops when it has reached both limits. True if more could go at once. */
static bool copy_out(cria_disk *disk, size_t n_files, size_t size_bytes) {
    for (cria_disk_offer offer; cria_disk_writer_peek(&disk->writer, &offer); cria_disk_writer_pass(&disk->writer)) {
        if (!is_still_there(disk, &offer)) continue;
        uint8_t *bytes = cria_disk_writer_reserve(&disk->writer, &offer);
        if (!bytes || (n_files == 0 && size_bytes == 0)) return bytes != NULL;
        if (read_items(disk, &offer, bytes)) cria_disk_writer_send(&disk->writer);
        n_files -= n_files > 0;
        size_bytes -= cria_min(size_bytes, offer.file.size_bytes);
    }
    return false;
}

/* Twice as fast as steps fill pages, which is next to nothing beside evaluating them. */
void cria_disk_hand_out(cria_disk *disk, uint32_t n_rows) {
    const cria_disk_settings *settings = &disk->writer.worker.settings;
    if (copy_out(disk, 1 + 2 * n_rows / CRIA_PAGE_LEN, USUAL_HANDOUT_BYTES)) settings->wake(settings->context);
}

void cria_disk_finish(cria_disk *disk) {
    do copy_out(disk, SIZE_MAX, SIZE_MAX);
    while (cria_disk_writer_wait(&disk->writer));
}

/* ---- Reading ---- */

static void take_checkpoint(cria_disk *disk, cria_cache_sequence *sequence, uint32_t end, const uint8_t *bytes) {
    uint32_t index = (end - 1) / CRIA_PAGE_LEN;
    cria_cache_prepare_to_restore(disk->cache, sequence, index, end);
    for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++) {
        if (!cria_checkpoint_has(&disk->layout, end, kind)) continue;
        uint32_t number = kind == CRIA_ITEM_STATE ? sequence->state_slot : sequence->pages[kind][index];
        disk->storage.write(disk->storage.context, (cria_cache_item){kind, number}, bytes);
        bytes += disk->layout.item_bytes[kind];
    }
    cria_cache_commit_restored(disk->cache, sequence, end);
    cria_log(CRIA_LOG_DEBUG, "a text resumes from the disk after %" PRIu32 " tokens", end);
}

static void take_parcel(void *context, const cria_parcel *parcel, const uint8_t *bytes) {
    cria_disk *disk = context;
    cria_disk_trail *trail = disk->recipients[parcel->sequence].trail;
    cria_cache_sequence *sequence = disk->recipients[parcel->sequence].sequence;
    if (parcel->kind == CRIA_PARCEL_FAILURE) {
        trail->state = CRIA_DISK_SPOILT;
        trail->n_failures++;
    } else if (parcel->kind == CRIA_PARCEL_LAST) {
        if (parcel->end > sequence->len) take_checkpoint(disk, sequence, parcel->end, bytes);
        /* As in memory: where two sequences have parted, a third is likely to. */
        if (parcel->n_matched > parcel->end) cria_cache_mark(sequence, parcel->n_matched);
        trail->state = CRIA_DISK_IDLE;
        offer_reused(trail, sequence);
    } else {
        cria_cache_prepare_to_restore(disk->cache, sequence, parcel->index, parcel->end);
        cria_cache_item item = {(cria_item_kind)parcel->kind, sequence->pages[parcel->kind][parcel->index]};
        disk->storage.write(disk->storage.context, item, bytes);
    }
}

void cria_disk_take_in(cria_disk *disk) {
    cria_disk_reader_deliver(&disk->reader, take_parcel, disk);
}

/* ---- Sequences ---- */

bool cria_disk_trail_init(cria_disk_trail *trail, cria_disk *disk, cria_digest root_name, uint32_t max_len,
                          cria_arena *arena) {
    cria_digest *chain = cria_arena_alloc(arena, max_len / CRIA_PAGE_LEN + 1, sizeof *chain);
    if (!chain) return false;
    *trail = (cria_disk_trail){
        .disk = disk, .root_name = root_name, .names = {&disk->layout, .chain = chain}, .used_ns = cria_disk_now_ns()};
    return true;
}

/* A text that becomes long starts again under its root's twin. */
static void begin_chain(cria_disk_trail *trail, const cria_cache_sequence *sequence) {
    char factors = cria_root_is_long(sequence->root) ? 'l' : 's';
    trail->names.chain[0] = trail->root_name;
    cria_digest_absorb(&trail->names.chain[0], &factors, 1);
    trail->names.text = (cria_prefix){sequence->root, {sequence->history, 0}, sequence->images};
    trail->names.n_named = trail->n_offered = trail->n_windows_offered = trail->last_checkpoint = 0;
}

void cria_disk_open(cria_disk_trail *trail, cria_cache_sequence *sequence, uint32_t max_reused) {
    cria_disk *disk = trail->disk;
    if (!disk) return;
    if (trail->names.text.root != sequence->root) begin_chain(trail, sequence);
    if (max_reused < sequence->len + CRIA_PAGE_LEN || trail->n_failures == MOST_FAILURES) {
        offer_reused(trail, sequence);
        return;
    }
    cria_disk_names_extend(&trail->names, max_reused);
    disk->recipients[sequence->index] = (recipient){trail, sequence};
    trail->state = CRIA_DISK_READING;
    cria_disk_reader_order(&disk->reader, sequence->index, &trail->names, (cria_range){sequence->len, max_reused});
}

void cria_disk_commit(cria_disk_trail *trail, const cria_cache_sequence *sequence) {
    if (trail->disk) offer_progress(trail, sequence, REACHED);
}

void cria_disk_close(cria_disk_trail *trail, const cria_cache_sequence *sequence, bool is_at_its_end) {
    if (!trail->disk) return;
    if (trail->state == CRIA_DISK_READING) cria_disk_reader_cancel(&trail->disk->reader, sequence->index);
    if (trail->state == CRIA_DISK_IDLE && is_at_its_end) offer_checkpoint(trail, sequence, sequence->len, ENDED);
    trail->state = CRIA_DISK_IDLE;
}

/* A checkpoint has whole pages, and past its end they would hold what their last user left, who may be anybody. */
void cria_disk_prepare(cria_disk *disk, const cria_cache_sequence *sequence, uint32_t n_drafted) {
    uint32_t index =
        cria_max(cria_ceil_div(sequence->len, CRIA_PAGE_LEN), (sequence->step_end - n_drafted) / CRIA_PAGE_LEN);
    for (; index * CRIA_PAGE_LEN < sequence->step_end; index++)
        for (cria_item_kind kind = CRIA_ITEM_PAGE; kind < CRIA_ITEM_STATE; kind++)
            if (cria_checkpoint_has(&disk->layout, 1, kind))
                disk->storage.write(disk->storage.context, (cria_cache_item){kind, sequence->pages[kind][index]}, NULL);
}
