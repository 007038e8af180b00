#include "backend/cuda/device.h"

#include "base/plugin.h"
#include "base/span.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdio.h>

enum { OLDEST_CAPABILITY = 75 };

static cria_status load_driver(const cria_cuda_driver **out, cria_error *err) {
    const void *symbol;
    CRIA_TRY(cria_plugin_load("cuda", CRIA_CUDA_DRIVER_SYMBOL, &symbol, err));
    *out = symbol;
    if (strcmp((*out)->version, CRIA_VERSION) == 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the CUDA plug-in is from cria %s, but this is %s", (*out)->version,
                     CRIA_VERSION);
}

static cria_status count_devices(const cria_cuda_driver *driver, uint32_t *out, cria_error *err) {
    int count = 0;
    const char *failure = driver->count_devices(&count);
    if (failure || count <= 0) return cria_fail(err, CRIA_ERR_NOT_FOUND, "%s", failure ? failure : "there is no GPU");
    *out = (uint32_t)count;
    return CRIA_OK;
}

static cria_status gpu_failure(uint32_t device, const char *reason, cria_error *err) {
    return cria_fail(err, CRIA_ERR_INTERNAL, "GPU %" PRIu32 ": %s", device, reason);
}

static cria_status describe(const cria_cuda_link *link, cria_cuda_properties *out, cria_error *err) {
    const char *failure = link->driver->describe((int)link->device, out);
    if (failure) return gpu_failure(link->device, failure, err);
    /* CUDA counts the system's cache of files as used, though it gives way. */
    if (out->uses_host_memory) out->free_bytes = cria_min(cria_system_free_bytes(), out->total_bytes);
    return CRIA_OK;
}

cria_status cria_cuda_link_find(cria_cuda_link *link, uint32_t device, cria_error *err) {
    *link = (cria_cuda_link){.device = device};
    uint32_t count;
    CRIA_TRY(load_driver(&link->driver, err));
    CRIA_TRY(count_devices(link->driver, &count, err));
    if (device >= count)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "there is no GPU %" PRIu32 "; the last is %" PRIu32, device,
                         count - 1);
    CRIA_TRY(describe(link, &link->properties, err));
    int capability = link->properties.capability;
    if (capability >= OLDEST_CAPABILITY) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%s has compute capability %d.%d; cria needs 7.5 or later",
                     link->properties.name, capability / 10, capability % 10);
}

cria_status cria_cuda_count_devices(uint32_t *out, cria_error *err) {
    *out = 0;
    const cria_cuda_driver *driver;
    CRIA_TRY(load_driver(&driver, err));
    return count_devices(driver, out, err);
}

cria_status cria_cuda_describe_device(uint32_t index, cria_device_info *out, cria_error *err) {
    *out = (cria_device_info){0};
    snprintf(out->name, sizeof out->name, "CUDA%" PRIu32, index);
    cria_cuda_link link;
    CRIA_TRY(cria_cuda_link_find(&link, index, err));
    snprintf(out->description, sizeof out->description, "%s", link.properties.name);
    out->total_bytes = link.properties.total_bytes;
    out->free_bytes = link.properties.free_bytes;
    return CRIA_OK;
}

cria_status cria_cuda_link_open(cria_cuda_link *link, uint32_t device, cria_error *err) {
    CRIA_TRY(cria_cuda_link_find(link, device, err));
    const char *failure = link->driver->open((int)device, &link->queue);
    return failure ? gpu_failure(device, failure, err) : CRIA_OK;
}

void cria_cuda_link_close(cria_cuda_link *link) {
    if (link->queue) link->driver->close(link->queue);
    *link = (cria_cuda_link){0};
}

cria_status cria_cuda_link_wait(const cria_cuda_link *link, cria_error *err) {
    const char *failure = link->driver->wait(link->queue);
    return failure ? gpu_failure(link->device, failure, err) : CRIA_OK;
}

cria_status cria_cuda_allocate(const cria_cuda_link *link, uint64_t size_bytes, const char *purpose, const char *advice,
                               uint8_t **out, cria_error *err) {
    *out = size_bytes ? link->driver->allocate(link->queue, size_bytes) : NULL;
    if (*out || !size_bytes) return CRIA_OK;
    CRIA_TRY(cria_cuda_link_wait(link, err));
    cria_cuda_properties now;
    CRIA_TRY(describe(link, &now, err));
    return cria_fail(err, CRIA_ERR_NO_MEMORY,
                     "GPU %" PRIu32 " needs %.1f MiB for %s, and %.1f of %.1f MiB are free; %s", link->device,
                     (double)size_bytes * 0x1p-20, purpose, (double)now.free_bytes * 0x1p-20,
                     (double)now.total_bytes * 0x1p-20, advice);
}

void cria_cuda_release(const cria_cuda_link *link, void *memory) {
    if (memory) link->driver->release(link->queue, memory);
}

cria_cuda_method cria_cuda_choose_method(const cria_cuda_properties *device, cria_type type, bool has_experts,
                                         bool is_forced) {
    /* Halves would round F32 weights. */
    if (type == CRIA_TYPE_F32) return CRIA_CUDA_SMALL_KERNELS;
    bool has_room = device->shared_bytes_per_block >= CRIA_CUDA_TILE_SHARED_BYTES;
    if (has_room && !is_forced) return CRIA_CUDA_ALL_KERNELS;
    /* Only the device knows which experts a step chooses, so the host cannot ask cuBLAS for their products. */
    return has_experts ? CRIA_CUDA_SMALL_KERNELS : CRIA_CUDA_CUBLAS;
}
