/* byte_level.h: GPT-2's alphabet, which spells each byte as one printable character. Printable bytes stand for
 * themselves; the other 68 take the characters from U+0100 on, in order. */
#pragma once

#include <stdint.h>

enum { CRIA_BYTE_LEVEL_END = 0x144 };

static inline uint32_t cria_byte_to_character(uint8_t byte) {
    if (byte <= 0x20) return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0) return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* -1 for a character outside the alphabet. */
static inline int cria_character_to_byte(uint32_t character) {
    if (character >= CRIA_BYTE_LEVEL_END) return -1;
    if (character == 0x143) return 0xAD;
    if (character >= 0x121) return (int)character - 0x121 + 0x7F;
    if (character >= 0x100) return (int)character - 0x100;
    return cria_byte_to_character((uint8_t)character) == character ? (int)character : -1;
}
