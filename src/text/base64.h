/* base64.h: decoding base64. The library does not link OpenSSL, as the program does. */
#pragma once

#include "cria.h"

/* Returns the number of bytes, or SIZE_MAX if `text` is not base64. Line breaks are skipped, and padding is optional.
 * `out` may be the text's own memory. */
size_t cria_base64_decode(cria_str text, uint8_t *out);
