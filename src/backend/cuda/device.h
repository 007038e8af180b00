/* device.h: an open GPU, and the way that it takes each product. Threads: one at a time for each link. */
#pragma once

#include "backend/cuda/driver.h"
#include "base/status.h"

/* A queue on a device. A zeroed link is closed. */
typedef struct {
    const cria_cuda_driver *driver;
    cria_cuda_queue *queue;
    uint32_t device;
    cria_cuda_properties properties;
} cria_cuda_link;

cria_status cria_cuda_count_devices(uint32_t *out, cria_error *err);
cria_status cria_cuda_describe_device(uint32_t index, cria_device_info *out, cria_error *err);

/* Fills in all but the queue, which is enough for planning. */
cria_status cria_cuda_link_find(cria_cuda_link *link, uint32_t device, cria_error *err);
cria_status cria_cuda_link_open(cria_cuda_link *link, uint32_t device, cria_error *err);
void cria_cuda_link_close(cria_cuda_link *link);
/* Ends when the queue's work has, and reports its first failure. */
cria_status cria_cuda_link_wait(const cria_cuda_link *link, cria_error *err);

/* No bytes give NULL. The message of a failure has the amounts, the purpose and the advice. */
cria_status cria_cuda_allocate(const cria_cuda_link *link, uint64_t size_bytes, const char *purpose, const char *advice,
                               uint8_t **out, cria_error *err);
/* Accepts NULL. */
void cria_cuda_release(const cria_cuda_link *link, void *memory);

/* A pure function. `is_forced` asks for cuBLAS wherever it can serve. */
cria_cuda_method cria_cuda_choose_method(const cria_cuda_properties *device, cria_type type, bool has_experts,
                                         bool is_forced);
