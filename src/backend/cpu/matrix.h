/* matrix.h: weight matrices in panels, and their product with rows of activations. docs/contributing/kernels.md has the
 * layouts.
 *
 * A panel holds the weights of 64 outputs. An output's bits depend only on its own weights and its own input row: not
 * on the level, nor on which other panels and rows share the call.
 * Nothing here allocates, fails or starts a thread. Calls may run at once if each has its own scratch and results.
 * Scratch is aligned to 64 bytes, and its contents do not matter. */
#pragma once

#include "backend/cpu/level.h"
#include "format/tensor.h"

enum {
    CRIA_PANEL_ROWS = 64,
    CRIA_INPUT_SPAN = 256, /* A multiple of every input format's block. */
};

/* The form in which a product reads activations. Matrices with the same one can share their input. */
typedef struct {
    uint16_t block_len; /* Integers that share a scale. 1 stands for the floats themselves, which need no preparing. */
    uint8_t outlier_ratio; /* A value may stay a float if it exceeds its row's mean magnitude so many times. */
    uint8_t sum_factor;    /* Of the sums of codes, which then take the weights' bias away as they are. */
    bool has_small_pairs;  /* Codes 2i and 2i + 1 add up to at most 128 in magnitude. */
} cria_input_format;

static inline bool cria_input_formats_equal(cria_input_format a, cria_input_format b) {
    return a.block_len == b.block_len && a.outlier_ratio == b.outlier_ratio && a.sum_factor == b.sum_factor &&
           a.has_small_pairs == b.has_small_pairs;
}

static inline bool cria_input_is_float(cria_input_format format) {
    return format.block_len == 1;
}

typedef struct {
    cria_type type;
    cria_input_format input;
    size_t n_inputs, n_outputs;
    size_t n_slices;    /* Experts, or 1. */
    size_t n_panels;    /* Of one slice. The last may be partly empty. */
    size_t panel_bytes; /* Panels follow one another, slice after slice. */
    uint8_t *panels;    /* The caller's cria_matrix_bytes, aligned to 64. */
} cria_matrix;

static inline uint8_t *cria_matrix_panel(const cria_matrix *matrix, size_t slice, size_t panel) {
    return matrix->panels + (slice * matrix->n_panels + panel) * matrix->panel_bytes;
}

/* False for the integer types and F64. */
bool cria_matrix_supports(cria_type type);
/* For a tensor {inputs, outputs, slices} of a supported type. Sets everything but `panels`. */
cria_matrix cria_matrix_describe(const cria_tensor *tensor);
/* A multiple of 64. */
size_t cria_matrix_bytes(const cria_matrix *matrix);
/* Enough for packing and for any product. */
size_t cria_matrix_scratch_bytes(const cria_matrix *matrix);

/* Writes some panels of one slice to `out`, one after another. */
void cria_matrix_pack_range(const cria_tensor *tensor, size_t slice, size_t first_panel, size_t n_panels, void *scratch,
                            uint8_t *out);
/* Filling `panels` is split into parts of about 2 MiB, for a thread pool. */
size_t cria_matrix_n_parts(const cria_matrix *matrix);
void cria_matrix_pack_part(const cria_matrix *matrix, const cria_tensor *tensor, size_t part, void *scratch);

/* The n_inputs weights of one output of slice 0, with the bits of cria_type_decode: a tied embedding. */
void cria_matrix_gather(const cria_matrix *matrix, size_t output, float *out);

/* The size of `len` prepared values, a multiple of 4. `len` is a matrix's n_inputs. */
size_t cria_input_bytes(cria_input_format format, size_t len);
/* `out` is aligned to 4 bytes. A value that is not finite makes every output of its row not finite. */
void cria_input_prepare(cria_cpu_level level, cria_input_format format, const float *values, size_t len, void *out);

typedef struct {
    const cria_matrix *matrix;
    size_t slice, first_panel, n_panels;
    const void *inputs; /* Prepared rows. */
    size_t input_stride_bytes;
    const uint32_t *rows; /* Which of them to take, or NULL for the first n_rows. */
    size_t n_rows;
    /* The i-th row taken gives out[i * out_stride + j] for output 64 * first_panel + j. Outputs that the matrix does
     * not have are not written. */
    float *out;
    size_t out_stride;
    void *scratch;
} cria_product;

/* Weights are unpacked once per call, so pass all the rows there are and split the panels among threads. */
void cria_matrix_multiply(cria_cpu_level level, const cria_product *product);
