/* vocab.h: each token's spelling, kind and bytes. Zeroed means empty; deinit also follows a failed init. */
#pragma once

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    size_t len;
    cria_spelling spelling;
    cria_str *spellings; /* As in the file. */
    cria_str *bytes;     /* What the spelling stands for. */
    uint8_t *kinds;      /* Of cria_token_kind. */
    cria_map index;      /* By spelling, without unused tokens. */
    size_t longest_normal_bytes;
    cria_token byte_tokens[256]; /* CRIA_NO_TOKEN where the vocabulary has none. */
    cria_arena arena;
} cria_vocab;

typedef struct {
    cria_str_span spellings;
    const int32_t *kinds; /* NULL if all are normal. */
} cria_stored_vocab;

/* Finds and checks the vocabulary's keys. The result borrows from the metadata. */
cria_status cria_stored_vocab_read(const cria_metadata *metadata, cria_stored_vocab *out, cria_error *err);

cria_status cria_vocab_init(cria_vocab *vocab, cria_stored_vocab stored, const json_t *pipeline, cria_error *err);
void cria_vocab_deinit(cria_vocab *vocab);

/* The byte that a spelling such as <0x0A> stands for, or -1. */
int cria_spelled_byte(cria_str spelling);

/* CRIA_NO_TOKEN if there is none. */
static inline cria_token cria_vocab_find(const cria_vocab *vocab, cria_str spelling) {
    return cria_map_get(&vocab->index, spelling);
}

/* Subword models search with this, so that plain text never yields a control token. */
static inline cria_token cria_vocab_find_normal(const cria_vocab *vocab, cria_str spelling) {
    cria_token token = cria_vocab_find(vocab, spelling);
    return token != CRIA_NO_TOKEN && vocab->kinds[token] == CRIA_TOKEN_NORMAL ? token : CRIA_NO_TOKEN;
}
