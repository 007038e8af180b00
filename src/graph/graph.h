/* graph.h: a model's forward pass, described once over ragged rows.
 *
 * A row is one position of one sequence, and a value holds `width` numbers for each row. How many rows there are is
 * known only when a step binds a batch. No operator mixes rows, except through the cache and recurrent state.
 *
 * The builder keeps its first error and later calls do nothing, so a model checks once, at cria_graph_finish. A NULL
 * tensor where one is required counts as an error. Tensors are borrowed; everything else is copied. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "format/tensor.h"
#include "graph/adapters.h"
#include "graph/attention.h"
#include "graph/traits.h"
#include "graph/value.h"

/* Finite, since a logit that is not marks a fault, and too low ever to be drawn. */
#define CRIA_ABSENT_LOGIT (-1e30F)

/* ---- Operators' settings ---- */

typedef enum { CRIA_BY_TOKEN, CRIA_BY_POSITION, CRIA_BY_SEGMENT } cria_row_index;

typedef enum {
    CRIA_SILU,
    CRIA_GELU_TANH,
    CRIA_GELU_ERF,
    CRIA_SIGMOID,
    CRIA_TANH,
    CRIA_SOFTPLUS,
    CRIA_RELU_SQUARED,
    CRIA_EXP,
    CRIA_RECIPROCAL,
    CRIA_SIGNED_ROOT, /* The square root of |x|, with the sign of x. */
} cria_activation;

typedef struct {
    size_t group_width; /* Each run of this many numbers, such as a head, is normalised alone. 0: the whole row. */
    const cria_tensor *weight, *bias; /* Optional, group_width long. */
    float epsilon;
} cria_norm_options;

typedef enum {
    CRIA_ROPE_HALVES,   /* Pair i is x[i] and x[i + n_pairs]. */
    CRIA_ROPE_ADJACENT, /* Pair i is x[2i] and x[2i + 1]. */
} cria_rope_pairing;

/* Which pairs add a row's y or x to its position (M-RoPE, Wang et al. 2024). Zeroed, none does. */
typedef struct {
    uint8_t n_plain, n_y, n_x; /* They come in this order, and any others are plain. */
    bool take_turns;           /* Instead, pair 3i + 1 goes by y while i < n_y, and 3i + 2 by x while i < n_x. */
} cria_rope_axes;

typedef struct {
    size_t d_head;
    size_t n_pairs;           /* The numbers of a head past 2 * n_pairs pass through. */
    const float *frequencies; /* Pair i turns by position * frequencies[i]. Equal lists share one address. */
    cria_rope_pairing pairing;
    float magnitude; /* Multiplies the turned pairs. */
    uint32_t lag;    /* Rows turn as if they came this many positions earlier. */
    cria_rope_axes axes;
    /* If not 0, a second list follows the first in `frequencies`, for all the rows of a text with more tokens. */
    size_t long_after;
} cria_rope_options;

static inline size_t cria_rope_n_frequencies(const cria_rope_options *rope) {
    return rope->long_after ? 2 * rope->n_pairs : rope->n_pairs;
}

typedef struct {
    size_t group_width; /* The slice is taken from each run of this many numbers. 0: the whole row. */
    size_t first, width;
} cria_slice_options;

/* Queries grow with the logarithm of the position, so that attention stays sharp in a long context. With n the position
 * over the period, the factor is 1 + strength * ln(1 + floor(n)), or if it is smooth, 1 + strength * ln(max(1, n)). */
typedef struct {
    float strength;
    size_t period;
    bool counts_from_one, is_smooth;
} cria_temperature;

enum { CRIA_MAX_NGRAM_LEN = 4, CRIA_MAX_GROUPS = 256 };

/* Hashes a row's latest tokens to one of n_rows rows of a table: each times its multiplier, all XORed together. */
typedef struct {
    uint64_t multipliers[CRIA_MAX_NGRAM_LEN]; /* Newest token first. 0 past the n-gram's length. */
    uint32_t first_row, n_rows;
} cria_ngram_hash;

typedef struct {
    size_t dilation; /* The distance between the positions that two taps read. 0 means 1. */
    /* Optional: [group][tap], newest tap first. Each row adds its own to the kernel of a group's channels. */
    cria_value added_taps;
} cria_conv_options;

