#include "text/tokenizer/charsmap.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

/* `tokenizers` looks a grapheme up whole only up to this size, and otherwise character by character. */
enum { LONGEST_KEY_BYTES = 5 };

/* A node of the trie, in the layout of the Darts-clone library. */
typedef struct {
    uint32_t label, offset_to_children, value;
    bool has_leaf;
} unit;

static unit unit_at(const cria_charsmap *map, size_t index) {
    uint32_t bits = UINT32_MAX;
    if (index < map->trie.len / sizeof bits) memcpy(&bits, map->trie.data + index * sizeof bits, sizeof bits);
    return (unit){.label = bits & 0x800000FF,
                  .offset_to_children = bits >> 10 << (bits & 0x200 ? 8 : 0),
                  .value = bits & 0x7FFFFFFF,
                  .has_leaf = bits & 0x100};
}

/* The replacement for the shortest prefix of `key` that has one. No data if there is none. */
static cria_str replacement_for(const cria_charsmap *map, cria_str key) {
    size_t index = unit_at(map, 0).offset_to_children;
    for (size_t i = 0; i < key.len && key.data[i]; i++) {
        index ^= (uint8_t)key.data[i];
        unit node = unit_at(map, index);
        if (node.label != (uint8_t)key.data[i]) break;
        index ^= node.offset_to_children;
        if (!node.has_leaf) continue;
        size_t begin = unit_at(map, index).value;
        if (begin >= map->replacements.len || cria_is_continuation_byte(map->replacements.data[begin])) break;
        const char *text = map->replacements.data + begin;
        return (cria_str){text, strnlen(text, map->replacements.len - begin)};
    }
    return (cria_str){0};
}

cria_status cria_charsmap_init(cria_charsmap *map, cria_str stored, cria_error *err) {
    uint32_t trie_bytes = 0;
    if (stored.len >= sizeof trie_bytes) memcpy(&trie_bytes, stored.data, sizeof trie_bytes);
    size_t trie_end = sizeof trie_bytes + trie_bytes;
    if (trie_end > stored.len) return cria_fail(err, CRIA_ERR_CORRUPT, "precompiled_charsmap is cut short");
    map->trie = cria_str_slice(stored, sizeof trie_bytes, trie_end);
    map->replacements = cria_str_slice(stored, trie_end, stored.len);
    if (cria_utf8_valid_len(map->replacements) < map->replacements.len)
        return cria_fail(err, CRIA_ERR_CORRUPT, "the replacements of precompiled_charsmap are not UTF-8");
    for (int c = ' '; c <= '~'; c++) map->keeps[c] = !replacement_for(map, (cria_str){&(char){(char)c}, 1}).data;
    return CRIA_OK;
}

static size_t grapheme_end(cria_str text, size_t at) {
    int32_t state = 0, last = (int32_t)cria_next_character(text, &at);
    for (size_t end = at; at < text.len; at = end) {
        int32_t next = (int32_t)cria_next_character(text, &end);
        if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
        last = next;
    }
    return at;
}

/* The last of a run is left, since what follows may join its grapheme. */
static size_t kept_end(const cria_charsmap *map, cria_str text, size_t at) {
    while (at + 1 < text.len && map->keeps[(uint8_t)text.data[at]] && map->keeps[(uint8_t)text.data[at + 1]]) at++;
    return at;
}

static void append_grapheme(const cria_charsmap *map, cria_str grapheme, size_t max_len, cria_buffer *out) {
    cria_str whole = grapheme.len <= LONGEST_KEY_BYTES ? replacement_for(map, grapheme) : (cria_str){0};
    cria_buffer_append(out, whole);
    for (size_t begin = 0, end = 0; !whole.data && begin < grapheme.len && out->len <= max_len; begin = end) {
        cria_next_character(grapheme, &end);
        cria_str character = cria_str_slice(grapheme, begin, end), replacement = replacement_for(map, character);
        cria_buffer_append(out, replacement.data ? replacement : character);
    }
}

void cria_charsmap_apply(const cria_charsmap *map, cria_str text, size_t max_len, cria_buffer *out) {
    for (size_t at = 0; at < text.len && out->len <= max_len;) {
        size_t begin = kept_end(map, text, at);
        cria_buffer_append(out, cria_str_slice(text, at, begin));
        at = grapheme_end(text, begin);
        append_grapheme(map, cria_str_slice(text, begin, at), max_len, out);
    }
}
