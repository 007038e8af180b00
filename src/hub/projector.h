/* projector.h: a projector that came with a model, which nobody asked for. */
#pragma once

#include "cria.h"

/* cria_model_load, with `projector` unless that is NULL or the options have made the choice. One that cannot run is
 * left out with a warning, since the model still reads text. */
cria_status cria_load_with_shipped_projector(const char *path, const char *projector, cria_model_options options,
                                             cria_model **out, cria_error *err);
