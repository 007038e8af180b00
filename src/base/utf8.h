/* utf8.h: measuring, checking and repairing UTF-8. */
#pragma once

#include "base/buffer.h"

static inline bool cria_is_continuation_byte(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* These two go by continuation bytes alone, so the text need not be valid. */
size_t cria_utf8_count(cria_str text);
/* Where the character that ends at `end`, which is not 0, begins. */
size_t cria_utf8_previous(cria_str text, size_t end);

/* The length of the longest prefix of `text` that is valid. */
size_t cria_utf8_valid_len(cria_str text);

/* Appends `bytes`, with U+FFFD for each maximal invalid part, and returns how many it used. If more may follow, an
 * unfinished last character is left for the next call. */
size_t cria_utf8_repair(cria_str bytes, bool more_follows, cria_buffer *out);