/* The inputs of a recurrence whose state is a matrix for each value head. */
typedef struct {
    cria_value query, key;      /* [n_key_heads * d_key], already normalised and scaled. */
    cria_value value;           /* [n_value_heads * d_value] */
    cria_value beta, log_decay; /* [n_value_heads]. The delta rule also takes a decay [n_value_heads * d_key]. */
    size_t n_key_heads;
} cria_delta_inputs;

/* ---- Building ---- */

cria_status cria_graph_create(cria_graph **out, cria_error *err);
void cria_graph_destroy(cria_graph *graph);
/* Records an error of the model's own, unless there is one already. Returns "none". */
cria_value cria_graph_fail(cria_graph *g, cria_status status, const char *format, ...) CRIA_PRINTF(3);
bool cria_graph_failed(const cria_graph *g);
/* 0 for "none". */
size_t cria_width(const cria_graph *g, cria_value x);

/* The row of `table` that each row's token, position or segment selects. */
cria_value cria_embed(cria_graph *g, const cria_tensor *table, cria_row_index index);
/* The row that a hash of cria_recent_tokens selects. */
cria_value cria_embed_ngram(cria_graph *g, const cria_tensor *table, cria_value recent_tokens, cria_ngram_hash hash);
/* All the tensor's numbers, the same for every row. Only for pick, repeat, and the second operand of add and mul. */
cria_value cria_constant(cria_graph *g, const cria_tensor *vector);
/* Numbers that the host supplies for each row. The graph's nth import reads the batch's nth. */
cria_value cria_import(cria_graph *g, size_t width);
/* weight is {in, out}. */
cria_value cria_linear(cria_graph *g, cria_value x, const cria_tensor *weight);
cria_value cria_rms_norm(cria_graph *g, cria_value x, cria_norm_options options);
cria_value cria_layer_norm(cria_graph *g, cria_value x, cria_norm_options options);
cria_value cria_rope(cria_graph *g, cria_value x, cria_rope_options options);
cria_value cria_slice(cria_graph *g, cria_value x, cria_slice_options options);
cria_value cria_concat(cria_graph *g, cria_value a, cria_value b);
/* Each run of group_width numbers, n_times in a row. 1 spreads a value over its head, and 0 repeats the whole row. */
cria_value cria_repeat(cria_graph *g, cria_value x, size_t group_width, size_t n_times);
/* The sum of each run of group_width numbers. 0: the whole row. */
cria_value cria_sum(cria_graph *g, cria_value x, size_t group_width);
/* out[targets[i]] = x[i], and CRIA_ABSENT_LOGIT elsewhere. There is a target for each number of x, none of them twice.
 */
cria_value cria_spread(cria_graph *g, cria_value x, const uint32_t *targets, size_t width);
/* Output rows come from the first value, which is computed for them alone, and the other rows from the second. */
cria_value cria_merge_rows(cria_graph *g, cria_value for_outputs, cria_value for_others);
/* An image's rows come from the second value, and the other rows from the first. */
cria_value cria_overlay(cria_graph *g, cria_value for_text, cria_value for_images);
/* x of the row before, and zeros in a run's first row. It depends on how a step is cut, so it is only for drafters. */
cria_value cria_previous_row(cria_graph *g, cria_value x);

/* b is as wide as a, or has width 1. */
cria_value cria_add(cria_graph *g, cria_value a, cria_value b);
cria_value cria_mul(cria_graph *g, cria_value a, cria_value b);
/* Each of as many equal runs of a as b has numbers, times its number. */
cria_value cria_mul_groups(cria_graph *g, cria_value a, cria_value b);
/* x * scale + offset, rounded once. */
cria_value cria_affine(cria_graph *g, cria_value x, float scale, float offset);
cria_value cria_clamp(cria_graph *g, cria_value x, float low, float high);
cria_value cria_activate(cria_graph *g, cria_value x, cria_activation function);
cria_value cria_softmax(cria_graph *g, cria_value x);
/* Of each run of group_width numbers. */
cria_value cria_softmax_groups(cria_graph *g, cria_value x, size_t group_width);
cria_value cria_position_scale(cria_graph *g, cria_value x, cria_temperature temperature);
/* Scales a positive square matrix towards sums of 1 (Sinkhorn and Knopp 1967): its columns, and then n_rounds - 1 times
 * its rows and its columns. Each divisor is a sum plus epsilon. */
cria_value cria_sinkhorn(cria_graph *g, cria_value x, size_t n_rounds, float epsilon);

