/* charsmap.h: SentencePiece's precompiled normaliser: the size of a double-array trie, the trie, and the NUL-terminated
 * replacements that its leaves point to. A zeroed map is absent. */
#pragma once

#include "base/buffer.h"

typedef struct {
    cria_str trie, replacements;
    bool keeps[256]; /* The ASCII characters that stay as they are. */
} cria_charsmap;

/* Borrows `stored`. */
cria_status cria_charsmap_init(cria_charsmap *map, cria_str stored, cria_error *err);
/* Valid UTF-8 gives valid UTF-8, even if the trie is damaged. Stops early once `out` has more than max_len bytes. */
void cria_charsmap_apply(const cria_charsmap *map, cria_str text, size_t max_len, cria_buffer *out);
