/* kernel.h: the kernels of convolutions, which files cut into rows in several ways. As in derive.h, nothing is copied.
 */
#pragma once

#include "model/import/derive.h"

/* The same values in the same order, in rows of any length. The source may be derived, but has no blocks. */
const cria_tensor *cria_recut(cria_importer *im, const cria_tensor *source, size_t rank, const size_t *shape);

/* A kernel over two frames is {x, y, frame, colours * outputs}. These give one frame's: {x, y, colour, output}. */
const cria_tensor *cria_first_frame(cria_importer *im, const cria_tensor *kernel);
const cria_tensor *cria_second_frame(cria_importer *im, const cria_tensor *kernel);
