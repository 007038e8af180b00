/* option_flags.h: the library's messages name an option by its field, as in "lower `n_ctx`". Users know its flag. */
#pragma once

#include <stddef.h>

/* Puts the flags in place of those names. `text` has room for size_bytes, and is cut if it outgrows them. */
void cli_name_flags(char *text, size_t size_bytes);
