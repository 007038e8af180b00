/* server.h: what all connections share. It never changes, or is atomic or locked. */
#pragma once

#include "server/settings.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct generation generation;

/* All of it is borrowed. */
typedef struct {
    const char *name;
    const cria_model *model;
    cria_engine *engine;
    cria_sampling sampling; /* What a request gets unless it says otherwise. */
} served_model;

typedef struct {
    server_settings settings;
    bool is_on_loopback;
    int64_t start_time;

    atomic_bool is_ready;
    served_model served; /* Valid from then on. */

    atomic_bool is_draining, is_aborting;
    atomic_size_t n_connections, n_exchanges, n_jobs, n_body_bytes;

    pthread_mutex_t mutex;
    generation *generations; /* Those in progress, newest first. */
    uint64_t n_generations;
} server;
