/* listener.h: the port, and a thread that lets in as many connections as the process can afford. */
#pragma once

#include "server/server.h"

#include <semaphore.h>

typedef struct {
    server *server;
    char url[128];
    int socket;
    struct MHD_Daemon *daemon;
    pthread_t thread;
    sem_t has_taken_over; /* The daemon has, of a connection. */
    atomic_bool is_accepting, is_running;
} listener;

/* `s` needs only its settings. Close the listener after a failure too. */
cria_status listener_open(listener *l, server *s, cria_error *err);
/* Sets the limits on connections and on requests' memory from what is free now, less what models have been promised
 * and have not yet written. */
void listener_fit(listener *l, uint64_t promised_bytes);
/* Takes no more connections. Those that are open go on. */
void listener_stop_accepting(listener *l);
/* Ends every connection. Accepts a zeroed listener. */
void listener_close(listener *l);
