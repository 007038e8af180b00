/* calls.h: the work that the host asks of the kernels, and the layouts that both sides know. C and CUDA read it.
 * Every pointer here leads to device memory, except those within a cria_node, which no kernel follows. */
#pragma once

#include "graph/batch.h"
#include "graph/graph.h"

/* ---- A step ---- */

/* Attention sums each span of positions alone, then merges the spans in order. */
enum { CRIA_CUDA_SPAN_LEN = 4 * CRIA_PAGE_LEN };

/* All that a launch depends on, so two equal steps can be one CUDA graph. It has no padding. */
typedef struct {
    const void *workspace; /* Where the calls' buffers are. */
    const cria_row *rows;
    const cria_run *runs;
    const cria_sample_row *samples;
    int n_rows, n_outputs, n_runs;
    int longest_run; /* In rows. */
    int n_spans;     /* No row sees more. */
    int unused;
} cria_cuda_step;

CRIA_ANY_DEVICE static inline int cria_cuda_step_rows(const cria_cuda_step *step, cria_rows rows) {
    return (int)cria_count_rows(rows, step->n_rows, step->n_outputs);
}

/* ---- Matrices and their inputs ---- */

/* A matrix whose type has kernels is an array of [expert][panel of 16 outputs][block of 256 inputs], padded with zeros.
 * Each item is some fragments, which hold 32 bytes of codes from each output in the order that a tensor core takes
 * them, followed by each output's head: its scales. */
enum { CRIA_CUDA_PANEL_LEN = 16, CRIA_CUDA_BLOCK_LEN = 256, CRIA_CUDA_FRAGMENT_BYTES = 32 * CRIA_CUDA_PANEL_LEN };

/* A matrix of another type is this, followed by its rows as the file has them. */
typedef struct {
    uint64_t row_bytes;
    cria_type type;
    int8_t values[16]; /* The type's tables from quant/blocks.h, if it has any. */
    uint16_t grid[2048];
    uint8_t padding[100]; /* To a multiple of 128 bytes. */
} cria_cuda_plain_matrix;

/* A block of one row. Lane t of a quad finds its share of fragments 2p and 2p + 1 in codes[p][t]. The sizes are odd
 * multiples of 64, so that two rows in shared memory fall on different banks. */
typedef struct {
    uint32_t codes[4][4][4];
    uint16_t sums[4][2][2]; /* As halves: [pair of runs][first or last 16 codes][run]. */
    float scales[8];        /* Of each run of 32. */
} cria_cuda_integer_input;

typedef struct {
    uint32_t codes[8][4][4];
    float scales[16]; /* Only the first is set. */
} cria_cuda_half_input;

/* A block of halves is scaled by a power of two, to put its largest number near 2^14 whatever its range was. Takes that
 * number's bits, and returns the scale's. */
CRIA_ANY_DEVICE static inline uint32_t cria_cuda_half_scale(uint32_t largest) {
    uint32_t exponent = largest >> 23;
    return (exponent > 15 ? exponent - 14 : 1) << 23;
}

/* ---- The cache ---- */

/* In a page, a head has its keys and then its values. Features are padded with zeros to whole chunks. */
enum { CRIA_CUDA_CHUNK_LEN = 32 };

typedef struct {
    cria_type type;
    int len, n_chunks;
    size_t offset; /* Within a head. */
} cria_cuda_plane;

typedef struct {
    uint8_t *in_first_page;
    size_t page_bytes, head_bytes;
    cria_cuda_plane keys, values;
    cria_page_pool pool;
    int n_heads;
} cria_cuda_layer;

/* ---- Calls ---- */

typedef struct {
    const float *data;
    int width, stride; /* The stride of a constant is 0. */
} cria_cuda_value;

/* The forms in which products and attention take their inputs. */
typedef enum {
    CRIA_CUDA_AS_IT_IS,
    CRIA_CUDA_INTEGER_RUNS,   /* cria_cuda_integer_input, with a scale for each run. */
    CRIA_CUDA_INTEGER_BLOCKS, /* The same, with one scale for all of a block. */
    CRIA_CUDA_HALF_BLOCKS,    /* cria_cuda_half_input */
    CRIA_CUDA_PLAIN_HALVES,
    CRIA_CUDA_FORM_COUNT,
} cria_cuda_form;

/* An operator that stays within a row, or a conversion of each part of a row to another form. */
typedef struct {
    cria_node node; /* Of a conversion, only `rows` is set. */
    cria_cuda_form form;
    int part_len, padded_len;
    cria_cuda_value x, y, z;
    void *out;
    const void *weight; /* Or a rope's frequencies, or a spread's targets. */
    const float *bias;
    const cria_adapter_slot *slots;
    cria_cuda_layer layer;
} cria_cuda_row_op;

enum { CRIA_CUDA_MAX_FUSED_OPS = 8, CRIA_CUDA_MAX_FUSED_MATRICES = 3 };

