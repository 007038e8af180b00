/* body_size.h: how large a request's body may be. Clients send all of a chat's images again with each turn, so those
 * get room that text, which costs far more to read, does not. */
#pragma once

#include "cria.h"

enum { MAX_BODY_BYTES = 128 << 20, MAX_BODY_TEXT_BYTES = 32 << 20 };

/* Whether more than MAX_BODY_TEXT_BYTES of the body are something other than pictures in base64. */
bool has_too_much_text(cria_str body);
