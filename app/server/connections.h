/* connections.h: the open connections, and which of them must go so that no client can keep others out by doing
 * nothing. Any thread. */
#pragma once

#include "cria.h"

#include <pthread.h>
#include <stdatomic.h>

/* What the server is waiting for. */
typedef enum { AWAITS_REQUEST, AWAITS_BODY, AWAITS_READER, AWAITS_ITSELF } connection_wait;

typedef struct connection connection;

typedef struct {
    pthread_mutex_t mutex;
    connection *first;
    atomic_size_t len, limit;
} connection_list;

/* NULL when memory runs out. The socket must stay open until the connection is removed. */
connection *connections_add(connection_list *list, int socket);
/* Accepts NULL. */
void connections_remove(connection_list *list, connection *c);

/* Starts the clock anew. These two are for the connection's own thread. */
void connection_await(connection *c, connection_wait wait);
/* A body that merely drips does not start it anew. */
void connection_count_received(connection *c, size_t n_bytes);

/* Hangs up on the client that has kept the server waiting the longest, if one has for long enough, and unless one is on
 * its way out already. */
void connections_make_room(connection_list *list);

typedef struct {
    double timeout_ms;
    bool needs_memory; /* A stalled upload gets only a moment. */
    bool is_stopping;  /* Likewise; and from now on, all of a client's delays together get one time-out. */
} connection_rules;

/* Hangs up on those that are overdue, and gives the number of uploads among them. For calling every `period_ms`. */
size_t connections_patrol(connection_list *list, connection_rules rules, double period_ms);
