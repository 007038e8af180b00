/* gpu_fit.h: how many layers the GPUs have room for, beside the cache and the drafter of an engine yet to be made. */
#pragma once

#include "load/loaded.h"

/* Deals as many of the last layers as fit to the GPUs of the model's placement, by their shares. If not even the head
 * fits, the host gets it. `engine` is optional. */
cria_status cria_fit_on_gpus(cria_model *model, const cria_graph *graph, const double *shares,
                             const cria_engine_options *engine, cria_error *err);
