/* added.h: the tokens that are looked for in the text before it is split: control and user-defined ones.
 * Zeroed means none; deinit also follows a failed init. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocab.h"

typedef struct {
    CRIA_ARRAY(struct cria_added_token) tokens; /* Sorted by their text. */
    bool may_start[256];
} cria_added_set;

typedef struct {
    cria_added_set raw, normalized; /* Looked for before and after the normaliser. */
    cria_arena arena;
} cria_added;

/* Borrows the vocabulary, and needs the ids in `declared` to have been checked by it. */
cria_status cria_added_init(cria_added *added, const json_t *declared, const cria_vocab *vocab,
                            const cria_normalizer *normalizer, cria_error *err);
void cria_added_deinit(cria_added *added);

typedef struct {
    cria_token token;  /* CRIA_NO_TOKEN if there is none, and then both offsets are the text's length. */
    size_t begin, end; /* With the whitespace that the token swallows. */
} cria_added_match;

/* The leftmost and then longest token at or after `from` that the input's flags and quoting allow. */
cria_added_match cria_added_find(const cria_added_set *set, cria_encode_input input, size_t from);