/* CRIA_ABSENT_LOGIT outside the n_kept groups whose two largest numbers sum highest; ties go to the lower group. */
cria_value cria_keep_best_groups(cria_graph *g, cria_value x, size_t n_groups, size_t n_kept);
/* The indices of each row's k largest numbers, largest first; ties go to the lower index. */
cria_value cria_top_k(cria_graph *g, cria_value x, size_t k);
/* out[j] = x[indices[j]] */
cria_value cria_pick(cria_graph *g, cria_value x, cria_value indices);
/* One product for each of the k chosen experts, side by side. weight is {in, out, experts}; bias, which is optional,
 * is {out, experts}. x is `in` wide, or k * in with a part for each choice. */
cria_value cria_expert_linear(cria_graph *g, cria_value x, cria_value experts, const cria_tensor *weight,
                              const cria_tensor *bias);
/* The sum over j, in order, of weights[j] * (part j of x). */
cria_value cria_weighted_sum(cria_graph *g, cria_value x, cria_value weights);
/* Several such sums of x's n_parts parts, side by side. Sum i of n takes weights[j * n + i]. */
cria_value cria_weighted_sums(cria_graph *g, cria_value x, cria_value weights, size_t n_parts);
/* The plain sum of the parts, in order. */
cria_value cria_add_parts(cria_graph *g, cria_value x, size_t n_parts);

/* These keep recurrent state, which is zero before position 0. kernel is {taps, channels}, oldest tap first. */
cria_value cria_causal_conv(cria_graph *g, cria_value x, const cria_tensor *kernel);
cria_value cria_causal_conv_with(cria_graph *g, cria_value x, const cria_tensor *kernel, cria_conv_options options);
/* The last n_rows rows of x, side by side, oldest first. */
cria_value cria_recent_rows(cria_graph *g, cria_value x, size_t n_rows);
/* Per value head h, with key head h % n_key_heads:
 * S = exp(log_decay) S;  S += key (beta (value - S^T key))^T;  out = S^T query. */
cria_value cria_delta_rule(cria_graph *g, cria_delta_inputs inputs);
/* Mamba-2's. Per value head h, with key head h / (n_value_heads / n_key_heads):
 * S = exp(log_decay) S + key (beta value)^T;  out = S^T query. */
cria_value cria_state_space(cria_graph *g, cria_delta_inputs inputs);
/* A row's token and those before it, newest first, as numbers. `boundary` stands in for those before the start, and for
 * those before an earlier `boundary`. It comes after a table of tokens. */
cria_value cria_recent_tokens(cria_graph *g, size_t n_tokens, cria_token boundary);

/* What the host can read after a step, for the output rows. */
typedef enum {
    CRIA_OUTPUT_HIDDEN, /* The last hidden state, which embeddings pool. */
    CRIA_OUTPUT_SCORES, /* A reranker's head. */
    CRIA_OUTPUT_LOGITS, /* Declaring it also appends the sampling operator. */
    CRIA_OUTPUT_COUNT,
} cria_output_kind;

/* A batch puts its output rows first, so a node that no cache write depends on just runs on fewer rows. */
typedef enum {
    CRIA_ROWS_NONE, /* A constant, or a node that nothing needs. */
    CRIA_ROWS_OUTPUT,
    CRIA_ROWS_ALL,
} cria_rows;

/* Replaces an earlier output of that kind. */
void cria_graph_declare(cria_graph *g, cria_output_kind kind, cria_value x);
/* Lets the host read any other value, as drafters and later stages do. Exports are numbered in order. */
void cria_graph_export(cria_graph *g, cria_value x, cria_rows rows);
/* Notes the residual stream as it enters each layer, and as it leaves the last. */
void cria_graph_mark_boundary(cria_graph *g, cria_value x);
/* Reports the first error, or works out which rows each node needs. Call it again after any change. A graph that has
 * an executor never changes. */
cria_status cria_graph_finish(cria_graph *g, cria_error *err);

/* How many graphs this process has created, for the test that a step creates none. */
uint64_t cria_graph_count(void);

/* ---- What back ends read ---- */

enum { CRIA_MAX_INPUTS = 5 };

