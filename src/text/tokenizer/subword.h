/* subword.h: the models that turn one word into tokens. Zeroed means empty; deinit also follows a failed init. */
#pragma once

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/vocab.h"

typedef struct {
    bool by_score;             /* SentencePiece: any pair that spells a token merges, the highest score first. */
    bool ignore_merges;        /* A word that is a token stays whole. */
    struct cria_merge *merges; /* A hash table, with merge_mask + 1 places. */
    size_t merge_mask;
    cria_token by_character[CRIA_BYTE_LEVEL_END];
    uint64_t seams[256 * 256 / 64]; /* A bit for each pair of bytes between which some merge joins. */
} cria_bpe;

/* Says, by the hash of a text, whether a token may start with it or be it, which spares most lookups. */
typedef struct {
    uint8_t *hints;
    size_t mask;
} cria_prefix_filter;

typedef enum { CRIA_BPE, CRIA_UNIGRAM, CRIA_WORDPIECE } cria_subword_type;

typedef struct {
    cria_subword_type type;
    const cria_vocab *vocab;
    cria_token unknown; /* Without one, text that has no token is dropped. */
    bool fuses_unknown; /* A run of such text gives one unknown token. */
    bool falls_back_to_bytes;
    double *scores; /* Of Unigram, and of BPE by score. */
    double unknown_score;
    cria_prefix_filter prefixes; /* Of Unigram. */
    size_t max_word_characters;  /* Of WordPiece. */
    cria_bpe bpe;
} cria_subword_model;

/* `declared` is the pipeline's "model". Borrows the vocabulary. */
cria_status cria_subword_init(cria_subword_model *model, const json_t *declared, const cria_metadata *metadata,
                              const cria_vocab *vocab, cria_error *err);
void cria_subword_deinit(cria_subword_model *model);

/* Where the tokens go, and working memory, which is zeroed before its first use. */
typedef struct {
    cria_token_array *out;
    bool after_unknown; /* Within the word. */
    bool is_too_long;   /* A word was past CRIA_MAX_RUN_LEN. */
    CRIA_ARRAY(struct cria_symbol) symbols;
    CRIA_ARRAY(uint32_t) ranks;
    CRIA_ARRAY(struct cria_path_end) paths;
} cria_token_sink;

void cria_token_sink_deinit(cria_token_sink *sink);

/* All of these return false when memory runs out, or with `is_too_long` set. A word is valid UTF-8 and not empty. */
bool cria_subword_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink);
/* For bytes that are not UTF-8. */
bool cria_subword_encode_bytes(const cria_subword_model *model, cria_str bytes, cria_token_sink *sink);

/* ---- For the three models ---- */

/* Appends `token`, or what stands in for `text` if it is CRIA_NO_TOKEN. */
bool cria_subword_emit(const cria_subword_model *model, cria_token token, cria_str text, cria_token_sink *sink);
/* False if nothing stands in for `text`. */
bool cria_subword_has_stand_in(const cria_subword_model *model, cria_str text);

cria_status cria_bpe_init(cria_subword_model *model, const cria_metadata *metadata, cria_error *err);
bool cria_bpe_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink);
cria_status cria_unigram_init(cria_subword_model *model, cria_error *err);
bool cria_unigram_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink);
bool cria_wordpiece_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink);
