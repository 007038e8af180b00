/* attention.h: the operators of a graph that write and read the cache. graph.h has the builder's rules. */
#pragma once

#include "format/tensor.h"
#include "graph/value.h"

/* A layer's keys and values in the cache. */
typedef struct {
    size_t n_heads, d_key, d_value;
    size_t window; /* Row p sees j only if p - j < window. 0: no window. A graph has at most one other size. */
} cria_cache_layer;

/* A row sees its sequence up to itself. One within a span, such as an encoder's text, sees up to the span's end. */
typedef struct {
    float scale;              /* Multiplies q . k. */
    bool ignores_spans;       /* No row sees past itself. */
    const cria_tensor *sinks; /* Optional: one more score per head, unscaled, that has no value. */
} cria_attention_options;

/* Writes keys and values to a new layer of the cache. Any number of later attentions may read the result. */
cria_value cria_cache_store(cria_graph *g, cria_value keys, cria_value values, size_t n_heads, size_t window);
/* A layer of another graph's cache, for attention to read. The executor's companion runs that graph. */
cria_value cria_cache_borrow(cria_graph *g, const cria_graph *lender, size_t layer);
/* Query head h reads cache head h / (query heads / cache heads). */
cria_value cria_attention(cria_graph *g, cria_value queries, cria_value cache, cria_attention_options options);

/* ---- What back ends read ---- */

/* A kind of attention, by what its rows see. A batch turns each into a range for each row. */
typedef struct {
    size_t window;
    bool ignores_spans;
} cria_mask;

enum { CRIA_MAX_MASKS = 4 };

typedef struct {
    size_t n_heads;
    float scale;
    uint32_t mask; /* Its index in the graph's. */
} cria_attention_settings;
