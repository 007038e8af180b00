/* utf8.h: checking and repairing UTF-8. */
#pragma once

#include "base/buffer.h"

/* The length of the longest prefix of `text` that is valid. */
size_t cria_utf8_valid_len(cria_str text);

/* Appends `bytes`, with U+FFFD for each maximal invalid part, and returns how many it used. If more may follow, an
 * unfinished last character is left for the next call. */
size_t cria_utf8_repair(cria_str bytes, bool more_follows, cria_buffer *out);
