#include "backend/devices.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/options.h"
#include "base/span.h"

#include <inttypes.h>

const cria_backend *const cria_gpu_backend = &cria_cuda_backend;

static cria_status describe(uint32_t index, cria_device_info *out, cria_error *err) {
    const cria_backend *const backends[] = {&cria_cpu_backend, cria_gpu_backend};
    uint32_t first = 0;
    for (size_t i = 0; i < CRIA_COUNT(backends); i++) {
        uint32_t count;
        cria_error why_none;
        if (backends[i]->count_devices(&count, &why_none) != CRIA_OK)
            return cria_fail(err, CRIA_ERR_NOT_FOUND, "%s", why_none.message);
        if (index - first < count) return backends[i]->describe_device(index - first, out, err);
        first += count;
    }
    return cria_fail(err, CRIA_ERR_NOT_FOUND, "there is no device %" PRIu32 "; the last is %" PRIu32, index, first - 1);
}

cria_status cria_device_describe(uint32_t index, cria_device_info *info, size_t size, cria_error *err) {
    cria_device_info found = {0};
    cria_status status = describe(index, &found, err);
    cria_options_export(info, size, &found, sizeof found);
    return status;
}
