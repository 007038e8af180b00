/* stored.h: what the readers of model files share. */
#pragma once

#include "base/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8, "files are read in place");

/* The most that a file may spend on describing its keys and tensors. */
enum { CRIA_MAX_HEADER_BYTES = 100 << 20 };

/* Refuses a file that is not of the `expected` format, saying what it is instead if its first bytes tell. */
cria_status cria_fail_wrong_format(cria_mapping file, const char *expected, cria_error *err);
cria_status cria_fail_cut_short(cria_mapping file, size_t needed_bytes, cria_error *err);
