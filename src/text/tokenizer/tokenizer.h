/* tokenizer.h: text to tokens and back.
 * Ownership: a tokenizer copies what it needs. Threads: it never changes, so any number may share one. */
#pragma once

#include "base/buffer.h"
#include "format/metadata.h"

typedef struct cria_tokenizer cria_tokenizer;

/* The values are GGUF's. */
typedef enum {
    CRIA_TOKEN_NORMAL = 1,
    CRIA_TOKEN_UNKNOWN,
    CRIA_TOKEN_CONTROL,
    CRIA_TOKEN_USER_DEFINED,
    CRIA_TOKEN_UNUSED,
    CRIA_TOKEN_BYTE,
} cria_token_kind;

/* Translates a Hugging Face folder's tokenizer files into GGUF's `tokenizer.*` keys, with its chat templates, its
 * end-of-generation and suppressed tokens, and whatever else of its pipeline GGUF has no key for. The vocabulary is
 * padded with unused tokens to n_vocab, and added tokens past it are left out; 0 keeps the folder's own size. Only
 * tokenizer.json is required. */
cria_status cria_tokenizer_import(const char *folder, size_t n_vocab, cria_metadata *metadata, cria_error *err);

cria_status cria_tokenizer_create(const cria_metadata *metadata, cria_tokenizer **out, cria_error *err);
void cria_tokenizer_destroy(cria_tokenizer *tokenizer);

typedef struct {
    cria_str text;
    unsigned flags; /* Of cria_tokenize_flags. */
    /* Optional, one per byte of the text: no added token is recognised where it would cover a byte that is set,
     * except for those that are only whitespace. */
    const uint8_t *is_quoted;
} cria_encode_input;

/* Appends to `out`. Bytes that are not UTF-8 are tokenised as bytes where the vocabulary can. */
cria_status cria_tokenizer_encode(const cria_tokenizer *tokenizer, cria_encode_input input, cria_token_array *out,
                                  cria_error *err);
/* Appends a reranker's input. *second_segment is the index at which the second text's part begins, or
 * CRIA_UNLIMITED if the model has a prompt to put the texts in. */
cria_status cria_tokenizer_encode_pair(const cria_tokenizer *tokenizer, cria_str first, cria_str second,
                                       cria_token_array *out, uint32_t *second_segment, cria_error *err);
/* Appends the whole text as valid UTF-8, with control tokens spelled out and without a space that encoding added. */
cria_status cria_tokenizer_decode(const cria_tokenizer *tokenizer, cria_token_span tokens, cria_buffer *out,
                                  cria_error *err);

size_t cria_tokenizer_n_vocab(const cria_tokenizer *tokenizer);
/* These three need a token of the vocabulary. A control token's bytes are its spelling; an unused one has none. */
cria_str cria_tokenizer_bytes(const cria_tokenizer *tokenizer, cria_token token);
cria_token_kind cria_tokenizer_kind(const cria_tokenizer *tokenizer, cria_token token);
bool cria_tokenizer_ends_generation(const cria_tokenizer *tokenizer, cria_token token);

/* The control or user-defined token with this spelling, or CRIA_NO_TOKEN. */
cria_token cria_tokenizer_find_added(const cria_tokenizer *tokenizer, cria_str spelling);
/* CRIA_NO_TOKEN if there is none. */
cria_token cria_tokenizer_special(const cria_tokenizer *tokenizer, cria_special role);
bool cria_tokenizer_adds_bos(const cria_tokenizer *tokenizer);
cria_token_span cria_tokenizer_end_tokens(const cria_tokenizer *tokenizer);
/* Ids outside the vocabulary have been dropped. */
cria_token_span cria_tokenizer_suppressed(const cria_tokenizer *tokenizer);
