/* attention.h: the operators of a graph that write and read the cache. graph.h has the builder's rules. */
#pragma once

#include "format/tensor.h"
#include "graph/any_device.h"
#include "graph/value.h"

/* ---- The cache ---- */

/* A layer's keys and values in the cache. An indexer's has no values. */
typedef struct {
    size_t n_heads, d_key, d_value;
    size_t window;  /* Row p sees j only if p - j < window. 0: no window. A graph has at most one other size. */
    bool is_latent; /* Its values are scored as well as its keys, of which there may be none. */
    size_t period;  /* Only the last of each run of this many slots is ever read. It divides a page. */
} cria_cache_layer;

/* Writes keys and values to a new layer of the cache. Any number of later attentions may read the result. */
cria_value cria_cache_store(cria_graph *g, cria_value keys, cria_value values, size_t n_heads, size_t window);
/* A layer of another graph's cache, for attention to read. The executor's companion runs that graph. */
cria_value cria_cache_borrow(cria_graph *g, const cria_graph *lender, size_t layer);

/* ---- Attention ---- */

typedef enum {
    CRIA_WINDOW_BEHIND, /* Row p sees j if p - j < window. */
    CRIA_WINDOW_AROUND, /* If |p - j| < window. */
    CRIA_WINDOW_CHUNK,  /* If p / window == j / window. */
} cria_window_shape;

/* A row sees its sequence up to itself. One within a span, such as an encoder's text, sees up to the span's end. All
 * but the scale is optional. */
typedef struct {
    float scale;              /* Multiplies q . k. */
    bool ignores_spans;       /* No row sees past itself. */
    const cria_tensor *sinks; /* One more score per head, unscaled, that has no value. */
    cria_value row_sinks;     /* The same, if each row has its own. */
    cria_window_shape window_shape;
    float cap;                /* If above 0, a scaled score s becomes cap tanh(s / cap). */
    cria_value distance_bias; /* [n_heads * extent]: number d of a head's is then added to its score d slots back. */
    cria_value selection;     /* From cria_select_blocks: a row sees only those. Not with a window or a bias. */
} cria_attention_options;

/* Query head h reads cache head h / (query heads / cache heads). */
cria_value cria_attention(cria_graph *g, cria_value queries, cria_value cache, cria_attention_options options);

/* One cache head whose value, the latent, is also a part of its key. The key's other part is optional. */
typedef struct {
    cria_value latent, latent_queries; /* [d_value], [n_heads * d_value] */
    cria_value key, key_queries;       /* [d_key], [n_heads * d_key] */
} cria_latent_inputs;

/* Caches the latent and the key, and gives softmax(scale (latent_query . latent + key_query . key)) latent. */
cria_value cria_latent_attention(cria_graph *g, cria_latent_inputs inputs, cria_attention_options options);

/* A product for each head of x, side by side. weight is {in, out, heads}, or {in, out} if they all share one. */
cria_value cria_head_linear(cria_graph *g, cria_value x, const cria_tensor *weight);

/* ---- Sparse attention. Block B is the slots from B * block_len up to the next block's. ---- */

typedef enum {
    /* One list. A complete block scores the sum over h of weight[h] relu(q[h] . the key of its last slot). A row's
     * unfinished block is kept as well as the n_blocks. */
    CRIA_SUM_OF_HEADS,
    /* A list for each head, which serves an equal share of the cache's heads. A block scores the largest q[h] . key
     * among the slots that the row sees. */
    CRIA_BEST_OF_BLOCK,
} cria_block_scoring;

typedef struct {
    cria_block_scoring scoring;
    cria_value head_weights; /* Optional, for a sum. */
    size_t block_len;        /* A power of two: at most 64 for a sum, else 256. */
    size_t n_blocks;         /* How many are kept. Ties go to the lower block. */
    size_t n_local_blocks;   /* Not for a sum: the last ones, which are among the n_blocks whatever they score. */
} cria_selection_options;

/* An indexer: caches one small key for each row, and chooses the blocks up to the row that its queries score best. */
cria_value cria_select_blocks(cria_graph *g, cria_value queries, cria_value key, cria_selection_options options);

/* ---- What back ends read ---- */

/* A kind of attention, by what its rows see. A batch turns each into a range for each row. */
typedef struct {
    size_t window;
    cria_window_shape shape;
    bool ignores_spans;
} cria_mask;

enum { CRIA_MAX_MASKS = 4 };

/* Its node's inputs are the queries, the cache and any weights. A row of its result is a list of blocks for each head,
 * or one for all. A list is in rising order, and filled up with CRIA_NO_BLOCK. The numbers are floats, which hold any
 * slot exactly, so that they can cross from one device to another. */
typedef struct {
    cria_block_scoring scoring;
    uint32_t n_heads, block_len, n_blocks, n_local_blocks;
    uint32_t mask;
} cria_selection_settings;

#define CRIA_NO_BLOCK 0x1p30F

CRIA_ANY_DEVICE static inline uint32_t cria_count_lists(cria_selection_settings s) {
    return s.scoring == CRIA_BEST_OF_BLOCK ? s.n_heads : 1;
}

CRIA_ANY_DEVICE static inline uint32_t cria_list_len(cria_selection_settings s) {
    return s.n_blocks + 1;
}

/* A row keeps the best `n_winners` of its first `n_rivals` blocks, and all the others that it sees. */
typedef struct {
    uint32_t n_winners, n_rivals, n_seen;
} cria_contest;

CRIA_ANY_DEVICE static inline cria_contest cria_contest_among(cria_selection_settings s, uint32_t n_slots) {
    cria_contest contest;
    contest.n_seen = (n_slots + s.block_len - 1) / s.block_len;
    contest.n_winners = s.n_blocks - s.n_local_blocks;
    contest.n_rivals = s.scoring == CRIA_SUM_OF_HEADS ? n_slots / s.block_len : contest.n_seen - s.n_local_blocks;
    if (contest.n_seen <= s.n_blocks || contest.n_rivals <= contest.n_winners) contest.n_winners = contest.n_rivals = 0;
    return contest;
}

/* The place in a list of the first block that is not below `block`. */
CRIA_ANY_DEVICE static inline uint32_t cria_list_find(cria_selection_settings s, const float *list, float block) {
    uint32_t low = 0, high = cria_list_len(s);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (list[middle] < block)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Its node's first inputs are the queries and the cache. Without keys, the first is not read. */
typedef struct {
    uint32_t n_heads;
    float scale, cap;
    uint32_t mask; /* Its index in the graph's. */
    struct {
        uint8_t latent_queries, row_sinks, distance_bias, selection;
    } input; /* The index of each among the node's inputs, or 0 if it is absent. */
    cria_selection_settings selection;
} cria_attention_settings;
