/* unicode.h: characters as the `tokenizers` package sees them. Its normalisers know an older Unicode, and models
 * were trained on what they produce, so their classes come from tables of ours and not from the system's library.
 * Text is valid UTF-8 unless a comment says otherwise. */
#pragma once

#include "base/utf8.h"

/* Returns the character at *at, and moves past it. */
static inline uint32_t cria_next_character(cria_str text, size_t *at) {
    uint32_t lead = (uint8_t)text.data[(*at)++];
    if (lead < 0x80) return lead;
    unsigned n_more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    uint32_t character = lead & 0x3F >> n_more;
    while (n_more--) character = character << 6 | (text.data[(*at)++] & 0x3F);
    return character;
}

typedef bool (*cria_character_class)(uint32_t character);

bool cria_is_whitespace(uint32_t character);
bool cria_is_number(uint32_t character);
/* What \w matches. */
bool cria_is_word_character(uint32_t character);
/* ASCII's symbols included. */
bool cria_is_punctuation(uint32_t character);
bool cria_is_mark(uint32_t character);
bool cria_is_nonspacing_mark(uint32_t character);
/* Control, format and private characters and U+FFFD, but not tabs and line ends. */
bool cria_is_invisible(uint32_t character);
bool cria_is_ideograph(uint32_t character);

/* These three also accept bytes that are not UTF-8. */
/* The first character, or 0 if the text does not start with one. */
uint32_t cria_peek_character(cria_str text);
cria_str cria_strip_left(cria_str text);
cria_str cria_strip_right(cria_str text);

typedef enum { CRIA_NFD, CRIA_NFC, CRIA_NFKD, CRIA_NFKC } cria_normal_form;

void cria_append_normal_form(cria_buffer *out, cria_str text, cria_normal_form form);
