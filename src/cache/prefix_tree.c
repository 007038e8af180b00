#include "cache/prefix_tree.h"

#include "base/alloc.h"

bool cria_prefix_tree_init(cria_prefix_tree *tree, uint32_t n_pages, uint32_t n_ahead) {
    *tree =
        (cria_prefix_tree){cria_calloc((size_t)n_pages + 1, sizeof *tree->nodes), .top = n_pages, .n_ahead = n_ahead};
    if (tree->nodes) tree->nodes[tree->top].first_child = CRIA_NO_ITEM;
    return tree->nodes;
}

void cria_prefix_tree_deinit(cria_prefix_tree *tree) {
    cria_free(tree->nodes);
    *tree = (cria_prefix_tree){0};
}

void cria_prefix_tree_extend(cria_prefix_tree *tree, uint32_t parent, uint32_t page, cria_prefix prefix,
                             uint32_t first) {
    cria_prefix_node *node = &tree->nodes[page];
    if (node->len == 0) {
        node->root = prefix.root;
        node->parent = parent;
        node->first_child = CRIA_NO_ITEM;
        node->next_sibling = tree->nodes[parent].first_child;
        tree->nodes[parent].first_child = page;
    }
    node->len = cria_page_keys_fill(&node->keys, node->len, prefix, first);
}

void cria_prefix_tree_remove(cria_prefix_tree *tree, uint32_t page) {
    cria_prefix_node *node = &tree->nodes[page];
    if (node->len == 0) return;
    uint32_t *link = &tree->nodes[node->parent].first_child;
    while (*link != page) link = &tree->nodes[*link].next_sibling;
    *link = node->next_sibling;
    node->len = 0;
}

uint32_t cria_prefix_tree_best_child(const cria_prefix_tree *tree, uint32_t parent, cria_prefix prefix, uint32_t first,
                                     uint32_t *n_common) {
    uint32_t best = CRIA_NO_ITEM;
    *n_common = 0;
    for (uint32_t page = tree->nodes[parent].first_child; page != CRIA_NO_ITEM; page = tree->nodes[page].next_sibling) {
        const cria_prefix_node *node = &tree->nodes[page];
        if (node->root != prefix.root) continue;
        uint32_t n = cria_page_keys_match(&node->keys, node->len, prefix, first);
        if (n <= *n_common + tree->n_ahead) continue;
        *n_common = n - tree->n_ahead;
        best = page;
    }
    return best;
}

uint32_t cria_prefix_tree_match(const cria_prefix_tree *tree, cria_prefix prefix, uint32_t *path) {
    uint32_t len = 0;
    for (uint32_t index = 0, n_common = CRIA_PAGE_LEN; n_common == CRIA_PAGE_LEN && len < prefix.tokens.len; index++) {
        uint32_t parent = cria_prefix_tree_parent(tree, path, index);
        path[index] = cria_prefix_tree_best_child(tree, parent, prefix, len, &n_common);
        len += n_common;
    }
    return len;
}
