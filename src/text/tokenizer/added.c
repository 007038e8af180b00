#include "text/tokenizer/added.h"

#include "base/utf8.h"

#include <stdlib.h>

typedef struct cria_added_token {
    cria_str text;
    cria_token id;
    bool is_control;
    bool is_whitespace; /* Some vocabularies add runs of spaces or line ends. These are text, even in a quotation. */
    bool strips_left, strips_right, is_whole_word;
} token;

static cria_status add(cria_added *added, const json_t *declared, const cria_vocab *vocab,
                       const cria_normalizer *normalizer, cria_normalizer_scratch *scratch, cria_error *err) {
    cria_token id = cria_json_token(json_object_get(declared, "id"), vocab->len);
    cria_str text = vocab->spellings[id];
    bool is_normalized = cria_field_bool(declared, "normalized", false);
    if (cria_utf8_valid_len(text) < text.len) return CRIA_OK; /* No text spells it. */
    if (is_normalized) {
        CRIA_TRY(cria_normalize(normalizer, scratch, (cria_edges){true, true, true}, &text, err));
        text.data = cria_arena_strdup(&added->arena, text);
        if (!text.data) return cria_no_memory(err);
    }
    if (text.len == 0) return CRIA_OK;
    if (text.len > CRIA_MAX_TOKEN_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "added token %u has %zu bytes; the limit is %d", id, text.len,
                         CRIA_MAX_TOKEN_BYTES);
    token entry = {
        .text = text,
        .id = id,
        .is_control = vocab->kinds[id] == CRIA_TOKEN_CONTROL || vocab->kinds[id] == CRIA_TOKEN_UNKNOWN,
        .is_whitespace = cria_strip_left(vocab->bytes[id]).len == 0,
        .strips_left = cria_field_bool(declared, "lstrip", false),
        .strips_right = cria_field_bool(declared, "rstrip", false),
        .is_whole_word = cria_field_bool(declared, "single_word", false),
    };
    cria_added_set *set = is_normalized ? &added->normalized : &added->raw;
    set->may_start[(uint8_t)text.data[0]] = true;
    return cria_array_push(&set->tokens, entry) ? CRIA_OK : cria_no_memory(err);
}

static int compare_tokens(const void *first, const void *second) {
    const token *a = first, *b = second;
    int order = memcmp(a->text.data, b->text.data, cria_min(a->text.len, b->text.len));
    if (order) return order;
    return a->text.len != b->text.len ? (int)a->text.len - (int)b->text.len : (int)a->id - (int)b->id;
}

static void sort(cria_added_set *set) {
    if (set->tokens.len) qsort(set->tokens.data, set->tokens.len, sizeof(token), compare_tokens);
}

cria_status cria_added_init(cria_added *added, const json_t *declared, const cria_vocab *vocab,
                            const cria_normalizer *normalizer, cria_error *err) {
    cria_normalizer_scratch scratch = {0};
    cria_status status = CRIA_OK;
    for (size_t i = 0; i < json_array_size(declared) && status == CRIA_OK; i++)
        status = add(added, json_array_get(declared, i), vocab, normalizer, &scratch, err);
    cria_normalizer_scratch_deinit(&scratch);
    sort(&added->raw);
    sort(&added->normalized);
    return status;
}

void cria_added_deinit(cria_added *added) {
    cria_free(added->raw.tokens.data);
    cria_free(added->normalized.tokens.data);
    cria_arena_deinit(&added->arena);
    *added = (cria_added){0};
}

/* Among sorted tokens that share `depth` bytes, the first whose next byte is at least `byte`. */
static const token *first_from(const token *begin, const token *end, size_t depth, int byte) {
    while (begin < end) {
        const token *middle = begin + (end - begin) / 2;
        if (middle->text.len > depth && (uint8_t)middle->text.data[depth] >= byte)
            end = middle;
        else
            begin = middle + 1;
    }
    return begin;
}

/* Each byte narrows the range of tokens that could match, as a walk down a trie would. */
static const token *longest_at(const cria_added_set *set, cria_encode_input input, size_t at) {
    const token *begin = set->tokens.data, *end = begin + set->tokens.len, *longest = NULL;
    bool quoted = false;
    for (size_t depth = 0; at + depth < input.text.len; depth++) {
        uint8_t byte = (uint8_t)input.text.data[at + depth];
        begin = first_from(begin, end, depth, byte);
        end = first_from(begin, end, depth, byte + 1);
        if (begin == end) break;
        quoted |= input.is_quoted && input.is_quoted[at + depth];
        bool allowed =
            begin->is_control ? !quoted && (input.flags & CRIA_PARSE_SPECIAL) : !quoted || begin->is_whitespace;
        if (allowed && begin->text.len == depth + 1) longest = begin;
    }
    return longest;
}

static bool is_word_character_at(cria_str text, size_t at) {
    return cria_is_word_character(cria_peek_character(cria_str_slice(text, at, text.len)));
}

static bool touches_word(cria_str text, size_t begin, size_t end) {
    if (is_word_character_at(text, end)) return true;
    return begin > 0 && is_word_character_at(text, cria_utf8_previous(text, begin));
}

cria_added_match cria_added_find(const cria_added_set *set, cria_encode_input input, size_t from) {
    cria_str text = input.text;
    for (size_t begin = from; set->tokens.len && begin < text.len; begin++) {
        const token *found = set->may_start[(uint8_t)text.data[begin]] ? longest_at(set, input, begin) : NULL;
        if (!found) continue;
        size_t end = begin + found->text.len;
        if (found->is_whole_word && touches_word(text, begin, end)) {
            begin = end - 1;
            continue;
        }
        if (found->strips_left) begin = from + cria_strip_right(cria_str_slice(text, from, begin)).len;
        if (found->strips_right) end = text.len - cria_strip_left(cria_str_slice(text, end, text.len)).len;
        return (cria_added_match){found->id, begin, end};
    }
    return (cria_added_match){CRIA_NO_TOKEN, text.len, text.len};
}
