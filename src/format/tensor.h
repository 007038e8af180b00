/* tensor.h: a stored array of weights, read by rows. It lies in a file or in memory, or is derived from other tensors
 * on each read (renamed, permuted, stacked, quantised), so nothing needs a second copy in memory.
 * A file can change under its reader, so whoever reads calls cria_tensor_check before a result leaves its hands.
 * Threads: reading is safe from any number at once. */
#pragma once

#include "base/pinned_file.h"
#include "quant/quant.h"

enum { CRIA_MAX_RANK = 4 };
/* How many values to hold on the stack at a time: a multiple of every block length. */
enum { CRIA_TENSOR_PIECE = 4096 };

typedef struct cria_tensor cria_tensor;

/* How a derived tensor makes its rows. */
typedef struct {
    /* As cria_tensor_read. */
    void (*read)(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out);
    /* One of the tensors that it reads; NULL past the last. */
    const cria_tensor *(*source)(const cria_tensor *tensor, size_t index);
} cria_derivation;

struct cria_tensor {
    const char *name;
    cria_type type;
    size_t rank;
    size_t shape[CRIA_MAX_RANK]; /* Fastest first, as in GGUF; 1 beyond the rank. A row has shape[0] values. */
    /* The rows come from one of these three. */
    const uint8_t *data; /* Not aligned. */
    cria_file_span in_file;
    const cria_derivation *derivation;
    const void *state; /* The derivation's own. */
    /* Optional: a tensor of the same name and shape that this one rounds, and which another type should start from. */
    const cria_tensor *unrounded;
    /* Optional: a smaller tensor for a product to take instead, whose column places[i] is this one's column i. */
    const cria_tensor *reordered;
    const uint32_t *places;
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

/* A derived tensor with another's name, type and shape. */
cria_tensor cria_tensor_like(const cria_tensor *other, const cria_derivation *derivation, const void *state);

/* The bytes of some rows: a pointer into the tensor if it is in memory, else `scratch`, filled with them. */
const void *cria_tensor_rows(const cria_tensor *tensor, size_t first_row, size_t n_rows, void *scratch);
/* Values [first, first + len) of one row, in the tensor's type. Both are multiples of the block length. In a tensor
 * that is not derived, they may run on into later rows. */
void cria_tensor_read(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out);
/* Values of one row as floats. */
void cria_tensor_decode(const cria_tensor *tensor, size_t row, size_t first, size_t len, float *out);

/* cria_pinned_check and cria_pinned_keep, for all that the tensor reads from files. */
cria_status cria_tensor_check(const cria_tensor *tensor, cria_error *err);
cria_status cria_tensor_keep(const cria_tensor *tensor, cria_error *err);
