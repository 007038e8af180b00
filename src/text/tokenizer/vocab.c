#include "text/tokenizer/vocab.h"

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/unicode.h"

_Static_assert(CRIA_MAP_ABSENT == CRIA_NO_TOKEN, "a failed lookup is used as a token");

cria_status cria_stored_vocab_read(const cria_metadata *metadata, cria_stored_vocab *out, cria_error *err) {
    const cria_meta_entry *tokens, *kinds;
    CRIA_TRY(cria_metadata_array(metadata, "tokenizer.ggml.tokens", CRIA_META_STRING, &tokens, err));
    CRIA_TRY(cria_metadata_array(metadata, "tokenizer.ggml.token_type", CRIA_META_I32, &kinds, err));
    if (!tokens || tokens->len == 0)
        return cria_fail(err, CRIA_ERR_CORRUPT,
                         "the model has no vocabulary: tokenizer.ggml.tokens is missing or empty");
    if (tokens->len > CRIA_MAX_TOKENS)
        return cria_fail(err, CRIA_ERR_LIMIT, "the vocabulary has %zu tokens; the limit is %d", tokens->len,
                         CRIA_MAX_TOKENS);
    if (kinds && kinds->len < tokens->len)
        return cria_fail(err, CRIA_ERR_CORRUPT, "%s has %zu entries for %zu tokens", kinds->key, kinds->len,
                         tokens->len);
    *out = (cria_stored_vocab){{tokens->data, tokens->len}, kinds ? kinds->data : NULL};
    return CRIA_OK;
}

int cria_spelled_byte(cria_str spelling) {
    static const char digits[16] = "0123456789ABCDEF";
    if (spelling.len != 6 || memcmp(spelling.data, "<0x", 3) != 0 || spelling.data[5] != '>') return -1;
    const char *high = memchr(digits, spelling.data[3], sizeof digits),
               *low = memchr(digits, spelling.data[4], sizeof digits);
    return high && low ? (int)((high - digits) * 16 + (low - digits)) : -1;
}

/* These three write no more bytes than the spelling has, and return how many. It need not be UTF-8. */

static size_t unspell_byte_level(cria_str spelling, char *out) {
    size_t len = 0;
    for (size_t at = 0; at < spelling.len;) {
        size_t next = at;
        bool is_pair = (spelling.data[at] & 0xE0) == 0xC0 && at + 1 < spelling.len;
        int byte = is_pair ? cria_character_to_byte(cria_next_character(spelling, &next)) : -1;
        out[len++] = byte < 0 ? spelling.data[at] : (char)byte;
        at = byte < 0 ? at + 1 : next;
    }
    return len;
}

static size_t unspell_metaspace(cria_str spelling, char *out) {
    static const cria_str metaspace = CRIA_STR(CRIA_METASPACE);
    size_t len = 0;
    for (size_t at = 0; at < spelling.len;) {
        bool is_space = cria_str_starts_with(cria_str_slice(spelling, at, spelling.len), metaspace);
        out[len++] = is_space ? ' ' : spelling.data[at];
        at += is_space ? metaspace.len : 1;
    }
    return len;
}

static size_t unspell(cria_spelling how, cria_token_kind kind, cria_str spelling, char *out) {
    bool is_text = kind == CRIA_TOKEN_NORMAL || kind == CRIA_TOKEN_USER_DEFINED;
    if (kind == CRIA_TOKEN_UNUSED) return 0;
    if (kind == CRIA_TOKEN_NORMAL && how == CRIA_SPELLING_BYTE_LEVEL) return unspell_byte_level(spelling, out);
    if (is_text && how == CRIA_SPELLING_METASPACE) return unspell_metaspace(spelling, out);
    if (kind == CRIA_TOKEN_BYTE && cria_spelled_byte(spelling) >= 0) {
        *out = (char)cria_spelled_byte(spelling);
        return 1;
    }
    memcpy(out, spelling.data, spelling.len);
    return spelling.len;
}

