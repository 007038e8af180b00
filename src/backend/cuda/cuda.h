/* cuda.h: the back end that runs on an NVIDIA GPU. Its kernels and every call to CUDA are in a plug-in, which the first
 * of these functions to be called loads. Threads: any. */
#pragma once

#include "graph/backend.h"

typedef struct {
    char name[256];
    uint64_t free_bytes, total_bytes;
} cria_cuda_device;

/* Fails if there is none, saying why: no plug-in, no driver or no device. */
cria_status cria_cuda_count_devices(uint32_t *out, cria_error *err);
/* Fails, saying why, for a device that cria cannot use. */
cria_status cria_cuda_describe_device(uint32_t index, cria_cuda_device *out, cria_error *err);

/* The device memory that uploading the graph's needed tensors takes. It needs no device. */
uint64_t cria_cuda_weight_bytes(const cria_graph *graph);

/* The upload's options name the device, and an executor runs on that of its weights. Unlike the CPU's, an executor
 * takes all its memory at once, so choose n_pages to fit. */
extern const cria_backend cria_cuda_backend;
