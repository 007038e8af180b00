/* WordPiece (Devlin et al. 2019): take the longest token again and again; if none fits, the whole word is unknown.
 * GGUF marks the tokens that start a word, with a metaspace, where BERT's own files mark the others. */
#include "text/tokenizer/subword.h"

#include "text/tokenizer/unicode.h"

static const cria_str mark = CRIA_STR(CRIA_METASPACE);

/* The longest token at *at, which it moves past, or CRIA_NO_TOKEN. */
static cria_token take_longest(const cria_vocab *vocab, cria_str word, size_t *at) {
    char spelling[sizeof CRIA_METASPACE + CRIA_MAX_TOKEN_BYTES];
    cria_str rest = cria_str_slice(word, *at, word.len);
    size_t mark_len = *at == 0 ? mark.len : 0, len = cria_min(rest.len, vocab->longest_normal_bytes);
    /* A metaspace in the text must not pass for the mark. */
    if (*at > 0 && cria_str_starts_with(rest, mark)) len = cria_min(len, mark.len);
    memcpy(spelling, mark.data, mark_len);
    memcpy(spelling + mark_len, rest.data, len);
    for (; len > 0; len--) {
        if (len < rest.len && cria_is_continuation_byte(rest.data[len])) continue;
        cria_token token = cria_vocab_find_normal(vocab, (cria_str){spelling, mark_len + len});
        if (token == CRIA_NO_TOKEN) continue;
        *at += len;
        return token;
    }
    return CRIA_NO_TOKEN;
}

bool cria_wordpiece_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink) {
    size_t n_before = sink->out->len, at = 0;
    bool is_short_enough = cria_utf8_count(word) <= model->max_word_characters;
    while (is_short_enough && at < word.len) {
        cria_token token = take_longest(model->vocab, word, &at);
        if (token == CRIA_NO_TOKEN) break;
        if (!cria_array_push(sink->out, token)) return false;
    }
    if (at == word.len) return true;
    sink->out->len = n_before;
    return cria_subword_emit(model, CRIA_NO_TOKEN, word, sink);
}