typedef struct {
    cria_cuda_row_op ops[CRIA_CUDA_MAX_FUSED_OPS];
    int n_ops;
} cria_cuda_row_chain;

/* Rows of a table that is laid out as a matrix. */
typedef struct {
    cria_node node;
    cria_type type;
    const void *table;
    cria_cuda_value recent_tokens; /* For an n-gram. */
    float *out;
} cria_cuda_gather;

/* A pair is one choice of one row, numbered row * k + choice. A group is some pairs that chose the same expert. */
enum { CRIA_CUDA_GROUP_LEN = 64, CRIA_CUDA_MAX_EXPERTS = 4096 };

typedef struct {
    int expert, first, len;
} cria_cuda_group;

CRIA_ANY_DEVICE static inline int cria_cuda_most_groups(int n_pairs, int n_experts) {
    int most = n_experts + n_pairs / CRIA_CUDA_GROUP_LEN;
    return most < n_pairs ? most : n_pairs;
}

typedef struct {
    const uint32_t *choices;
    int k, n_experts;
    cria_cuda_group *groups; /* As many as there can be; the last may be empty. */
    int *pairs;              /* In the order of the groups. */
} cria_cuda_routing;

enum { CRIA_CUDA_TILE_SHARED_BYTES = 48 * 1024 }; /* What a block of the product for many rows may take. */

typedef enum {
    CRIA_CUDA_ALL_KERNELS,
    CRIA_CUDA_SMALL_KERNELS, /* Only those that need little shared memory. They give the same bits. */
    CRIA_CUDA_CUBLAS,
} cria_cuda_method;

typedef struct {
    const void *weights;
    const float *bias;
    float *out;
    int n_outputs;
} cria_cuda_matrix;

/* cuBLAS gets a matrix in slabs of whole panels, and of about this many halves. */
enum { CRIA_CUDA_SLAB_LEN = 1 << 25 };

/* Some matrices of one type, times one input. */
typedef struct {
    cria_type type;
    cria_cuda_method method;
    cria_cuda_matrix matrices[CRIA_CUDA_MAX_FUSED_MATRICES];
    int n_matrices, n_inputs;
    const void *input;
    int pairs_per_input;       /* 1 if each choice has its own. */
    cria_cuda_routing routing; /* Without experts, k is 1 and the rest is zero. */
    uint16_t *slab;
    int slab_outputs;
} cria_cuda_product;

enum { CRIA_CUDA_MAX_SPLIT_ROWS = 64 };

typedef struct {
    cria_cuda_layer layer;
    cria_attention_settings settings;
    cria_cuda_form form;                             /* Of the queries. Halves go to the tensor cores. */
    const void *queries, *latent_queries;            /* Either may be NULL. */
    cria_cuda_value sinks, distance_bias, selection; /* Optional. */
    float *out;
    float *partials;  /* [row][span][head][the values, their largest score and their weight] */
    int max_partials; /* Rows times spans. */
} cria_cuda_attention;

enum { CRIA_CUDA_MAX_SELECTING_ROWS = 64 }; /* At once. */

typedef struct {
    cria_cuda_layer layer;
    cria_selection_settings settings;
    cria_cuda_value queries, head_weights;
    float *scores; /* [row][list][most_blocks], for the rows that select at once. */
    int most_blocks;
    float *out;
} cria_cuda_selection;

enum { CRIA_CUDA_MAX_DELTA_KEY = 256 };

/* An operator that keeps state. */
typedef struct {
    cria_node node;
    cria_cuda_value inputs[CRIA_MAX_INPUTS];
    const float *weight;
    float *out;
    float *in_first_slot;
    size_t slot_len;
} cria_cuda_recurrence;

typedef struct {
    float logit;
    cria_token token;
} cria_cuda_candidate;

enum { CRIA_CUDA_MAX_SAMPLING_ROWS = 64 }; /* At once. */

typedef struct {
    cria_cuda_value logits;
    cria_cuda_candidate *candidates; /* A vocabulary for each row that is sampled at once. */
    cria_sample_result *out;
} cria_cuda_sampling;

typedef enum {
    CRIA_CUDA_ROW_CHAIN,
    CRIA_CUDA_GATHER,
    CRIA_CUDA_ROUTING,
    CRIA_CUDA_PRODUCT,
    CRIA_CUDA_ATTENTION,
    CRIA_CUDA_SELECTION,
    CRIA_CUDA_RECURRENCE,
    CRIA_CUDA_SAMPLING,
} cria_cuda_call_kind;

typedef struct {
    cria_cuda_call_kind kind;
    cria_rows rows;
    union {
        cria_cuda_row_chain chain;
        cria_cuda_gather gather;
        cria_cuda_routing routing;
        cria_cuda_product product;
        cria_cuda_attention attention;
        cria_cuda_selection selection;
        cria_cuda_recurrence recurrence;
        cria_cuda_sampling sampling;
    };
} cria_cuda_call;
