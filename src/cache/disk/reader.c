#include "cache/disk/reader.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"

/* ---- The reader's thread ----
 * It holds the mutex but while it meets the disk. An order may be cancelled then, so it works on a copy. */

typedef struct {
    cria_disk_reader *reader;
    cria_disk_order order;
    cria_disk_layout layout;
} errand;

static bool is_wanted(const cria_disk_reader *reader, const cria_parcel *parcel) {
    return reader->orders[parcel->sequence].next.serial == parcel->serial;
}

static bool has_file(const errand *e, cria_disk_file file) {
    cria_disk_worker *worker = &e->reader->worker;
    cria_disk_worker_unlock(worker);
    bool is_there = cria_disk_folder_has(&worker->folder, file);
    cria_disk_worker_lock(worker);
    return is_there;
}

static bool has_page(const errand *e, cria_item_kind kind, uint32_t index) {
    return is_wanted(e->reader, &e->order.next) && has_file(e, cria_disk_page_file(e->order.names, kind, index));
}

static bool needs_window(const errand *e, uint32_t index, uint32_t end) {
    return e->layout.shape.window && index >= cria_cache_first_visible_page(e->layout.shape, end);
}

/* Given the pages before it. */
static bool can_resume_at(const errand *e, uint32_t end) {
    if (cria_checkpoint_bytes(&e->layout, end) > 0 &&
        !(is_wanted(e->reader, &e->order.next) && has_file(e, cria_disk_checkpoint_file(e->order.names, end))))
        return false;
    for (uint32_t index = end / CRIA_PAGE_LEN; index-- > e->order.begin / CRIA_PAGE_LEN && needs_window(e, index, end);)
        if (!has_page(e, CRIA_ITEM_WINDOW, index)) return false;
    return true;
}

/* There is no index of checkpoints, which processes would have to share. Asking for each length in turn takes far less
 * time than evaluating a token. */
static void plan(errand *e) {
    cria_disk_order *order = &e->order;
    uint32_t n_pages = order->next.index = order->begin / CRIA_PAGE_LEN;
    while (n_pages < order->max_end / CRIA_PAGE_LEN && has_page(e, CRIA_ITEM_PAGE, n_pages)) n_pages++;
    uint32_t end = cria_min(order->max_end, (n_pages + 1) * CRIA_PAGE_LEN - 1);
    while (end > order->begin && !can_resume_at(e, end)) end--;
    order->next.n_matched = n_pages * CRIA_PAGE_LEN;
    order->next.end = end;
    order->next.kind = order->next.index < end / CRIA_PAGE_LEN ? CRIA_PARCEL_PAGE : CRIA_PARCEL_LAST;
    order->is_planned = true;
}

static void move_on(errand *e) {
    cria_parcel *next = &e->order.next;
    if (next->kind >= CRIA_PARCEL_LAST)
        e->order.names = NULL;
    else if (next->kind == CRIA_PARCEL_PAGE && needs_window(e, next->index, next->end))
        next->kind = CRIA_PARCEL_WINDOW;
    else
        next->kind = ++next->index < next->end / CRIA_PAGE_LEN ? CRIA_PARCEL_PAGE : CRIA_PARCEL_LAST;
}

/* Of size 0 if there is nothing to read. */
static cria_disk_file next_file(const cria_disk_order *order) {
    const cria_parcel *next = &order->next;
    if (next->kind != CRIA_PARCEL_LAST)
        return cria_disk_page_file(order->names, (cria_item_kind)next->kind, next->index);
    return next->end > order->begin ? cria_disk_checkpoint_file(order->names, next->end) : (cria_disk_file){0};
}

static void bring_next(errand *e) {
    cria_disk_worker *worker = &e->reader->worker;
    cria_disk_file file = next_file(&e->order);
    uint32_t place;
    uint8_t *bytes;
    while (!(bytes = cria_ring_take(&worker->ring, file.size_bytes, &place))) {
        if (worker->is_stopping) return;
        cria_disk_worker_wait(worker);
    }
    cria_disk_worker_unlock(worker);
    if (file.size_bytes && !cria_disk_folder_read(&worker->folder, file, bytes))
        e->order.next.kind = CRIA_PARCEL_FAILURE;
    cria_disk_worker_lock(worker);
    if (!is_wanted(e->reader, &e->order.next)) return;
    e->reader->in_ring[place] = e->order.next;
    cria_ring_push(&worker->ring);
    move_on(e);
    e->reader->orders[e->order.next.sequence] = e->order;
    cria_disk_worker_wake_engine(worker);
}

static void serve(cria_disk_reader *reader, cria_disk_order order) {
    errand e = {reader, order, *order.names->layout};
    if (!order.is_planned) {
        cria_disk_worker_unlock(&reader->worker);
        cria_disk_folder_reopen(&reader->worker.folder);
        cria_disk_worker_lock(&reader->worker);
        plan(&e);
    }
    if (is_wanted(reader, &order.next)) bring_next(&e);
}

static void *run(void *argument) {
    cria_disk_reader *reader = argument;
    cria_disk_worker_lock(&reader->worker);
    while (!reader->worker.is_stopping) {
        bool is_idle = true;
        for (uint32_t i = 0; i < reader->n_orders; i++) {
            if (!reader->orders[i].names) continue;
            serve(reader, reader->orders[i]);
            is_idle = false;
        }
        if (is_idle) cria_disk_worker_wait(&reader->worker);
    }
    cria_disk_worker_unlock(&reader->worker);
    return NULL;
}

/* ---- The engine's thread ---- */

cria_status cria_disk_reader_start(cria_disk_reader *reader, cria_disk_settings settings, size_t ring_bytes,
                                   uint32_t n_sequences, cria_error *err) {
    reader->n_orders = n_sequences;
    reader->orders = cria_calloc(n_sequences, sizeof *reader->orders);
    return reader->orders ? cria_disk_worker_start(&reader->worker, settings, ring_bytes, run, err)
                          : cria_no_memory(err);
}

void cria_disk_reader_stop(cria_disk_reader *reader) {
    cria_disk_worker_stop(&reader->worker);
    cria_free(reader->orders);
}

void cria_disk_reader_order(cria_disk_reader *reader, uint32_t sequence, const cria_disk_names *names,
                            cria_range positions) {
    cria_disk_worker_lock(&reader->worker);
    cria_disk_order *order = &reader->orders[sequence];
    *order = (cria_disk_order){names, positions.begin, positions.end,
                               .next = {.sequence = sequence, .serial = order->next.serial + 1}};
    cria_disk_worker_unlock(&reader->worker);
}

void cria_disk_reader_cancel(cria_disk_reader *reader, uint32_t sequence) {
    cria_disk_reader_order(reader, sequence, NULL, (cria_range){0});
}

void cria_disk_reader_deliver(cria_disk_reader *reader,
                              void (*take)(void *context, const cria_parcel *parcel, const uint8_t *bytes),
                              void *context) {
    cria_ring *ring = &reader->worker.ring;
    pthread_mutex_lock(&reader->worker.mutex);
    for (uint32_t n_left = ring->len; n_left > 0; n_left--) {
        const cria_parcel *parcel = &reader->in_ring[ring->first];
        if (is_wanted(reader, parcel)) {
            const uint8_t *bytes = cria_ring_first_bytes(ring);
            pthread_mutex_unlock(&reader->worker.mutex);
            take(context, parcel, bytes);
            pthread_mutex_lock(&reader->worker.mutex);
        }
        cria_ring_pop(ring);
        pthread_cond_broadcast(&reader->worker.has_changed);
    }
    pthread_mutex_unlock(&reader->worker.mutex);
}
