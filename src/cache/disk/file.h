/* file.h: one file of the cache on disk. A header says what it is, and the rest is bytes in the back end's layout.
 * Threads: any. Nothing is allocated. */
#pragma once

#include "base/sha256.h"

enum { CRIA_DISK_HEADER_BYTES = 64 };

/* What a file is expected to be. Its name is a digest of all that decides its bytes: see names.h. */
typedef struct {
    cria_digest name;
    size_t size_bytes; /* Without the header. */
} cria_disk_file;

/* False, with errno set, if it could not be written whole. */
bool cria_disk_file_write(int descriptor, cria_disk_file file, const uint8_t *bytes);
/* False, with anything in `out`, unless this release wrote it under that name and it is intact. */
bool cria_disk_file_read(int descriptor, cria_disk_file file, uint8_t *out);
