#include "cli/stderr_queue.h"

#include "base/file.h"
#include "base/system.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { QUEUE_BYTES = 64 << 10, LINE_PATIENCE_MS = 200, EXIT_PATIENCE_MS = 1000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_changed = PTHREAD_COND_INITIALIZER;
static struct {
    bool has_writer;
    char text[QUEUE_BYTES];
    size_t len, n_dropped;
} queue;

/* Others only append, so the start of the queue can be written without the lock. */
static void *write_for_ever(CRIA_UNUSED void *unused) {
    pthread_mutex_lock(&mutex);
    for (;;) {
        while (queue.len == 0) pthread_cond_wait(&has_changed, &mutex);
        size_t len = queue.len;
        pthread_mutex_unlock(&mutex);
        cria_descriptor_write(STDERR_FILENO, queue.text, len);
        pthread_mutex_lock(&mutex);
        queue.len -= len;
        memmove(queue.text, queue.text + len, queue.len);
        if (queue.len == 0 && queue.n_dropped) {
            queue.len = (size_t)snprintf(queue.text, sizeof queue.text,
                                         "cria: %zu lines were dropped, since standard error was not being read\n",
                                         queue.n_dropped);
            queue.n_dropped = 0;
        }
        pthread_cond_broadcast(&has_changed);
    }
    return NULL;
}

void cli_never_wait_for_stderr(void) {
    pthread_t writer;
    pthread_mutex_lock(&mutex);
    queue.has_writer = pthread_create(&writer, NULL, write_for_ever, NULL) == 0;
    if (queue.has_writer) pthread_detach(writer);
    pthread_mutex_unlock(&mutex);
}

static void wait_until_written(int patience_ms) {
    struct timespec deadline = cria_time_after(patience_ms);
    while (queue.len && pthread_cond_clockwait(&has_changed, &mutex, CLOCK_MONOTONIC, &deadline) == 0) continue;
}

void cli_write_stderr(const char *text) {
    size_t len = strlen(text);
    pthread_mutex_lock(&mutex);
    if (!queue.has_writer) {
        fputs(text, stderr);
    } else if (queue.n_dropped || queue.len + len > sizeof queue.text) {
        queue.n_dropped++;
    } else {
        bool was_keeping_up = queue.len == 0;
        memcpy(queue.text + queue.len, text, len); // NOLINT(bugprone-not-null-terminated-result): it has a length.
        queue.len += len;
        pthread_cond_broadcast(&has_changed);
        if (was_keeping_up) wait_until_written(LINE_PATIENCE_MS); /* So that a line precedes what it announces. */
    }
    pthread_mutex_unlock(&mutex);
}

void cli_flush_stderr(void) {
    pthread_mutex_lock(&mutex);
    wait_until_written(EXIT_PATIENCE_MS);
    pthread_mutex_unlock(&mutex);
}
