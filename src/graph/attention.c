#include "graph/attention.h"

#include "graph/batch.h"
#include "graph/checks.h"

/* ---- The cache ---- */

/* A layer that lacks keys or values takes its one input twice. */
static cria_value store(cria_graph *g, cria_value keys, cria_value values, cria_cache_layer layer) {
    if (!fits(g, is_rows(g, values), "the key and value heads")) return NONE;
    if (!cria_array_push(&g->cache_layers, layer)) return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    return apply(g, keys, 0,
                 (cria_node){.op = CRIA_OP_CACHE_STORE, .inputs[1] = values, .cache_layer = g->cache_layers.len - 1});
}

cria_value cria_cache_store(cria_graph *g, cria_value keys, cria_value values, size_t n_heads, size_t window) {
    size_t key_width = cria_width(g, keys), value_width = cria_width(g, values);
    if (!fits(g, divides(n_heads, key_width) && divides(n_heads, value_width), "the key and value heads")) return NONE;
    if (window && g->window && window != g->window)
        return cria_graph_fail(g, CRIA_ERR_UNSUPPORTED, "the model has sliding windows of two sizes, %zu and %zu",
                               g->window, window);
    if (window) g->window = window;
    return store(g, keys, values,
                 (cria_cache_layer){n_heads, key_width / n_heads, value_width / n_heads, window, .period = 1});
}

cria_value cria_cache_borrow(cria_graph *g, const cria_graph *lender, size_t layer) {
    if (!fits(g, layer < lender->cache_layers.len, "the layers that share a cache")) return NONE;
    g->lender = lender;
    return cria_graph_append(g, (cria_node){.op = CRIA_OP_CACHE_BORROW, .cache_layer = layer});
}

/* ---- Attention ---- */

/* Adds it if it is new. */
static uint32_t find_mask(cria_graph *g, cria_mask mask) {
    if (!mask.window) mask.shape = CRIA_WINDOW_BEHIND;
    for (uint32_t i = 0; i < CRIA_MAX_MASKS; i++) {
        if (i == g->n_masks) g->masks[g->n_masks++] = mask;
        cria_mask known = g->masks[i];
        if (known.window == mask.window && known.shape == mask.shape && known.ignores_spans == mask.ignores_spans)
            return i;
    }
    cria_graph_fail(g, CRIA_ERR_INTERNAL, "the model has more than %d kinds of attention mask", CRIA_MAX_MASKS);
    return 0;
}

/* Returns its index among the node's inputs, or 0 for "none". */
static uint8_t add_input(cria_graph *g, cria_node *node, cria_value x) {
    if (!x.id) return 0;
    uint8_t index = 2;
    while (index < CRIA_MAX_INPUTS && node->inputs[index].id) index++;
    if (!fits(g, index < CRIA_MAX_INPUTS && is_rows(g, x), "an attention's inputs") || index == CRIA_MAX_INPUTS)
        return 0;
    node->inputs[index] = x;
    return index;
}

static bool options_fit(cria_graph *g, cria_attention_options options, cria_cache_layer layer, size_t n_heads) {
    const cria_node *selection = cria_graph_node(g, options.selection);
    bool sinks_fit = !options.row_sinks.id || (!options.sinks && cria_width(g, options.row_sinks) == n_heads);
    bool bias_fits = !options.distance_bias.id || divides(n_heads, cria_width(g, options.distance_bias));
    bool selection_fits = !options.selection.id ||
                          (selection->op == CRIA_OP_SELECT_BLOCKS && !layer.window && !options.distance_bias.id &&
                           divides(cria_count_lists(selection->selection), layer.n_heads));
    return is_absent_or_vector(g, options.sinks, n_heads) && fits(g, sinks_fit, "the attention's sinks") &&
           fits(g, bias_fits, "the attention's bias") && fits(g, selection_fits, "the indexer's heads");
}

static cria_value attend(cria_graph *g, cria_value queries, cria_value latent_queries, cria_value cache, size_t n_heads,
                         cria_attention_options options) {
    cria_cache_layer layer = cria_graph_cache_layer(g, cria_graph_node(g, cache));
    if (!options_fit(g, options, layer, n_heads)) return NONE;
    cria_node node = {.op = CRIA_OP_ATTENTION, .inputs[1] = cache, .weight = options.sinks};
    cria_attention_settings *settings = &node.attention;
    *settings = (cria_attention_settings){(uint32_t)n_heads, options.scale, .cap = options.cap > 0 ? options.cap : 0};
    settings->input.latent_queries = add_input(g, &node, latent_queries);
    settings->input.row_sinks = add_input(g, &node, options.row_sinks);
    settings->input.distance_bias = add_input(g, &node, options.distance_bias);
    settings->input.selection = add_input(g, &node, options.selection);
    if (options.selection.id) settings->selection = cria_graph_node(g, options.selection)->selection;
    settings->mask = options.selection.id
                         ? settings->selection.mask
                         : find_mask(g, (cria_mask){layer.window, options.window_shape, options.ignores_spans});
    return apply(g, queries, n_heads * layer.d_value, node);
}