/* Inputs and tensors are in the order of the builder function's parameters. */
typedef struct {
    cria_op op;
    cria_rows rows;
    size_t width;                       /* 0 for a layer of the cache, and for samples. */
    cria_value inputs[CRIA_MAX_INPUTS]; /* "None" after the last. */
    const cria_tensor *weight, *bias;   /* A table, vector, matrix, kernel, norm's weight or the sinks; a bias. */
    uint32_t n_readers;                 /* Needed nodes that read it, and declarations and exports of it. */
    union {
        cria_row_index index;
        size_t import_index;
        const uint32_t *targets; /* Of a spread. */
        struct {
            size_t group_width; /* Never 0. */
            float epsilon;
        } norm;
        cria_rope_options rope;
        cria_slice_options slice; /* group_width is never 0. */
        struct {
            float scale, offset;
        } affine;
        struct {
            float low, high;
        } clamp;
        cria_activation activation;
        cria_temperature temperature;
        cria_ngram_hash ngram;
        struct {
            size_t width; /* Within the input, and never 0. */
            size_t n_kept;
        } groups; /* Of a repeat, a sum, a softmax, weighted sums or the best groups. */
        struct {
            size_t n_rounds, side;
            float epsilon;
        } sinkhorn;
        size_t cache_layer; /* Of a store: its index in cache_layers. Of a borrow: in the lender's. */
        cria_attention_settings attention;
        cria_selection_settings selection;
        cria_adapter_site adapters; /* Of their `down` and `up`. */
        uint32_t adapter;           /* Of a blend. */
        size_t n_matrices;          /* Of the heads' numbers, which are all 0 if it is 1. */
        struct {
            size_t offset; /* Of this node's floats within a sequence's state. */
            size_t len;
            uint32_t n_taps, dilation, n_key_heads;
            cria_token boundary;
        } state;
    };
} cria_node;

typedef struct {
    cria_value value;
    cria_rows rows;
} cria_export;

struct cria_graph {
    CRIA_ARRAY(cria_node) nodes; /* Indexed by a value's id, inputs before their readers. Node 0 is "none". */
    CRIA_ARRAY(cria_cache_layer) cache_layers;
    size_t window;        /* Of the layers that have one. */
    size_t state_len;     /* Floats of recurrent state per sequence. */
    size_t n_tokens;      /* The length of the shortest table of tokens. */
    size_t max_positions; /* The length of a table of positions; SIZE_MAX if there is none. */
    size_t n_segments;    /* The length of a table of segments; SIZE_MAX if there is none. */
    size_t long_after;    /* Its ropes', or 0 if none of them turns a long text otherwise. */
    bool is_encoder;      /* A whole prompt is one span, so nothing can be generated after it. */
    bool images_are_spans;
    cria_mask masks[CRIA_MAX_MASKS];
    size_t n_masks;
    cria_value outputs[CRIA_OUTPUT_COUNT];
    CRIA_ARRAY(cria_export) exports;
    CRIA_ARRAY(cria_value) boundaries; /* One more than there are layers. */
    CRIA_ARRAY(cria_value) imports;
    const cria_graph *lender; /* Of the cache layers that it borrows, if any. */
    cria_arena arena;
    cria_error error;
};

static inline const cria_node *cria_graph_node(const cria_graph *g, cria_value x) {
    return &g->nodes.data[x.id];
}

/* False if a back end may ignore it. */
static inline bool cria_node_is_needed(const cria_node *node) {
    return node->rows != CRIA_ROWS_NONE || node->n_readers > 0;
}

/* False for a product for each head, which is an experts' product only in form. */
static inline bool cria_node_uses_experts(const cria_graph *g, const cria_node *node) {
    return node->op == CRIA_OP_EXPERT_LINEAR && cria_graph_node(g, node->inputs[1])->op != CRIA_OP_HEAD_NUMBERS;
}

static inline bool cria_node_has_adapter_site(const cria_node *node) {
    return node->op == CRIA_OP_ADAPTER_DOWN || node->op == CRIA_OP_ADAPTER_UP;
}

/* The size of one row of its result. */
size_t cria_node_row_bytes(const cria_node *node);
/* The layer of the cache that it reads, or "none". */
cria_value cria_node_cache_input(const cria_graph *g, const cria_node *node);

/* The layer that a store writes or a borrow names. */
static inline cria_cache_layer cria_graph_cache_layer(const cria_graph *g, const cria_node *cache) {
    return (cache->op == CRIA_OP_CACHE_BORROW ? g->lender : g)->cache_layers.data[cache->cache_layer];
}
