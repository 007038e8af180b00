#include "text/tokenizer/charsmap.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

/* `tokenizers` looks a grapheme up whole only up to this size, and otherwise character by character. */
enum { LONGEST_KEY_BYTES = 5 };

cria_status cria_charsmap_init(cria_charsmap *map, cria_str stored, cria_error *err) {
    uint32_t trie_bytes = 0;
    if (stored.len >= sizeof trie_bytes) memcpy(&trie_bytes, stored.data, sizeof trie_bytes);
    size_t trie_end = sizeof trie_bytes + trie_bytes;
    if (trie_end > stored.len) return cria_fail(err, CRIA_ERR_CORRUPT, "precompiled_charsmap is cut short");
    *map = (cria_charsmap){cria_str_slice(stored, sizeof trie_bytes, trie_end),
                           cria_str_slice(stored, trie_end, stored.len)};
    if (cria_utf8_valid_len(map->replacements) == map->replacements.len) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT, "the replacements of precompiled_charsmap are not UTF-8");
}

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

/* Appends the replacement for the shortest prefix of `key` that has one. */
static bool replace(const cria_charsmap *map, cria_str key, cria_buffer *out) {
    size_t index = unit_at(map, 0).offset_to_children;
    for (size_t i = 0; i < key.len && key.data[i]; i++) {
        index ^= (uint8_t)key.data[i];
        unit node = unit_at(map, index);
        if (node.label != (uint8_t)key.data[i]) return false;
        index ^= node.offset_to_children;
        if (!node.has_leaf) continue;
        size_t begin = unit_at(map, index).value;
        if (begin >= map->replacements.len || cria_is_continuation_byte(map->replacements.data[begin])) return false;
        const char *text = map->replacements.data + begin;
        cria_buffer_append(out, (cria_str){text, strnlen(text, map->replacements.len - begin)});
        return true;
    }
    return false;
}

static size_t grapheme_end(cria_str text, size_t at) {
    int32_t state = 0, last = (int32_t)cria_next_character(text, &at);
    for (size_t end = at; at < text.len; at = end) {
        int32_t next = (int32_t)cria_next_character(text, &end);
        if ((last | next) < 0x80 && last != '\r') break;
        if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
        last = next;
    }
    return at;
}

void cria_charsmap_apply(const cria_charsmap *map, cria_str text, size_t max_len, cria_buffer *out) {
    for (size_t at = 0; at < text.len && out->len <= max_len;) {
        size_t end = grapheme_end(text, at);
        if (end - at > 1 && end - at <= LONGEST_KEY_BYTES && replace(map, cria_str_slice(text, at, end), out)) at = end;
        for (size_t begin = at; begin < end && out->len <= max_len; begin = at) {
            cria_next_character(text, &at);
            if (!replace(map, cria_str_slice(text, begin, at), out))
                cria_buffer_append(out, cria_str_slice(text, begin, at));
        }
    }
}
