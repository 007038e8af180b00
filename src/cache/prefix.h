/* prefix.h: what the cache knows a position by. Its key is its token, or an image's digest and a row of that image. */
#pragma once

#include "base/sha256.h"
#include "graph/batch.h"

/* Consecutive positions that hold consecutive rows of an image. */
typedef struct {
    cria_range positions;
    uint32_t first_row;
    const cria_digest *digest; /* Of all that the image's rows depend on. */
} cria_image_run;

/* In order. They do not overlap. */
typedef struct {
    const cria_image_run *data;
    size_t len;
} cria_image_runs;

/* The first that ends after `position`, or NULL. */
const cria_image_run *cria_image_runs_find(cria_image_runs runs, uint32_t position);

/* The start of a text under one of the tree's roots. No page is under two. */
typedef struct {
    uint64_t root;
    cria_token_span tokens;
    cria_image_runs images; /* They may go on past the tokens. */
} cria_prefix;

typedef struct {
    uint32_t word;            /* The token, or the row plus a number above every token. */
    const cria_digest *image; /* NULL for a token. */
} cria_key;

cria_key cria_prefix_key(cria_prefix prefix, uint32_t position);

/* The keys of a page, and of the position after it. Text never touches the second array. */
typedef struct {
    uint32_t words[CRIA_PAGE_LEN + 1];
    cria_digest images[CRIA_PAGE_LEN + 1];
} cria_page_keys;

/* These two take a page of `prefix` by its first position, and go no further than the prefix does. */

/* Sets the keys from `n_known` on, and returns how many there are then. */
uint32_t cria_page_keys_fill(cria_page_keys *keys, uint32_t n_known, cria_prefix prefix, uint32_t first);
/* How many of the first `len` keys agree, up to the first that does not. */
uint32_t cria_page_keys_match(const cria_page_keys *keys, uint32_t len, cria_prefix prefix, uint32_t first);
