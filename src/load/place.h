/* place.h: from a model's options to the devices that run it: this process's CPU, GPUs, or the ranks of an MPI job. */
#pragma once

#include "load/loaded.h"

/* Sets the model's placement and back end. `graph` is the model's. */
cria_status cria_model_place(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                             cria_error *err);
