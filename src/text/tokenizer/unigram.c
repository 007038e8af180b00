/* The Unigram model (Kudo 2018): the segmentation whose scores have the highest sum, by Viterbi's algorithm. */
#include "text/tokenizer/subword.h"

#include "text/tokenizer/unicode.h"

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
    for (size_t end = begin; end < word.len && end - begin <= model->vocab->longest_normal_bytes;) {
        bool is_one_character = end == begin;
        cria_next_character(word, &end);
        cria_token token = cria_vocab_find_normal(model->vocab, cria_str_slice(word, begin, end));
        if (token != CRIA_NO_TOKEN)
            offer(paths, begin, end, token, model->scores[token]);
        else if (is_one_character)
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
    if (!cria_array_reserve(&sink->paths, word.len + 1)) return false;
    path_end *paths = memset(sink->paths.data, 0, (word.len + 1) * sizeof *paths);
    for (size_t begin = 0; begin < word.len; cria_next_character(word, &begin)) extend_from(model, word, begin, paths);
    turn_forwards(paths, word.len);
    for (size_t at = 0; at < word.len; at += paths[at].len)
        if (!cria_subword_emit(model, paths[at].token, cria_str_slice(word, at, at + paths[at].len), sink))
            return false;
    return true;
}
