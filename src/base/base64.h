/* base64.h: decoding base64. OpenSSL's decoder is stricter than the text that clients send. */
#pragma once

#include "cria.h"

/* Returns the number of bytes, or SIZE_MAX if `text` is not base64. Line breaks are skipped, and padding is optional.
 * `out` may be the text's own memory. */
size_t cria_base64_decode(cria_str text, uint8_t *out);
