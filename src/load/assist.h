/* assist.h: what a rank other than the first does in place of loading a model. */
#pragma once

#include "cria.h"

/* Opens the model and runs the layers that rank 0 hands over, until rank 0 destroys its own. n_threads is 0 for one
 * per usable core, or CRIA_UNLIMITED for as many as rank 0's engine has. */
cria_status cria_model_assist(const char *path, const char *quant, uint32_t n_threads, cria_error *err);
