#include "cache/disk/file.h"

#include "base/file.h"

#include <sys/uio.h>
#include <xxhash.h>

enum { VERSION = 1 };

typedef struct {
    char magic[4];
    uint32_t version;
    cria_digest name; /* So that a file which has been moved to another name is not taken for that. */
    uint64_t size_bytes;
    XXH128_hash_t checksum;
} header;

_Static_assert(sizeof(header) == CRIA_DISK_HEADER_BYTES, "headers are compared whole, so they must have no padding");

static header header_of(cria_disk_file file, const uint8_t *bytes) {
    return (header){{'c', 'r', 'i', 'a'}, VERSION, file.name, file.size_bytes, XXH3_128bits(bytes, file.size_bytes)};
}

bool cria_disk_file_write(int descriptor, cria_disk_file file, const uint8_t *bytes) {
    header written = header_of(file, bytes);
    return cria_descriptor_write(descriptor, &written, sizeof written) &&
           cria_descriptor_write(descriptor, bytes, file.size_bytes);
}

/* Nothing in a header is believed. It must be the one that these bytes would get. */
bool cria_disk_file_read(int descriptor, cria_disk_file file, uint8_t *out) {
    header found;
    uint8_t surplus;
    struct iovec parts[] = {{&found, sizeof found}, {out, file.size_bytes}, {&surplus, 1}};
    if (readv(descriptor, parts, 3) != (ssize_t)(sizeof found + file.size_bytes)) return false;
    header expected = header_of(file, out);
    return memcmp(&found, &expected, sizeof found) == 0;
}
