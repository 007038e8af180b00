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
/* One of n_parts equal runs of entries. */
const cria_tensor *cria_equal_part(cria_importer *im, const cria_tensor *source, cria_axis axis, size_t part,
                                   size_t n_parts);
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

/* Transposes each matrix of a tensor without blocks (transpose.c). A vector stays as it is. */
const cria_tensor *cria_transpose(cria_importer *im, const cria_tensor *stored);
/* The same values in the same order. Only a stored tensor without blocks can get rows of another length. */
const cria_tensor *cria_reshape(cria_importer *im, const cria_tensor *source, size_t rank, const size_t *shape);
/* The same rows as one matrix. */
const cria_tensor *cria_squeeze(cria_importer *im, const cria_tensor *stored);
/* For a matrix whose rows belong to n_heads heads in turn: some rows of each head, as a matrix for each. */
const cria_tensor *cria_rows_of_heads(cria_importer *im, const cria_tensor *source, size_t n_heads, size_t first,
                                      size_t len);
/* Equal matrices, one after another. The list must come from cria_import_alloc. */
const cria_tensor *cria_stack(cria_importer *im, const cria_tensor *const *matrices, size_t n_matrices);

/* In F32. A NULL function leaves the values as they are. */
const cria_tensor *cria_map_values(cria_importer *im, const cria_tensor *source, float (*function)(float));
/* A quantised tensor in F16, so that its single values can move. Any other stays as it is. */
const cria_tensor *cria_without_blocks(cria_importer *im, const cria_tensor *source);
/* For norms that store their weight's difference from 1. */
const cria_tensor *cria_plus_one(cria_importer *im, const cria_tensor *source);
/* Copies the values. NULL after a failure. */
const cria_tensor *cria_vector_of(cria_importer *im, const float *values, size_t len);

/* Another tensor of the same shape, or NULL if there is none. */
typedef const cria_tensor *cria_substitute(cria_importer *im, const cria_tensor *tensor);
typedef enum { CRIA_ROWS_ONLY, CRIA_ROWS_AND_COLUMNS } cria_moves;

/* Repeats the gathering and stacking that made a tensor, on substitutes for what it was made from. NULL if one has
 * none, if they differ in type, or if that would take other moves or split their blocks. */
const cria_tensor *cria_arrange_alike(cria_importer *im, const cria_tensor *tensor, cria_substitute *substitute,
                                      cria_moves moves);

/* memcpy, without a call for a single value. */
static inline void cria_copy_block(void *to, const void *from, size_t size_bytes) {
    switch (size_bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, size_bytes);
    }
}
