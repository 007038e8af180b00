/* join.h: several matrices as one. As in derive.h, nothing is copied. */
#pragma once

#include "model/import/derive.h"

/* Matrices of one type, one after another along the axis. The list is copied. NULL after a failure. */
const cria_tensor *cria_join(cria_importer *im, const cria_tensor *const *parts, size_t n_parts, cria_axis axis);
