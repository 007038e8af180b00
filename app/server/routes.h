/* routes.h: every path that the server answers. The handlers are in dialects/, a file for each API. */
#pragma once

#include "server/exchange.h"

typedef struct {
    const char *method, *path;
    route_handler *handle;
    bool is_public; /* It needs no key, and answers while the model loads. */
} route;

/* Ends with a zeroed route. */
extern const route ROUTES[];

/* Sets x->path. NULL, with the refusal in x, if there is none. */
const route *route_find(exchange *x, const char *method, const char *path);
