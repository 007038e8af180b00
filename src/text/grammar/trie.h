/* trie.h: the tries of a vocabulary.
 *
 * Nearly all tokens are plain: whole characters that a JSON string holds without an escape. Where a grammar takes any
 * plain text up to some length, those tokens need no test, so they are kept in slices by length, each with its mask. */
#pragma once

#include "base/array.h"
#include "text/grammar/vocabulary.h"

/* Nodes are in depth-first order, so a subtree is a run of nodes, and its tokens are a run too. */
typedef struct {
    uint32_t skip;        /* The first node after this subtree. */
    uint32_t first_token; /* This node's own tokens end at the next node's first. */
    uint32_t depth;       /* The bytes before this one. */
    uint8_t byte;
    uint8_t height; /* The most bytes after this one. UINT8_MAX if that many or more, or if they may not be plain. */
} cria_trie_node;

typedef struct {
    CRIA_ARRAY(cria_trie_node) nodes; /* The last only ends the runs. */
    struct {
        uint32_t begin, end;
    } subtrees[256]; /* The nodes of the tokens that start with each byte. */
    cria_token_array tokens;
    uint64_t *mask;
    uint32_t plain_len; /* The tokens are plain and no longer than this; CRIA_UNLIMITED if they are not plain. */
} cria_trie;

enum { CRIA_N_SLICES = 5 };

/* Control tokens, tokens that end generation and tokens without text are in no slice. */
typedef struct {
    cria_trie slices[CRIA_N_SLICES];
    uint64_t *any_token; /* All that have text and do not end generation. */
    size_t n_mask_words;
    size_t longest_token;
} cria_tries;

const cria_tokenizer *cria_vocabulary_tokenizer(const cria_vocabulary *vocabulary);
/* Builds them if this is the first call. */
cria_status cria_vocabulary_tries(cria_vocabulary *vocabulary, const cria_tries **out, cria_error *err);
/* Whether a grammar matches this token by its bytes. */
bool cria_token_is_text(const cria_tokenizer *tokenizer, cria_token token);

static inline void cria_mask_allow(uint64_t *mask, cria_token token) {
    mask[token / 64] |= 1ULL << token % 64;
}

static inline bool cria_mask_allows(const uint64_t *mask, cria_token token) {
    return mask[token / 64] >> token % 64 & 1;
}
