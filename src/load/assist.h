/* assist.h: what a rank other than the first does in place of loading a model. */
#pragma once

#include "load/source.h"
#include "model/adapters/adapters.h"

/* Opens the model and runs the layers that rank 0 hands over, until rank 0 destroys its own. n_threads is 0 for one
 * per usable core, or CRIA_UNLIMITED for as many as rank 0's engine has. */
cria_status cria_model_assist(const char *path, const char *quant, cria_adapter_span adapters, uint32_t n_threads,
                              cria_error *err);

/* By which the ranks make sure that they have the same model and adapters. */
uint64_t cria_hash_for_ranks(const cria_source *source, const cria_adapters *adapters);
