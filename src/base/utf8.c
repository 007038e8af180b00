#include "base/utf8.h"

#include "base/span.h"

size_t cria_utf8_count(cria_str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++) count += !cria_is_continuation_byte(text.data[i]);
    return count;
}

size_t cria_utf8_previous(cria_str text, size_t end) {
    size_t begin = end - 1;
    while (begin > 0 && cria_is_continuation_byte(text.data[begin])) begin--;
    return begin;
}

typedef struct {
    size_t len; /* Of the longest prefix that some character starts with; 0 if there is none. */
    bool whole;
} character;

/* utf8proc cannot tell an unfinished character from a wrong one, which streaming needs. The ranges are those of
 * the Unicode Standard, table 3-7. */
static character first_character(cria_str text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t lead = bytes[0];
    if (lead < 0x80) return (character){1, true};
    if (lead < 0xC2 || lead > 0xF4) return (character){0, false};
    size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4, len = 1;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (; len < needed && len < text.len && bytes[len] >= low && bytes[len] <= high; len++) {
        low = 0x80;
        high = 0xBF;
    }
    return (character){len, len == needed};
}

size_t cria_utf8_valid_len(cria_str text) {
    size_t at = 0;
    while (at < text.len) {
        character next = first_character(cria_str_slice(text, at, text.len));
        if (!next.whole) break;
        at += next.len;
    }
    return at;
}

size_t cria_utf8_repair(cria_str bytes, bool more_follows, cria_buffer *out) {
    size_t at = 0;
    while (at < bytes.len) {
        size_t valid_end = at + cria_utf8_valid_len(cria_str_slice(bytes, at, bytes.len));
        cria_buffer_append(out, cria_str_slice(bytes, at, valid_end));
        at = valid_end;
        if (at == bytes.len) break;
        character broken = first_character(cria_str_slice(bytes, at, bytes.len));
        if (more_follows && at + broken.len == bytes.len) break;
        cria_buffer_append_code_point(out, 0xFFFD);
        at += cria_max(broken.len, 1);
    }
    return at;
}
