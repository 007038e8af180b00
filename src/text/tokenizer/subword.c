#include "text/tokenizer/subword.h"

#include <math.h>

/* How much worse than the rarest token SentencePiece scores an unknown character. */
static const double unknown_penalty = 10;

enum { DEFAULT_MAX_WORD_CHARACTERS = 100 };

static cria_status read_scores(cria_subword_model *model, const cria_metadata *metadata, cria_error *err) {
    const cria_meta_entry *exact, *rounded;
    CRIA_TRY(cria_metadata_array(metadata, CRIA_KEY_EXACT_SCORES, CRIA_META_F64, &exact, err));
    CRIA_TRY(cria_metadata_array(metadata, "tokenizer.ggml.scores", CRIA_META_F32, &rounded, err));
    const cria_meta_entry *stored = exact ? exact : rounded;
    size_t n_vocab = model->vocab->len;
    if (!stored || stored->len < n_vocab)
        return cria_fail(err, CRIA_ERR_CORRUPT, "tokenizer.ggml.scores has %zu entries for %zu tokens",
                         stored ? stored->len : 0, n_vocab);
    model->scores = cria_malloc(n_vocab, sizeof *model->scores);
    if (!model->scores) return cria_no_memory(err);
    double lowest = 0;
    for (size_t id = 0; id < n_vocab; id++) {
        double score = exact ? ((const double *)stored->data)[id] : ((const float *)stored->data)[id];
        if (isnan(score)) return cria_fail(err, CRIA_ERR_CORRUPT, "the score of token %zu is not a number", id);
        if (score < lowest && model->vocab->kinds[id] == CRIA_TOKEN_NORMAL) lowest = score;
        model->scores[id] = score;
    }
    model->unknown_score = lowest - unknown_penalty;
    return CRIA_OK;
}

static cria_status init_bpe(cria_subword_model *model, const json_t *declared, const cria_metadata *metadata,
                            cria_error *err) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < CRIA_COUNT(affixes); i++)
        if (cria_field_str(declared, affixes[i]).len)
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "BPE with %s is not supported", affixes[i]);
    if (json_number_value(json_object_get(declared, "dropout")) != 0)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "BPE with dropout is not supported; set it to null");
    model->fuses_unknown = cria_field_bool(declared, "fuse_unk", false);
    model->bpe.ignore_merges = cria_field_bool(declared, "ignore_merges", false);
    model->bpe.by_score = cria_field_bool(declared, "by_score", false);
    if (model->bpe.by_score) CRIA_TRY(read_scores(model, metadata, err));
    return cria_bpe_init(model, metadata, err);
}

cria_status cria_subword_init(cria_subword_model *model, const json_t *declared, const cria_metadata *metadata,
                              const cria_vocab *vocab, cria_error *err) {
    cria_str type = cria_field_str(declared, "type");
    model->vocab = vocab;
    model->unknown = cria_json_token(json_object_get(declared, "unk_id"), vocab->len);
    model->falls_back_to_bytes = cria_field_bool(declared, "byte_fallback", false);
    if (cria_str_is(type, "BPE")) return init_bpe(model, declared, metadata, err);
    if (vocab->longest_normal_bytes > CRIA_MAX_TOKEN_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "a token has %zu bytes; the limit is %d", vocab->longest_normal_bytes,
                         CRIA_MAX_TOKEN_BYTES);
    if (cria_str_is(type, "Unigram")) {
        model->type = CRIA_UNIGRAM;
        model->fuses_unknown = true;
        CRIA_TRY(read_scores(model, metadata, err));
        return cria_unigram_init(model, err);
    }
    if (!cria_str_is(type, "WordPiece"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the tokenizer model \"%.*s\" is not supported",
                         CRIA_STR_ARG(type));
    const json_t *limit = json_object_get(declared, "max_input_chars_per_word");
    model->type = CRIA_WORDPIECE;
    model->max_word_characters = limit ? (size_t)json_integer_value(limit) : DEFAULT_MAX_WORD_CHARACTERS;
    return CRIA_OK;
}

void cria_subword_deinit(cria_subword_model *model) {
    cria_free(model->scores);
    cria_free(model->prefixes.hints);
    cria_free(model->bpe.merges);
    *model = (cria_subword_model){0};
}

void cria_token_sink_deinit(cria_token_sink *sink) {
    cria_free(sink->symbols.data);
    cria_free(sink->ranks.data);
    cria_free(sink->paths.data);
}

bool cria_subword_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink) {
    sink->after_unknown = false;
    if (model->type == CRIA_UNIGRAM) return cria_unigram_encode(model, word, sink);
    return model->type == CRIA_WORDPIECE ? cria_wordpiece_encode(model, word, sink)
                                         : cria_bpe_encode(model, word, sink);
}
