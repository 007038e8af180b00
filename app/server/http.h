/* http.h: between libmicrohttpd and the routes. Its context is the server, and each socket's is its `connection`. */
#pragma once

#include <microhttpd.h>

/* Called with the headers, then with each piece of the body, then once more. */
enum MHD_Result http_on_request(void *context, struct MHD_Connection *client, const char *path, const char *method,
                                const char *version, const char *piece, size_t *piece_len, void **state);
void http_on_completed(void *context, struct MHD_Connection *client, void **state,
                       enum MHD_RequestTerminationCode code);
