/* http.h: between libmicrohttpd and the routes. */
#pragma once

#include "server/exchange.h"

enum {
    HTTP_MAX_BODY_BYTES = 32 << 20,
    HTTP_MAX_BODIES_BYTES = 256 << 20, /* Of all the requests that are open. */
    HTTP_MAX_CONNECTIONS = 1000,
};

typedef struct {
    struct MHD_Daemon *daemon;
    char url[128];
} listener;

cria_status listener_open(listener *l, server *s, cria_error *err);
/* Takes no more connections. Those that are open go on. */
void listener_stop_accepting(listener *l);
/* Ends every connection. Accepts a zeroed listener. */
void listener_close(listener *l);
