/* http.h: GET requests to the hub. The token goes to the hub's own scheme, host and port, and nowhere else.
 * Ownership: deinit releases everything, also after a failed init. */
#pragma once

#include "base/buffer.h"

typedef struct {
    void *curl;
    cria_buffer endpoint;      /* Without a final slash. */
    cria_buffer authorization; /* A header line, or empty. */
    bool token_is_refused;     /* The hub answered 401 to it, so it is sent no more. */
    bool is_impatient;         /* Give up after seconds of silence, and at the first attempt that brings nothing. */
} cria_http;

/* Reads the endpoint and the token from the environment. `token_path` may name no file. */
cria_status cria_http_init(cria_http *http, const char *token_path, cria_error *err);
void cria_http_deinit(cria_http *http);

typedef struct {
    const char *url;
    const char *subject; /* What messages call it. */
    uint64_t offset;     /* Where to start. A server may ignore it, so `receive` is told where its bytes belong. */
    /* Takes part of a successful answer's body, and no bytes while the server is silent. A failure ends the request. */
    cria_status (*receive)(void *user, uint64_t offset, cria_str bytes, cria_error *err);
    void *user;
    cria_buffer *next_url; /* Optional: gets the link to the answer's next page, or is emptied. */
    /* Optional: a body of this size is asked for in ranges, if it is longer than one. */
    uint64_t size_bytes, range_bytes;
    bool is_longer; /* The body goes on past size_bytes, but the rest is not wanted. */
} cria_http_request;

/* Follows redirects. When the connection breaks or the server is busy, it asks again for the rest, and gives up with
 * CRIA_ERR_IO after a few attempts that bring nothing new. It waits out a rate limit, and goes on without a token that
 * the hub refuses; the user is told of both. */
cria_status cria_http_get(cria_http *http, cria_http_request request, cria_error *err);
