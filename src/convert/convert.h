/* convert.h: writing a checkpoint as one GGUF file. Tensors are read, and so derived and quantised, a few megabytes at
 * a time on all threads, so memory use does not grow with the model. The bytes do not depend on the thread count.
 * Failure: the file at `path` is as it was. A matrix that holds NaN or infinity is refused by name. */
#pragma once

#include "format/checkpoint.h"

typedef struct {
    uint32_t n_threads; /* 0: one per physical core. */
    cria_progress progress;
} cria_convert_options;

cria_status cria_convert(const cria_checkpoint *checkpoint, const char *path, cria_convert_options options,
                         cria_error *err);