cria_value cria_attention(cria_graph *g, cria_value queries, cria_value cache, cria_attention_options options) {
    if (!fits(g, gives(g, cache, CRIA_GIVES_CACHE), "the layers that share a cache")) return NONE;
    cria_cache_layer layer = cria_graph_cache_layer(g, cria_graph_node(g, cache));
    if (!fits(g, !layer.is_latent && layer.d_value > 0, "the layers that share a cache") ||
        !fits(g, divides(layer.d_key * layer.n_heads, cria_width(g, queries)), "the query heads"))
        return NONE;
    return attend(g, queries, NONE, cache, cria_width(g, queries) / layer.d_key, options);
}

cria_value cria_latent_attention(cria_graph *g, cria_latent_inputs inputs, cria_attention_options options) {
    size_t d_key = cria_width(g, inputs.key), d_value = cria_width(g, inputs.latent);
    size_t n_heads = d_value ? cria_width(g, inputs.latent_queries) / d_value : 0;
    bool agree =
        divides(d_value, cria_width(g, inputs.latent_queries)) && cria_width(g, inputs.key_queries) == n_heads * d_key;
    if (!fits(g, agree, "the latent attention's heads")) return NONE;
    cria_value cache = store(g, d_key ? inputs.key : inputs.latent, inputs.latent,
                             (cria_cache_layer){1, d_key, d_value, .is_latent = true, .period = 1});
    if (!cache.id) return NONE;
    return attend(g, d_key ? inputs.key_queries : inputs.latent_queries, inputs.latent_queries, cache, n_heads,
                  options);
}

/* ---- A product for each head: an experts' product in which each head chooses its own matrix ---- */

/* Layers share them, and so share the sorting of rows by head. */
static cria_value head_numbers(cria_graph *g, size_t n_heads, size_t n_matrices) {
    for (cria_value x = {(uint32_t)g->nodes.len - 1}; x.id > 0; x.id--) {
        const cria_node *node = cria_graph_node(g, x);
        if (node->op == CRIA_OP_HEAD_NUMBERS && node->width == n_heads && node->n_matrices == n_matrices) return x;
    }
    return cria_graph_append(g, (cria_node){.op = CRIA_OP_HEAD_NUMBERS, .width = n_heads, .n_matrices = n_matrices});
}

cria_value cria_head_linear(cria_graph *g, cria_value x, const cria_tensor *weight) {
    if (!is_given(g, weight)) return NONE;
    const size_t *shape = weight->shape;
    bool is_shared = shape[2] == 1 && divides(shape[0], cria_width(g, x));
    size_t n_heads = is_shared ? cria_width(g, x) / shape[0] : shape[2];
    if (!fits(g, divides(n_heads, cria_width(g, x)), "a product for each head") ||
        !has_shape(g, weight, cria_width(g, x) / n_heads, shape[1], shape[2]))
        return NONE;
    cria_value heads = head_numbers(g, n_heads, shape[2]);
    return apply(g, x, n_heads * shape[1],
                 (cria_node){.op = CRIA_OP_EXPERT_LINEAR, .inputs[1] = heads, .weight = weight});
}

/* ---- Sparse attention ---- */

cria_value cria_select_blocks(cria_graph *g, cria_value queries, cria_value key, cria_selection_options options) {
    bool is_sum = options.scoring == CRIA_SUM_OF_HEADS;
    size_t longest_block = is_sum ? CRIA_PAGE_LEN : 4 * CRIA_PAGE_LEN;
    if (!divides(options.block_len, longest_block))
        return cria_graph_fail(g, CRIA_ERR_UNSUPPORTED,
                               "the indexer has blocks of %zu positions; cria needs a power of two up to %zu",
                               options.block_len, longest_block);
    size_t d_key = cria_width(g, key), n_heads = d_key ? cria_width(g, queries) / d_key : 0;
    bool weights_fit = !options.head_weights.id || (is_sum && cria_width(g, options.head_weights) == n_heads);
    bool counts_fit = options.n_blocks > 0 && options.n_blocks < CRIA_MAX_WIDTH &&
                      options.n_local_blocks <= (is_sum ? 0 : options.n_blocks);
    if (!fits(g, divides(d_key, cria_width(g, queries)) && weights_fit, "the indexer's heads") ||
        !fits(g, counts_fit, "the indexer's numbers of blocks"))
        return NONE;

    cria_value cache = store(g, key, key, (cria_cache_layer){1, d_key, .period = is_sum ? options.block_len : 1});
    cria_selection_settings settings = {.scoring = options.scoring,
                                        .n_heads = (uint32_t)n_heads,
                                        .block_len = (uint32_t)options.block_len,
                                        .n_blocks = (uint32_t)options.n_blocks,
                                        .n_local_blocks = (uint32_t)options.n_local_blocks,
                                        .mask = find_mask(g, (cria_mask){.ignores_spans = true})};
    cria_node node = {.op = CRIA_OP_SELECT_BLOCKS, .inputs[1] = cache, .selection = settings};
    add_input(g, &node, options.head_weights);
    return apply(g, queries, (size_t)cria_count_lists(settings) * cria_list_len(settings), node);
}
