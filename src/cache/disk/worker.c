#include "cache/disk/worker.h"

#include "base/status.h"

#include <signal.h>

enum { STACK_BYTES = 256 << 10 };

cria_status cria_disk_worker_start(cria_disk_worker *worker, cria_disk_settings settings, size_t ring_bytes,
                                   void *(*run)(void *worker), cria_error *err) {
    *worker = (cria_disk_worker){settings, .mutex = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
    worker->settings.path = NULL;
    CRIA_TRY(cria_disk_folder_open(&worker->folder, settings.path, settings.max_bytes, err));
    if (!cria_ring_init(&worker->ring, ring_bytes)) return cria_no_memory(err);
    /* The thread takes no signals, so a limit on the size of files fails a write and does not end the process. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int failure = cria_thread_start(&worker->thread, STACK_BYTES, run, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot start a thread for the disk: %s", strerror(failure));
    worker->has_thread = true;
    return CRIA_OK;
}

void cria_disk_worker_stop(cria_disk_worker *worker) {
    if (worker->has_thread) {
        cria_disk_worker_lock(worker);
        worker->is_stopping = true;
        cria_disk_worker_unlock(worker);
        pthread_join(worker->thread, NULL);
    }
    cria_ring_deinit(&worker->ring);
    cria_disk_folder_close(&worker->folder);
}

void cria_disk_worker_lock(cria_disk_worker *worker) {
    pthread_mutex_lock(&worker->mutex);
}

void cria_disk_worker_unlock(cria_disk_worker *worker) {
    pthread_mutex_unlock(&worker->mutex);
    pthread_cond_broadcast(&worker->has_changed);
}

void cria_disk_worker_wait(cria_disk_worker *worker) {
    pthread_cond_wait(&worker->has_changed, &worker->mutex);
}

void cria_disk_worker_wake_engine(cria_disk_worker *worker) {
    pthread_mutex_unlock(&worker->mutex);
    worker->settings.wake(worker->settings.context);
    pthread_mutex_lock(&worker->mutex);
}
