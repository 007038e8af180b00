/* projector.h: a tower as one of llama.cpp's projectors, whether it is one, or comes from a model's folder or from
 * inside its file. Running it and converting it start from the same view, so both give the same bits.
 * Ownership: zeroed means closed; close releases everything, also after a failed open. */
#pragma once

#include "load/source.h"

typedef struct {
    cria_checkpoint original;
    cria_checkpoint quantised;         /* Only if a type was asked for. */
    const cria_checkpoint *checkpoint; /* The last of those that exists. */
} cria_projector;

cria_status cria_projector_open_file(cria_projector *projector, const char *path, cria_error *err);
/* A model's own. `source` was opened from `path` with `quant`, and must outlive it. CRIA_ERR_NOT_FOUND if the model has
 * no tower. */
cria_status cria_projector_open(cria_projector *projector, const cria_source *source, const char *path,
                                const char *quant, cria_error *err);
void cria_projector_close(cria_projector *projector);

/* True if the file was written from what cria_projector_open gives. */
bool cria_projector_is_converted(const char *path);
