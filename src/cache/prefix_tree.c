#include "cache/prefix_tree.h"

#include "base/alloc.h"
#include "base/span.h"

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

void cria_prefix_tree_extend(cria_prefix_tree *tree, uint32_t parent, uint32_t page, cria_prefix piece) {
    cria_prefix_node *node = &tree->nodes[page];
    if (node->len == 0) {
        node->root = piece.root;
        node->parent = parent;
        node->first_child = CRIA_NO_ITEM;
        node->next_sibling = tree->nodes[parent].first_child;
        tree->nodes[parent].first_child = page;
    }
    for (; node->len < piece.tokens.len; node->len++) node->tokens[node->len] = piece.tokens.data[node->len];
}

void cria_prefix_tree_remove(cria_prefix_tree *tree, uint32_t page) {
    cria_prefix_node *node = &tree->nodes[page];
    if (node->len == 0) return;
    uint32_t *link = &tree->nodes[node->parent].first_child;
    while (*link != page) link = &tree->nodes[*link].next_sibling;
    *link = node->next_sibling;
    node->len = 0;
}

uint32_t cria_prefix_tree_best_child(const cria_prefix_tree *tree, uint32_t parent, cria_prefix piece,
                                     uint32_t *n_common) {
    uint32_t best = CRIA_NO_ITEM;
    *n_common = 0;
    for (uint32_t page = tree->nodes[parent].first_child; page != CRIA_NO_ITEM; page = tree->nodes[page].next_sibling) {
        const cria_prefix_node *node = &tree->nodes[page];
        if (node->root != piece.root) continue;
        uint32_t n = 0;
        while (n < cria_min(node->len, piece.tokens.len) && node->tokens[n] == piece.tokens.data[n]) n++;
        if (n <= *n_common + tree->n_ahead) continue;
        *n_common = n - tree->n_ahead;
        best = page;
    }
    return best;
}

uint32_t cria_prefix_tree_match(const cria_prefix_tree *tree, cria_prefix prefix, uint32_t *path) {
    cria_token_span tokens = prefix.tokens;
    uint32_t len = 0;
    for (uint32_t index = 0, n_common = CRIA_PAGE_LEN; n_common == CRIA_PAGE_LEN && len < tokens.len; index++) {
        cria_prefix rest = {prefix.root, {tokens.data + len, tokens.len - len}};
        path[index] = cria_prefix_tree_best_child(tree, cria_prefix_tree_parent(tree, path, index), rest, &n_common);
        len += n_common;
    }
    return len;
}
