/* scaled.h: the one form that every quantised folder's matrices take:
 *     weight = (code - zero) * scale * factor
 * where a group of neighbouring rows and columns shares its scale and its zero. */
#pragma once

#include "model/import/importer.h"

typedef struct {
    const cria_tensor *codes; /* Floats, or I8. With `fp4`, each is 8 less than its four bits. */
    const cria_tensor *fp4;   /* Only for FP4: the stored bytes, each with two codes. */
    size_t bits;              /* Of a code that is a whole number. */
    /* Each has a number for each group, and as many slices as the codes, or one. Zeros are optional. */
    const cria_tensor *scales, *zeros;
    size_t group_rows, group_len;
    /* Optional, where groups are not neighbours (act-order): the place of each column once they are sorted by group.
     * There are then at most CRIA_TENSOR_PIECE groups in a row. */
    const uint32_t *places;
    float factor;
} cria_scaled;

/* The weights in F32. NULL after a failure. */
const cria_tensor *cria_scaled_values(cria_importer *im, const char *name, cria_scaled matrix);
/* What those were made from. NULL for any other tensor. */
const cria_scaled *cria_scaled_of(const cria_tensor *tensor);

/* The scales and zeros of groups [first, first + len) of one row of codes. */
void cria_read_groups(const cria_scaled *matrix, size_t row, size_t first, size_t len, float *scales, float *zeros);

/* The same codes in blocks of one of GGUF's types, with the scales as that type rounds them, and without the factor.
 * NULL if no type can hold them, or if the tensor is not cria_scaled_values' (blocks.c). */
const cria_tensor *cria_scaled_blocks(cria_importer *im, const cria_tensor *values);
/* Those of a matrix with `places`, after its columns have gone there. */
const cria_tensor *cria_sorted_blocks(cria_importer *im, const cria_tensor *values);
