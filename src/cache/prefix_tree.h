/* prefix_tree.h: which keys each page of the cache holds, and which page comes before it. A lookup compares them, so a
 * text has no hash to collide. Only full pages have children. */
#pragma once

#include "cache/lru.h"
#include "cache/prefix.h"

typedef struct {
    uint64_t root;
    uint32_t parent, first_child, next_sibling;
    uint32_t len; /* Of `keys`. 0: the page is not in the tree. */
    cria_page_keys keys;
} cria_prefix_node;

typedef struct {
    cria_prefix_node *nodes; /* One for each page, then the parent of every root's first pages. */
    uint32_t top;
    /* 1 if what a position holds depends on the next token too. Then n positions are named by n + 1 keys. */
    uint32_t n_ahead;
} cria_prefix_tree;

/* False when memory runs out. */
bool cria_prefix_tree_init(cria_prefix_tree *tree, uint32_t n_pages, uint32_t n_ahead);
void cria_prefix_tree_deinit(cria_prefix_tree *tree);

/* Says what a page now holds: what it held, and more, which is the end of `prefix` from `first` on. */
void cria_prefix_tree_extend(cria_prefix_tree *tree, uint32_t parent, uint32_t page, cria_prefix prefix,
                             uint32_t first);
/* The page must have no children. It need not be in the tree. */
void cria_prefix_tree_remove(cria_prefix_tree *tree, uint32_t page);

/* The child that holds the most positions of `prefix` from `first` on. Their number goes to *n_common. */
uint32_t cria_prefix_tree_best_child(const cria_prefix_tree *tree, uint32_t parent, cria_prefix prefix, uint32_t first,
                                     uint32_t *n_common);
/* How many positions of `prefix` the tree holds. Their pages go to `path`. */
uint32_t cria_prefix_tree_match(const cria_prefix_tree *tree, cria_prefix prefix, uint32_t *path);

/* The page before page `index` of a path. */
static inline uint32_t cria_prefix_tree_parent(const cria_prefix_tree *tree, const uint32_t *path, uint32_t index) {
    return index ? path[index - 1] : tree->top;
}
