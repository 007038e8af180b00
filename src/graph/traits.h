/* traits.h: the operators, and what code that does not compute them must know of each. The enum is made from the table,
 * so there is no operator without a row, and no row without every column. */
#pragma once

/* What an operator's result is. */
typedef enum {
    CRIA_GIVES_NOTHING,
    CRIA_GIVES_FLOATS,   /* `width` of them for each row. */
    CRIA_GIVES_CONSTANT, /* `width` floats, the same for every row. */
    CRIA_GIVES_INDICES,  /* `width` uint32_t for each row. */
    CRIA_GIVES_CACHE,    /* A layer of the cache. */
    CRIA_GIVES_SAMPLES,  /* A cria_sample_result for each output row. */
} cria_op_result;

/* What it leaves for later steps. If anything, it runs on all rows, whether or not this step reads its result. */
typedef enum {
    CRIA_KEEPS_NOTHING,
    CRIA_KEEPS_CACHE, /* The node's cache_layer. */
    CRIA_KEEPS_STATE, /* The node's part of each sequence's recurrent state. */
} cria_op_memory;

/* How it reads the node's weight. A bias is always read as floats. */
typedef enum {
    CRIA_AS_UNUSED,
    CRIA_AS_TABLE,  /* A few rows at a time. */
    CRIA_AS_MATRIX, /* In a product. */
    CRIA_AS_FLOATS,
    CRIA_AS_TAPS,   /* The floats of a convolution's kernel. */
    CRIA_AS_HALVES, /* An array of F16 that is in memory already. A back end may widen it to floats. */
} cria_tensor_form;

// clang-format off
#define CRIA_OPERATORS(ROW)                                                              \
    ROW(CRIA_OP_NONE,           CRIA_GIVES_NOTHING,  CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_EMBED,          CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_TABLE)  \
    ROW(CRIA_OP_EMBED_NGRAM,    CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_TABLE)  \
    ROW(CRIA_OP_CONSTANT,       CRIA_GIVES_CONSTANT, CRIA_KEEPS_NOTHING, CRIA_AS_FLOATS) \
    ROW(CRIA_OP_IMPORT,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_LINEAR,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_MATRIX) \
    ROW(CRIA_OP_RMS_NORM,       CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_FLOATS) \
    ROW(CRIA_OP_LAYER_NORM,     CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_FLOATS) \
    ROW(CRIA_OP_ROPE,           CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SLICE,          CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_CONCAT,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_REPEAT,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SUM,            CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SPREAD,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_MERGE_ROWS,     CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_OVERLAY,        CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_PREVIOUS_ROW,   CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_ADD,            CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_MUL,            CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_AFFINE,         CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_CLAMP,          CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_ACTIVATE,       CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SOFTMAX,        CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SINKHORN,       CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_POSITION_SCALE, CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_CACHE_STORE,    CRIA_GIVES_CACHE,    CRIA_KEEPS_CACHE,   CRIA_AS_UNUSED) \
    ROW(CRIA_OP_CACHE_BORROW,   CRIA_GIVES_CACHE,    CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_ATTENTION,      CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_FLOATS) \
    ROW(CRIA_OP_BEST_GROUPS,    CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SELECT_BLOCKS,  CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_HEAD_NUMBERS,   CRIA_GIVES_INDICES,  CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_TOP_K,          CRIA_GIVES_INDICES,  CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_PICK,           CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_EXPERT_LINEAR,  CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_MATRIX) \
    ROW(CRIA_OP_WEIGHTED_SUM,   CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_ADAPTER_DOWN,   CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_HALVES) \
    ROW(CRIA_OP_ADAPTER_UP,     CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_HALVES) \
    ROW(CRIA_OP_ADAPTER_BLEND,  CRIA_GIVES_FLOATS,   CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED) \
    ROW(CRIA_OP_SAMPLE,         CRIA_GIVES_SAMPLES,  CRIA_KEEPS_NOTHING, CRIA_AS_UNUSED)

/* These give floats and keep state. Back ends lower them all alike, and must define the function that a row names. */
#define CRIA_RECURRENCES(ROW)                                   \
    ROW(CRIA_OP_CAUSAL_CONV,   CRIA_AS_TAPS,   run_causal_conv) \
    ROW(CRIA_OP_RECENT_ROWS,   CRIA_AS_UNUSED, run_recent_rows) \
    ROW(CRIA_OP_DELTA_RULE,    CRIA_AS_UNUSED, run_matrix_rule) \
    ROW(CRIA_OP_STATE_SPACE,   CRIA_AS_UNUSED, run_matrix_rule) \
    ROW(CRIA_OP_RECENT_TOKENS, CRIA_AS_UNUSED, run_recent_tokens)

#define CRIA_ENUMERATOR(op, ...) op,
typedef enum { CRIA_OPERATORS(CRIA_ENUMERATOR) CRIA_RECURRENCES(CRIA_ENUMERATOR) CRIA_OP_COUNT } cria_op;

/* Stands for them all in a switch: `case CRIA_ANY_RECURRENCE:`. CRIA_OP_COUNT comes along. */
#define CRIA_LABEL(op, ...) op: case
#define CRIA_ANY_RECURRENCE CRIA_RECURRENCES(CRIA_LABEL) CRIA_OP_COUNT
// clang-format on

typedef struct {
    cria_op_result result;
    cria_op_memory memory;
    cria_tensor_form weight;
} cria_op_traits;

cria_op_traits cria_traits_of(cria_op op);
