/* reader.h: finds how much of a text the disk has, and brings the files. Several texts take turns, file by file.
 * Threads: the engine's. Only starting allocates. A zeroed reader has not started. */
#pragma once

#include "cache/disk/names.h"
#include "cache/disk/worker.h"

/* A text's parcels are its pages in order, each followed by its window if that is needed, and then the last one. That
 * has the checkpoint, if one is needed. */
typedef enum {
    CRIA_PARCEL_PAGE = CRIA_ITEM_PAGE,
    CRIA_PARCEL_WINDOW = CRIA_ITEM_WINDOW,
    CRIA_PARCEL_LAST,
    CRIA_PARCEL_FAILURE, /* A file has turned out to be gone or bad. No more follow. */
} cria_parcel_kind;

typedef struct {
    cria_parcel_kind kind;
    uint32_t sequence;
    uint64_t serial;    /* Of the order. */
    uint32_t index;     /* Of the page. */
    uint32_t end;       /* Where the text can resume after the last parcel. It may be where it began. */
    uint32_t n_matched; /* The positions whose pages the disk has. */
} cria_parcel;

typedef struct {
    const cria_disk_names *names; /* NULL unless more parcels are to come. */
    uint32_t begin, max_end;
    bool is_planned;
    cria_parcel next;
} cria_disk_order;

typedef struct {
    cria_disk_worker worker;
    uint32_t n_orders;
    cria_disk_order *orders; /* Guarded, like the next. One for each of the cache's sequences. */
    cria_parcel in_ring[CRIA_RING_LEN];
} cria_disk_reader;

/* Stop it after a failure too. */
cria_status cria_disk_reader_start(cria_disk_reader *reader, cria_disk_settings settings, size_t ring_bytes,
                                   uint32_t n_sequences, cria_error *err);
void cria_disk_reader_stop(cria_disk_reader *reader);

/* Asks for as many of the positions as there are. The names reach that far, and are borrowed as they are until the
 * last parcel has come or the order is cancelled. */
void cria_disk_reader_order(cria_disk_reader *reader, uint32_t sequence, const cria_disk_names *names,
                            cria_range positions);
/* Does not wait for the disk. */
void cria_disk_reader_cancel(cria_disk_reader *reader, uint32_t sequence);

/* Hands over the parcels that have come so far, but for those of cancelled orders. */
void cria_disk_reader_deliver(cria_disk_reader *reader,
                              void (*take)(void *context, const cria_parcel *parcel, const uint8_t *bytes),
                              void *context);
