/* attention.h: the arithmetic of attention over the pages of pages.h.
 *
 * A sequence is cut into spans at fixed positions. Each span gives a query a partial result: the largest score m, the
 * sum of exp(score - m), and the values summed with those weights. Partials merge in the order of their spans.
 * Every sum runs over features or positions in rising order, and takes in only positions that the query sees. So a
 * query's bits depend neither on the other queries of its block nor on which thread took which span. */
#pragma once

#include "backend/cpu/level.h"
#include "backend/cpu/pages.h"
#include "base/span.h"

enum { CRIA_SPAN_LEN = 4 * CRIA_PAGE_LEN };

typedef struct {
    _Alignas(64) float largest;
    float sum;                   /* 0 if the query sees nothing of the span. */
    _Alignas(64) float values[]; /* The layout's value_stride of them. */
} cria_partial;

static inline size_t cria_partial_bytes(const cria_layer_layout *layout) {
    return sizeof(cria_partial) + layout->value_stride * sizeof(float);
}

static inline cria_partial *cria_partial_at(const cria_layer_layout *layout, void *partials, size_t i) {
    return (cria_partial *)((uint8_t *)partials + i * cria_partial_bytes(layout));
}

/* Room for a page of one head's keys, or of its values and their scales. */
static inline size_t cria_expanded_page_len(const cria_layer_layout *layout) {
    return CRIA_PAGE_LEN * cria_max(layout->d_key, layout->value_stride + layout->value_stride / 16);
}

/* The part of some queries that meets the keys, or the part that meets a latent layer's values. */
typedef struct {
    size_t len;
    const float *numbers;   /* [n_queries][len], already scaled. */
    cria_short_pair *codes; /* For I16: [n_queries][cria_n_pairs]. */
    float *steps;           /* For I16: one for each query. */
    float *scores;          /* Scratch: [n_queries][CRIA_SPAN_LEN]. */
} cria_query_part;

typedef struct {
    const float *by_distance;
    size_t slot; /* The query's own. */
} cria_query_bias;

/* Queries that share one pass over a head's keys and values. */
typedef struct {
    cria_cache_head head;
    size_t n_queries;
    cria_query_part for_keys, for_values; /* Either may have no length. */
    const cria_range *visible;            /* Each query's positions. Neither bound falls from one query to the next. */
    float cap;                            /* 0: none. */
    const cria_query_bias *biases;        /* For each query, unless bias_len is 0. */
    size_t bias_len;
    /* Scratch: */
    float *scores;       /* Those of the first part that has a length. */
    float *expanded;     /* cria_expanded_page_len floats. */
    void *turned;        /* For a latent layer: a page of its values as floats. */
    float *weight_steps; /* One for each query. */
} cria_query_block;

typedef struct {
    /* Sets the codes and steps of the queries. */
    void (*round_queries)(const cria_query_part *part, size_t n_queries);
    /* Gives each query's partial for a span of which some query sees something. */
    void (*attend)(const cria_query_block *block, size_t span, void *partials);
    /* Merges each of `partials` into the same one of `totals`. */
    void (*merge)(const cria_layer_layout *layout, size_t n_queries, void *partials, void *totals);
    /* out[i] = x[i] * factor */
    void (*scale)(const float *x, size_t len, float factor, float *out);
    /* For an indexer, whose block is the heads of one row: gives block B of a span its score in list i, as
     * out[i * out_stride + B]. Those that are not the row's rivals may get anything. The weights are optional. */
    void (*score_blocks)(const cria_query_block *block, const cria_selection_settings *settings, const float *weights,
                         size_t span, float *out, size_t out_stride);
} cria_attention_kernels;

CRIA_DECLARE_KERNELS(cria_attention_kernels);
