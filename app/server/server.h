/* server.h: what all connections share. It never changes, or is atomic or locked. */
#pragma once

#include "base/account.h"
#include "server/connections.h"
#include "server/models/models.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct generation generation;
typedef struct shelf shelf;

typedef struct {
    server_settings settings;
    bool is_on_loopback;
    int64_t start_time;

    atomic_bool is_ready;
    model_set *models; /* Valid from then on. */

    atomic_bool is_draining, is_aborting;
    atomic_size_t n_exchanges, n_jobs;
    atomic_uint_least64_t n_groups;
    connection_list connections;
    cria_quota quota;                /* For all that requests hold. */
    pthread_mutex_t heavy_body_turn; /* Held while a body is read that takes much memory as JSON. */

    pthread_mutex_t mutex;
    generation *generations; /* Those in progress, newest first. */
    uint64_t n_generations;
    size_t longest_sequence; /* In tokens, of those that have ended. */
    shelf *shelves;          /* See store.h. */
} server;

// clang-format off
#define SERVER_INITIALIZER \
    {.connections.mutex = PTHREAD_MUTEX_INITIALIZER, .heavy_body_turn = PTHREAD_MUTEX_INITIALIZER, \
     .mutex = PTHREAD_MUTEX_INITIALIZER}
// clang-format on
