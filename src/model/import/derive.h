/* derive.h: tensors that are made from others each time they are read, so a folder needs no converted copy.
 * Each lasts as long as the translated checkpoint. After a failure these return their input. */
#pragma once

#include "model/import/importer.h"

/* A matrix's outputs are its rows; a bias's are its numbers. */
typedef enum { CRIA_ALONG_ROW, CRIA_ACROSS_ROWS } cria_axis;

static inline cria_axis cria_output_axis(const cria_tensor *tensor) {
    return tensor->rank > 1 ? CRIA_ACROSS_ROWS : CRIA_ALONG_ROW;
}

/* Entry i along the axis is the source's entry indices[i]. The list must come from cria_import_alloc. */
const cria_tensor *cria_gather(cria_importer *im, const cria_tensor *source, cria_axis axis, const size_t *indices,
                               size_t len);
/* Entries first, first + step, and so on to the end. */
const cria_tensor *cria_every(cria_importer *im, const cria_tensor *source, cria_axis axis, size_t first, size_t step);
/* Half of each matrix's rows. */
const cria_tensor *cria_first_half(cria_importer *im, const cria_tensor *source);
const cria_tensor *cria_second_half(cria_importer *im, const cria_tensor *source);

typedef struct {
    size_t first; /* The entries before this one stay in place. */
    size_t n_groups, group_len;
    size_t item_len; /* Entries that move together. */
} cria_interleaving;

/* Deals groups of items into one another, so that a0 a1 a2 b0 b1 b2 becomes a0 b0 a1 b1 a2 b2. The pattern repeats to
 * the end of the axis. */
const cria_tensor *cria_interleave(cria_importer *im, const cria_tensor *source, cria_axis axis,
                                   cria_interleaving pattern);

/* Transposes each matrix of a stored tensor (transpose.c). A vector stays as it is. */
const cria_tensor *cria_transpose(cria_importer *im, const cria_tensor *stored);
/* The same rows as one matrix. */
const cria_tensor *cria_squeeze(cria_importer *im, const cria_tensor *stored);
/* Equal matrices, one after another. The list must come from cria_import_alloc. */
const cria_tensor *cria_stack(cria_importer *im, const cria_tensor *const *matrices, size_t n_matrices);

/* In F32. A NULL function leaves the values as they are. */
const cria_tensor *cria_map_values(cria_importer *im, const cria_tensor *source, float (*function)(float));
/* For norms that store their weight's difference from 1. */
const cria_tensor *cria_plus_one(cria_importer *im, const cria_tensor *source);
/* Copies the values. NULL after a failure. */
const cria_tensor *cria_vector_of(cria_importer *im, const float *values, size_t len);

/* Joins the stored tensors NAME_blocks and NAME_scales into GGUF's MXFP4, without loss. */
const cria_tensor *cria_join_mxfp4(cria_importer *im, const cria_tensor *blocks, const cria_tensor *scales);
