#include "graph/attention.h"

#include "graph/checks.h"

cria_value cria_cache_store(cria_graph *g, cria_value keys, cria_value values, size_t n_heads, size_t window) {
    size_t key_width = cria_width(g, keys), value_width = cria_width(g, values);
    if (!fits(g, divides(n_heads, key_width) && divides(n_heads, value_width) && is_rows(g, values),
              "the key and value heads"))
        return NONE;
    if (window && g->window && window != g->window)
        return cria_graph_fail(g, CRIA_ERR_UNSUPPORTED, "the model has sliding windows of two sizes, %zu and %zu",
                               g->window, window);
    if (window) g->window = window;
    if (!cria_array_push(&g->cache_layers,
                         (cria_cache_layer){n_heads, key_width / n_heads, value_width / n_heads, window}))
        return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    return apply(g, keys, 0,
                 (cria_node){.op = CRIA_OP_CACHE_STORE, .inputs[1] = values, .cache_layer = g->cache_layers.len - 1});
}

cria_value cria_cache_borrow(cria_graph *g, const cria_graph *lender, size_t layer) {
    if (!fits(g, layer < lender->cache_layers.len, "the layers that share a cache")) return NONE;
    g->lender = lender;
    return cria_graph_append(g, (cria_node){.op = CRIA_OP_CACHE_BORROW, .cache_layer = layer});
}

/* Adds it if it is new. */
static uint32_t find_mask(cria_graph *g, cria_mask mask) {
    for (uint32_t i = 0; i < CRIA_MAX_MASKS; i++) {
        if (i == g->n_masks) g->masks[g->n_masks++] = mask;
        if (g->masks[i].window == mask.window && g->masks[i].ignores_spans == mask.ignores_spans) return i;
    }
    cria_graph_fail(g, CRIA_ERR_INTERNAL, "the model has more than %d kinds of attention mask", CRIA_MAX_MASKS);
    return 0;
}

cria_value cria_attention(cria_graph *g, cria_value queries, cria_value cache, cria_attention_options options) {
    if (!fits(g, gives(g, cache, CRIA_GIVES_CACHE), "the layers that share a cache")) return NONE;
    cria_cache_layer layer = cria_graph_cache_layer(g, cria_graph_node(g, cache));
    size_t n_heads = cria_width(g, queries) / layer.d_key;
    if (!fits(g, divides(layer.d_key * layer.n_heads, cria_width(g, queries)), "the query heads") ||
        !is_absent_or_vector(g, options.sinks, n_heads))
        return NONE;
    uint32_t mask = find_mask(g, (cria_mask){layer.window, options.ignores_spans});
    return apply(g, queries, n_heads * layer.d_value,
                 (cria_node){.op = CRIA_OP_ATTENTION,
                             .inputs[1] = cache,
                             .weight = options.sinks,
                             .attention = {n_heads, options.scale, mask}});
}
