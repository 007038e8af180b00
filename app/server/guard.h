/* guard.h: who may call the server. Any web page that the user opens can send requests to their own machine, so being
 * on loopback protects nothing by itself. */
#pragma once

#include "server/exchange.h"

/* Refuses a page of another origin, and on loopback a foreign host name, which is how DNS rebinding would get in. */
cria_status guard_check_caller(exchange *x);
/* Also sets the key of x->audience. */
cria_status guard_check_key(exchange *x);
/* The request's origin if a flag allows it to read responses, else NULL. */
const char *guard_allowed_origin(const exchange *x);
