/* sha256.h: a name for bytes that nobody can make other bytes share. */
#pragma once

#include "cria.h"

#include <string.h>

typedef struct {
    uint8_t bytes[32];
} cria_digest;

/* Of the parts, one after another with nothing between them. It allocates nothing, and cannot fail. */
cria_digest cria_sha256(const cria_str *parts, size_t n_parts);
/* Replaces the digest with that of itself and then the bytes. */
void cria_digest_absorb(cria_digest *digest, const void *bytes, size_t size_bytes);

static inline bool cria_digest_equal(const cria_digest *a, const cria_digest *b) {
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}
