/* routes.h: every path that the server answers. The handlers are in dialects/, a file for each API. */
#pragma once

#include "server/exchange.h"

typedef enum {
    WITH_MODEL, /* The model that the request names is taken before the handler runs. */
    WITH_KEY,
    PUBLIC, /* It needs no key, and answers while a single model loads. */
} route_access;

typedef struct {
    const char *method, *path;
    route_handler *handle;
    route_access access;
    const char *list_name; /* Optional: the body may be an array, which stands for this field. */
} route;

/* Ends with a zeroed route. */
extern const route ROUTES[];

/* Sets x->path. NULL, with the refusal in x, if there is none. */
const route *route_find(exchange *x, const char *method, const char *path);
/* Once the body has been read. */
cria_status route_run(const route *r, exchange *x);
/* A settled error, as the route's clients read it. `r` may be NULL. */
json_t *route_describe_error(const route *r, const exchange *x);
