/* prefix_tree.h: which tokens each page of the cache holds, and which page comes before it. A lookup compares tokens,
 * so there is no hash to collide. Only full pages have children. */
#pragma once

#include "cache/lru.h"
#include "graph/batch.h"

/* Tokens under one of the tree's roots. No page is under two. */
typedef struct {
    uint64_t root;
    cria_token_span tokens;
} cria_prefix;

typedef struct {
    uint64_t root;
    uint32_t parent, first_child, next_sibling;
    uint32_t len; /* Of `tokens`. 0: the page is not in the tree. */
    cria_token tokens[CRIA_PAGE_LEN + 1];
} cria_prefix_node;

typedef struct {
    cria_prefix_node *nodes; /* One for each page, then the parent of every root's first pages. */
    uint32_t top;
    /* 1 if what a position holds depends on the next token too. Then n positions are named by n + 1 tokens. */
    uint32_t n_ahead;
} cria_prefix_tree;

/* False when memory runs out. */
bool cria_prefix_tree_init(cria_prefix_tree *tree, uint32_t n_pages, uint32_t n_ahead);
void cria_prefix_tree_deinit(cria_prefix_tree *tree);

/* Says what a page now holds: what it held, and more. */
void cria_prefix_tree_extend(cria_prefix_tree *tree, uint32_t parent, uint32_t page, cria_prefix piece);
/* The page must have no children. It need not be in the tree. */
void cria_prefix_tree_remove(cria_prefix_tree *tree, uint32_t page);

/* The child that holds the most positions of `piece`. Their number goes to *n_common. */
uint32_t cria_prefix_tree_best_child(const cria_prefix_tree *tree, uint32_t parent, cria_prefix piece,
                                     uint32_t *n_common);
/* How many positions of `prefix` the tree holds. Their pages go to `path`. */
uint32_t cria_prefix_tree_match(const cria_prefix_tree *tree, cria_prefix prefix, uint32_t *path);

/* The page before page `index` of a path. */
static inline uint32_t cria_prefix_tree_parent(const cria_prefix_tree *tree, const uint32_t *path, uint32_t index) {
    return index ? path[index - 1] : tree->top;
}
