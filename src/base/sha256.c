#include "base/sha256.h"

/* OpenSSL's newer interface allocates, and first reads a configuration and loads providers, any of which can fail. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

cria_digest cria_sha256(const cria_str *parts, size_t n_parts) {
    SHA256_CTX context;
    SHA256_Init(&context);
    for (size_t i = 0; i < n_parts; i++) SHA256_Update(&context, parts[i].data, parts[i].len);
    cria_digest digest;
    SHA256_Final(digest.bytes, &context);
    return digest;
}

void cria_digest_absorb(cria_digest *digest, const void *bytes, size_t size_bytes) {
    *digest = cria_sha256((const cria_str[]){{(const char *)digest, sizeof *digest}, {bytes, size_bytes}}, 2);
}
