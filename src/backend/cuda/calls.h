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
    int forced_tile; /* For timing: one more than an index of tiles.h, or 0. */
} cria_cuda_step;

CRIA_ANY_DEVICE static inline int cria_cuda_step_rows(const cria_cuda_step *step, cria_rows rows) {
    return (int)cria_count_rows(rows, step->n_rows, step->n_outputs);
}

/* ---- Matrices and their inputs ---- */

/* A matrix of F32 is its rows. Any other is an array of [expert][panel of 16 outputs][block of 256 inputs], padded with
 * zeros. Each item is some fragments, which hold 32 bytes of codes from each output in the order that a tensor core
 * takes them, followed by the outputs' heads: the rest of their bytes, as words in the order [word][output % 8][output
 * / 8]. A type with a grid has it before the first item, with a byte for each coordinate. */
enum { CRIA_CUDA_PANEL_LEN = 16, CRIA_CUDA_BLOCK_LEN = 256, CRIA_CUDA_FRAGMENT_BYTES = 32 * CRIA_CUDA_PANEL_LEN };

typedef struct {
    cria_type type;
    int grid_bytes, item_bytes, n_fragments;
    float outlier_ratio; /* A block of inputs with a higher peak takes its second pass. */
} cria_cuda_format;

/* What one pass of the tensor cores takes from a row. Lane t of a quad finds its share of fragments 2p and 2p + 1 in
 * codes[p][t]. The size is an odd multiple of 64, so that two rows in shared memory fall on different banks. */
typedef struct __attribute__((aligned(16))) {
    uint32_t codes[4][4][4];
    union {
        uint16_t sums[4][2][2]; /* Of the codes under one scale, as halves: [pair of runs][first or last 16][run]. */
        float run_sums[8];      /* Of each run's values, where it has a scale of its own. */
    };
    float scales[8]; /* Of each run of 32. */
} cria_cuda_pass;

typedef struct {
    float peak;    /* The largest magnitude over the mean magnitude. */
    float squares; /* Their sum, before a norm's weight. */
    float unused[2];
} cria_cuda_measures;

/* A block of one row. In bytes, the second pass has what rounding took from the first, so an outlier costs its
 * neighbours no precision. In halves, each pass has 128 of the numbers. */
typedef struct {
    cria_cuda_pass passes[2];
    cria_cuda_measures measures;
    uint8_t padding[16]; /* To whole sectors of 32 bytes. */
} cria_cuda_input;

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
    CRIA_CUDA_INTEGER_RUNS,   /* cria_cuda_input in bytes, with a scale for each run. */
    CRIA_CUDA_INTEGER_BLOCKS, /* The same, with one scale for all of a block. */
    CRIA_CUDA_HALF_BLOCKS,    /* cria_cuda_input in halves. */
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
    const void *weight; /* Or a rope's frequencies, a spread's targets, or a conversion's norm_weight. */
    const float *bias;
    const cria_adapter_slot *slots;
    cria_cuda_layer layer;
} cria_cuda_row_op;

enum { CRIA_CUDA_MAX_FUSED_OPS = 8, CRIA_CUDA_MAX_FUSED_MATRICES = 3 };

typedef struct {
    cria_cuda_row_op ops[CRIA_CUDA_MAX_FUSED_OPS];
    int n_ops;
} cria_cuda_row_chain;

/* An operator that takes each number alone. */
typedef struct {
    cria_op op;
    cria_activation activation;
    float first, second; /* An affine map's scale and offset, or a clamp's bounds. */
} cria_cuda_formula;

CRIA_ANY_DEVICE static inline bool cria_cuda_has_formula(cria_op op) {
    return op == CRIA_OP_ADD || op == CRIA_OP_MUL || op == CRIA_OP_AFFINE || op == CRIA_OP_CLAMP ||
           op == CRIA_OP_ACTIVATE;
}

CRIA_ANY_DEVICE static inline cria_cuda_formula cria_cuda_formula_of(const cria_node *node) {
    bool clamps = node->op == CRIA_OP_CLAMP;
    cria_cuda_formula formula = {node->op, node->op == CRIA_OP_ACTIVATE ? node->activation : CRIA_SILU,
                                 clamps ? node->clamp.low : node->affine.scale,
                                 clamps ? node->clamp.high : node->affine.offset};
    return formula;
}

typedef struct {
    cria_cuda_formula formula;
    cria_value result;
    cria_cuda_value x, y;
    float *out;
    bool is_passed_on; /* Only the tail's next step reads it, so it stays in registers. */
} cria_cuda_tail_op;

enum { CRIA_CUDA_MAX_TAIL_OPS = 8 };

/* What follows a product or attention and needs only one block of a row at a time: some formulas, and then the rounding
 * for the next product. With few rows it has no kernel of its own. */
typedef struct {
    int width; /* A multiple of 4; 0 if the call can have no tail. */
    int n_ops;
    cria_cuda_tail_op ops[CRIA_CUDA_MAX_TAIL_OPS];
    cria_cuda_form form; /* CRIA_CUDA_AS_IT_IS if nothing is rounded. */
    cria_cuda_value x;
    const float *norm_weight; /* Optional. Multiplies x; the product applies the rest of the norm. */
    cria_cuda_input *out;
} cria_cuda_tail;

CRIA_ANY_DEVICE static inline bool cria_cuda_tail_is_empty(const cria_cuda_tail *tail) {
    return tail->n_ops == 0 && tail->form == CRIA_CUDA_AS_IT_IS;
}

/* Rows of a table that is laid out as a matrix. */
typedef struct {
    cria_node node;
    cria_cuda_format format;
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

enum { CRIA_CUDA_TILE_SHARED_BYTES = 48 * 1024 }; /* What the tiles of up to 64 rows fit in. */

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

enum { CRIA_CUDA_MAX_ARRIVALS = 1024 };

/* Some matrices of one type, times one input. */
typedef struct {
    cria_cuda_format format;
    cria_cuda_method method;
    cria_cuda_matrix matrices[CRIA_CUDA_MAX_FUSED_MATRICES];
    int n_matrices, n_inputs;
    const void *input;
    bool ends_norm; /* The input lacks an RMS norm's division, which is done to the results instead. */
    float norm_epsilon;
    int pairs_per_input;       /* 1 if each choice has its own. */
    cria_cuda_routing routing; /* Without experts, k is 1 and the rest is zero. */
    uint16_t *slab;
    int slab_outputs;
    cria_cuda_tail tail;
    uint32_t *arrivals; /* Counters that tell when the tail can have a block. They are 0 between calls. */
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
    cria_cuda_tail tail;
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

/* Slices of the vocabulary are sifted side by side, and a bit marks each token that is worth a second look. */
enum { CRIA_CUDA_SAMPLING_THREADS = 512, CRIA_CUDA_SLICE_LEN = 8 * CRIA_CUDA_SAMPLING_THREADS };

typedef struct {
    cria_cuda_value logits;
    cria_cuda_candidate *candidates; /* A vocabulary for each row that is sampled at once. */
    uint8_t *marks;                  /* For the same rows: [row][slice][thread]. NULL if there is only one slice. */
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
    float last_ms; /* What it took in the last step that was timed. */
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