static cria_status read_kinds(cria_vocab *vocab, const int32_t *stored, const json_t *added_tokens, cria_error *err) {
    for (size_t id = 0; id < vocab->len; id++) {
        int32_t kind = stored ? stored[id] : CRIA_TOKEN_NORMAL;
        if (kind < 0 || kind > CRIA_TOKEN_BYTE)
            return cria_fail(err, CRIA_ERR_CORRUPT, "token %zu has the unknown type %d", id, kind);
        vocab->kinds[id] = kind ? (uint8_t)kind : CRIA_TOKEN_UNUSED; /* 0 is "undefined". */
    }
    for (size_t i = 0; i < json_array_size(added_tokens); i++) {
        const json_t *added = json_array_get(added_tokens, i);
        cria_token id = cria_json_token(json_object_get(added, "id"), vocab->len);
        if (id == CRIA_NO_TOKEN)
            return cria_fail(err, CRIA_ERR_CORRUPT, "added token %zu is outside the vocabulary", i);
        if (cria_field_bool(added, "special", false) && vocab->kinds[id] != CRIA_TOKEN_UNKNOWN)
            vocab->kinds[id] = CRIA_TOKEN_CONTROL;
    }
    return CRIA_OK;
}

static bool copy_texts(cria_vocab *vocab, cria_str_span spellings) {
    size_t size_bytes = 0;
    for (size_t id = 0; id < vocab->len; id++) size_bytes += spellings.data[id].len + 1;
    char *spelled = cria_arena_alloc(&vocab->arena, size_bytes, 1),
         *bytes = cria_arena_alloc(&vocab->arena, size_bytes, 1);
    if (!spelled || !bytes) return false;
    for (size_t id = 0; id < vocab->len; id++) {
        cria_str spelling = spellings.data[id];
        vocab->spellings[id] = (cria_str){memcpy(spelled, spelling.data, spelling.len), spelling.len};
        vocab->bytes[id] = (cria_str){bytes, unspell(vocab->spelling, vocab->kinds[id], spelling, bytes)};
        spelled += spelling.len + 1;
        bytes += vocab->bytes[id].len + 1;
    }
    return true;
}

/* Of tokens that are spelled alike, the last normal one is found. */
static bool index_tokens(cria_vocab *vocab) {
    cria_token_kind kind_for_bytes = vocab->spelling == CRIA_SPELLING_BYTE_LEVEL ? CRIA_TOKEN_NORMAL : CRIA_TOKEN_BYTE;
    for (size_t byte = 0; byte < CRIA_COUNT(vocab->byte_tokens); byte++) vocab->byte_tokens[byte] = CRIA_NO_TOKEN;
    for (cria_token id = 0; id < vocab->len; id++) {
        cria_str spelling = vocab->spellings[id], bytes = vocab->bytes[id];
        bool is_normal = vocab->kinds[id] == CRIA_TOKEN_NORMAL;
        if (bytes.len == 0 || (!is_normal && cria_vocab_find_normal(vocab, spelling) != CRIA_NO_TOKEN)) continue;
        if (!cria_map_put(&vocab->index, spelling, id)) return false;
        if (is_normal) vocab->longest_normal_bytes = cria_max(vocab->longest_normal_bytes, spelling.len);
        if (vocab->kinds[id] == kind_for_bytes && bytes.len == 1) vocab->byte_tokens[(uint8_t)bytes.data[0]] = id;
    }
    return true;
}

cria_status cria_vocab_init(cria_vocab *vocab, cria_stored_vocab stored, const json_t *pipeline, cria_error *err) {
    vocab->len = stored.spellings.len;
    vocab->spelling = cria_pipeline_spelling(pipeline);
    vocab->spellings = cria_arena_alloc(&vocab->arena, vocab->len, sizeof *vocab->spellings);
    vocab->bytes = cria_arena_alloc(&vocab->arena, vocab->len, sizeof *vocab->bytes);
    vocab->kinds = cria_arena_alloc(&vocab->arena, vocab->len, sizeof *vocab->kinds);
    if (!vocab->spellings || !vocab->bytes || !vocab->kinds) return cria_no_memory(err);
    CRIA_TRY(read_kinds(vocab, stored.kinds, json_object_get(pipeline, "added_tokens"), err));
    return copy_texts(vocab, stored.spellings) && index_tokens(vocab) ? CRIA_OK : cria_no_memory(err);
}

void cria_vocab_deinit(cria_vocab *vocab) {
    cria_map_deinit(&vocab->index);
    cria_arena_deinit(&vocab->arena);
    *vocab = (cria_vocab){0};
}
