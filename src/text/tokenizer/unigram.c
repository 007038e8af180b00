/* The Unigram model (Kudo 2018): the segmentation whose scores have the highest sum, by Viterbi's algorithm. */
#include "text/tokenizer/subword.h"

#include "text/tokenizer/unicode.h"

enum { MAY_CONTINUE = 1, MAY_BE_TOKEN = 2, HINTS_PER_TOKEN = 8 };

/* Extends *hash, which starts at 0, by one byte, and returns the hint for the text so far. */
static uint8_t *next_hint(const cria_prefix_filter *filter, uint64_t *hash, char byte) {
    *hash = (*hash + (uint8_t)byte + 1) * 0x9E3779B97F4A7C15;
    return &filter->hints[*hash >> 36 & filter->mask];
}

cria_status cria_unigram_init(cria_subword_model *model, cria_error *err) {
    size_t capacity = 1;
    while (capacity < HINTS_PER_TOKEN * model->vocab->len) capacity *= 2;
    model->prefixes = (cria_prefix_filter){cria_calloc(capacity, 1), capacity - 1};
    if (!model->prefixes.hints) return cria_no_memory(err);
    for (size_t id = 0; id < model->vocab->len; id++) {
        cria_str spelling = model->vocab->spellings[id];
        uint64_t hash = 0;
        for (size_t i = 0; i < spelling.len; i++)
            *next_hint(&model->prefixes, &hash, spelling.data[i]) |= i + 1 < spelling.len ? MAY_CONTINUE : MAY_BE_TOKEN;
    }
    return CRIA_OK;
}

/* The best segmentation of the word up to one offset. */
typedef struct cria_path_end {
    double score;
    cria_token token; /* Its last, or CRIA_NO_TOKEN for an unknown character. */
    uint32_t len;     /* Of that token; 0 until a segmentation is found. */
} path_end;

static void offer(path_end *paths, size_t begin, size_t end, cria_token token, double token_score) {
    double score = paths[begin].score + token_score;
    if (paths[end].len == 0 || score > paths[end].score) paths[end] = (path_end){score, token, (uint32_t)(end - begin)};
}

static void extend_from(const cria_subword_model *model, cria_str word, size_t begin, path_end *paths) {
    uint64_t hash = 0;
    uint8_t hint = MAY_CONTINUE;
    for (size_t end = begin;
         end < word.len && end - begin <= model->vocab->longest_normal_bytes && (hint & MAY_CONTINUE);) {
        size_t last = end;
        cria_next_character(word, &end);
        for (size_t i = last; i < end; i++) hint = *next_hint(&model->prefixes, &hash, word.data[i]);
        cria_token token = hint & MAY_BE_TOKEN ? cria_vocab_find_normal(model->vocab, cria_str_slice(word, begin, end))
                                               : CRIA_NO_TOKEN;
        if (token != CRIA_NO_TOKEN)
            offer(paths, begin, end, token, model->scores[token]);
        else if (last == begin)
            offer(paths, begin, end, CRIA_NO_TOKEN, model->unknown_score);
    }
}

/* Moves each step of the best path from the offset where it ends to the one where it begins. */
static void turn_forwards(path_end *paths, size_t end) {
    for (path_end step = paths[end]; end > 0;) {
        end -= step.len;
        path_end earlier = paths[end];
        paths[end] = step;
        step = earlier;
    }
}

bool cria_unigram_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink) {
    sink->is_too_long = word.len > CRIA_MAX_RUN_LEN;
    if (sink->is_too_long || !cria_array_reserve(&sink->paths, word.len + 1)) return false;
    path_end *paths = memset(sink->paths.data, 0, (word.len + 1) * sizeof *paths);
    for (size_t begin = 0; begin < word.len; cria_next_character(word, &begin)) extend_from(model, word, begin, paths);
    turn_forwards(paths, word.len);
    for (size_t at = 0; at < word.len; at += paths[at].len)
        if (!cria_subword_emit(model, paths[at].token, cria_str_slice(word, at, at + paths[at].len), sink))
            return false;
    return true;
}
