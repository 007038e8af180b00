/* cuda.h: the back end that runs on an NVIDIA GPU. Its kernels and every call to CUDA are in a plug-in, which the first
 * of its functions to be called loads. Threads: any. */
#pragma once

#include "graph/backend.h"

/* The upload's options name the device, and an executor runs on that of its weights. Unlike the CPU's, an executor
 * takes all its memory at once, so choose n_pages to fit. */
extern const cria_backend cria_cuda_backend;

/* Later steps take that entry of tiles.h for every product that allows it. -1 gives the choice back. */
void cria_cuda_force_tile(cria_executor *executor, int index);
