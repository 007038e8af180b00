/* join.h: the values of stored tensors in other shapes. As in derive.h, nothing is copied. */
#pragma once

#include "model/import/derive.h"

/* Matrices of one type, one after another along the axis. The list is copied. NULL after a failure. */
const cria_tensor *cria_join(cria_importer *im, const cria_tensor *const *parts, size_t n_parts, cria_axis axis);
/* The same values in the same order, of a stored tensor without blocks. */
const cria_tensor *cria_reshape(cria_importer *im, const cria_tensor *stored, size_t rank, const size_t *shape);
