/* stored.h: what the readers of model files share. */
#pragma once

#include "format/checkpoint.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8,
               "files' numbers are taken as they are");

/* The most that a file may spend on describing its keys and tensors. */
enum { CRIA_MAX_HEADER_BYTES = 100 << 20 };

/* The start of a file, read as far as a parser needs it. */
typedef struct {
    cria_pinned_file *file;
    size_t file_bytes;
    uint8_t *data;
    size_t len; /* So far. */
} cria_header;

/* Pins the file in the checkpoint, and reads enough of it to tell its format. */
cria_status cria_header_open(cria_header *header, cria_checkpoint *checkpoint, const char *path, cria_error *err);
/* Makes `len` at least `end`, which may move `data`. Refuses a file that ends before. */
cria_status cria_header_read_to(cria_header *header, size_t end, cria_error *err);
/* Returns how the parser fared, with the path before its message, unless the file changed meanwhile. */
cria_status cria_header_close(cria_header *header, const char *path, cria_status parsed, cria_error *err);

/* Refuses a file that is not of the `expected` format, saying what it is instead if its first bytes tell. */
cria_status cria_fail_wrong_format(const cria_header *header, const char *expected, cria_error *err);
cria_status cria_fail_cut_short(const cria_header *header, size_t needed_bytes, cria_error *err);
