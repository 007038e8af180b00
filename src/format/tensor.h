/* tensor.h: a stored array of weights, read by rows. It is either bytes of a mapped file or derived from other
 * tensors on each read (renamed, permuted, stacked, quantised), so nothing needs a second copy in memory.
 * Threads: reading is safe from any number at once, and allocates nothing. */
#pragma once

#include "quant/quant.h"

enum { CRIA_MAX_RANK = 4 };
/* How many values to hold on the stack at a time: a multiple of every block length. */
enum { CRIA_TENSOR_PIECE = 1024 };

typedef struct cria_tensor cria_tensor;

/* How a derived tensor makes its rows. */
typedef struct {
    /* Writes values [first, first + len) of one row, in the tensor's type. Both are multiples of its block length. */
    void (*read)(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out);
    /* Optional: see cria_tensor_release. */
    void (*release)(const cria_tensor *tensor, size_t first_row, size_t n_rows);
} cria_derivation;

struct cria_tensor {
    const char *name;
    cria_type type;
    size_t rank;
    size_t shape[CRIA_MAX_RANK]; /* Fastest first, as in GGUF; 1 beyond the rank. A row has shape[0] values. */
    const uint8_t *data;         /* The rows, not aligned. NULL if derived. */
    bool mapped;                 /* `data` lies in a mapped file. */
    const cria_derivation *derivation;
    const void *state; /* The derivation's own. */
};

static inline size_t cria_tensor_n_rows(const cria_tensor *tensor) {
    return tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

static inline size_t cria_tensor_row_bytes(const cria_tensor *tensor) {
    return cria_type_bytes(tensor->type, tensor->shape[0]);
}

static inline size_t cria_tensor_bytes(const cria_tensor *tensor) {
    return cria_tensor_n_rows(tensor) * cria_tensor_row_bytes(tensor);
}

/* For a type and a shape that come from a file: rows are whole blocks, and no size above can overflow. */
cria_status cria_tensor_check_shape(const cria_tensor *tensor, cria_error *err);

/* The bytes of some rows: a pointer into the tensor if it is stored, else `scratch`, filled with them. */
const void *cria_tensor_rows(const cria_tensor *tensor, size_t first_row, size_t n_rows, void *scratch);
/* Values [first, first + len) of one row as floats. Both are multiples of the block length. */
void cria_tensor_decode(const cria_tensor *tensor, size_t row, size_t first, size_t len, float *out);
/* Says that these rows will not be read again soon, so the file's pages behind them can leave this process. */
void cria_tensor_release(const cria_tensor *tensor, size_t first_row, size_t n_rows);
