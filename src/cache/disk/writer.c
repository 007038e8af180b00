#include "cache/disk/writer.h"

#include "base/alloc.h"
#include "base/status.h"

static void push(cria_disk_offers *offers, const cria_disk_offer *offer) {
    if (offers->len < offers->capacity) offers->data[(offers->first + offers->len++) % offers->capacity] = *offer;
}

static void pop(cria_disk_offers *offers) {
    offers->first = --offers->len ? (offers->first + 1) % offers->capacity : 0;
}

/* ---- The writer's thread. It holds the mutex but while it meets the disk. ---- */

static bool is_in_ring(const cria_disk_writer *writer, const cria_digest *name) {
    const cria_ring *ring = &writer->worker.ring;
    for (uint32_t i = 0; i < ring->len; i++)
        if (cria_digest_equal(&writer->in_ring[(ring->first + i) % CRIA_RING_LEN].file.name, name)) return true;
    return false;
}

static void settle_doubt(cria_disk_writer *writer) {
    cria_disk_offer offer = writer->doubtful.data[writer->doubtful.first];
    cria_disk_worker_unlock(&writer->worker);
    bool is_there = cria_disk_folder_touch(&writer->worker.folder, offer.file, offer.used_ns);
    cria_disk_worker_lock(&writer->worker);
    pop(&writer->doubtful);
    if (!is_there && !is_in_ring(writer, &offer.file.name)) push(&writer->due, &offer);
}

static void write_first(cria_disk_writer *writer) {
    cria_ring *ring = &writer->worker.ring;
    const cria_disk_offer *offer = &writer->in_ring[ring->first];
    const uint8_t *bytes = cria_ring_first_bytes(ring);
    cria_disk_worker_unlock(&writer->worker);
    cria_disk_folder_write(&writer->worker.folder, offer->file, bytes, offer->used_ns);
    cria_disk_worker_lock(&writer->worker);
    cria_ring_pop(ring);
}

static bool has_work(const cria_disk_writer *writer) {
    return writer->doubtful.len > 0 || writer->worker.ring.len > 0;
}

/* Uses are noted first, so that no file is removed to make room for one that needs it. */
static void *run(void *argument) {
    cria_disk_writer *writer = argument;
    cria_disk_worker *worker = &writer->worker;
    cria_disk_folder_trim(&worker->folder);
    cria_disk_worker_lock(worker);
    while (has_work(writer) || !worker->is_stopping) {
        if (!has_work(writer)) {
            pthread_cond_broadcast(&worker->has_changed);
            cria_disk_worker_wait(worker);
            continue;
        }
        (writer->doubtful.len > 0 ? settle_doubt : write_first)(writer);
        if (writer->due.len > 0) cria_disk_worker_wake_engine(worker);
    }
    cria_disk_worker_unlock(worker);
    return NULL;
}

/* ---- The engine's thread ---- */

cria_status cria_disk_writer_start(cria_disk_writer *writer, cria_disk_settings settings, size_t ring_bytes,
                                   size_t max_offers, cria_error *err) {
    writer->doubtful = (cria_disk_offers){cria_malloc(max_offers, sizeof(cria_disk_offer)), .capacity = max_offers};
    writer->due = (cria_disk_offers){cria_malloc(max_offers, sizeof(cria_disk_offer)), .capacity = max_offers};
    if (!writer->doubtful.data || !writer->due.data) return cria_no_memory(err);
    return cria_disk_worker_start(&writer->worker, settings, ring_bytes, run, err);
}

void cria_disk_writer_stop(cria_disk_writer *writer) {
    cria_disk_worker_stop(&writer->worker);
    cria_free(writer->doubtful.data);
    cria_free(writer->due.data);
}

void cria_disk_writer_offer(cria_disk_writer *writer, const cria_disk_offer *offer, bool is_news) {
    cria_disk_worker_lock(&writer->worker);
    push(is_news ? &writer->due : &writer->doubtful, offer);
    cria_disk_worker_unlock(&writer->worker);
}

/* Every step asks, so this wakes nobody. */
bool cria_disk_writer_peek(cria_disk_writer *writer, cria_disk_offer *out) {
    pthread_mutex_lock(&writer->worker.mutex);
    bool is_due = writer->due.len > 0;
    if (is_due) *out = writer->due.data[writer->due.first];
    pthread_mutex_unlock(&writer->worker.mutex);
    return is_due;
}

void cria_disk_writer_pass(cria_disk_writer *writer) {
    cria_disk_worker_lock(&writer->worker);
    pop(&writer->due);
    cria_disk_worker_unlock(&writer->worker);
}

uint8_t *cria_disk_writer_reserve(cria_disk_writer *writer, const cria_disk_offer *offer) {
    uint32_t place;
    cria_disk_worker_lock(&writer->worker);
    uint8_t *bytes = cria_ring_take(&writer->worker.ring, offer->file.size_bytes, &place);
    if (bytes) writer->in_ring[place] = *offer;
    cria_disk_worker_unlock(&writer->worker);
    return bytes;
}

void cria_disk_writer_send(cria_disk_writer *writer) {
    cria_disk_worker_lock(&writer->worker);
    cria_ring_push(&writer->worker.ring);
    cria_disk_worker_unlock(&writer->worker);
}

bool cria_disk_writer_wait(cria_disk_writer *writer) {
    cria_disk_worker_lock(&writer->worker);
    while (has_work(writer)) cria_disk_worker_wait(&writer->worker);
    bool are_due = writer->due.len > 0;
    cria_disk_worker_unlock(&writer->worker);
    return are_due;
}
