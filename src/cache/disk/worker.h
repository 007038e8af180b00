/* worker.h: what the reader and the writer have in common: a thread that meets the disk, so that the engine's never
 * waits for it, and a ring through which the bytes pass. A zeroed worker has not started. */
#pragma once

#include "cache/disk/folder.h"
#include "cache/disk/ring.h"

typedef struct {
    const char *path;
    uint64_t max_bytes;
    void (*wake)(void *context); /* There is work for the engine's thread. It is called without the mutex. */
    void *context;
} cria_disk_settings;

typedef struct {
    cria_disk_settings settings; /* Without the path. */
    cria_disk_folder folder;     /* The thread's own. */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t mutex; /* Guards the rest, and what the worker's owner says. */
    pthread_cond_t has_changed;
    cria_ring ring;
    bool is_stopping;
} cria_disk_worker;

/* Stop it after a failure too. */
cria_status cria_disk_worker_start(cria_disk_worker *worker, cria_disk_settings settings, size_t ring_bytes,
                                   void *(*run)(void *worker), cria_error *err);
/* Waits for `run` to return. */
void cria_disk_worker_stop(cria_disk_worker *worker);

void cria_disk_worker_lock(cria_disk_worker *worker);
/* Also wakes whoever waits for a change. */
void cria_disk_worker_unlock(cria_disk_worker *worker);
/* These two are called with the mutex, which they let go of meanwhile. */
void cria_disk_worker_wait(cria_disk_worker *worker);
void cria_disk_worker_wake_engine(cria_disk_worker *worker);
