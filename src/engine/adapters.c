#include "engine/adapters.h"

#include "engine/engine.h"

#include <math.h>

static cria_status mix(cria_adapter_span adapters, cria_f32_span scales, cria_adapter_mix *out, cria_error *err) {
    if (scales.len && scales.len != adapters.len)
        return cria_fail(err, CRIA_ERR_INVALID, "adapter_scales has %zu numbers, but the model has %zu adapters",
                         scales.len, adapters.len);
    for (uint32_t i = 0; i < adapters.len; i++) {
        float scale = scales.len ? scales.data[i] : adapters.data[i].scale;
        if (!isfinite(scale)) return cria_fail(err, CRIA_ERR_INVALID, "the scale of adapter %u is not finite", i);
        if (scale == 0) continue;
        if (out->len == CRIA_MAX_ACTIVE_ADAPTERS)
            return cria_fail(err, CRIA_ERR_LIMIT, "a request can apply %d adapters at once; give the others scale 0",
                             CRIA_MAX_ACTIVE_ADAPTERS);
        out->uses[out->len++] = (cria_adapter_use){i, scale};
    }
    return CRIA_OK;
}

/* Adapters go by their content, so the name means the same to a later process that has them under other numbers. Their
 * count comes first, so that no salt can pass for one. */
static bool name_root(cria_request *request) {
    const cria_adapter_mix *active = &request->adapters;
    cria_str salt = request->options.cache_salt;
    size_t len = 1 + active->len * (sizeof(cria_digest) + sizeof(float)) + salt.len;
    char *name = cria_arena_alloc(&request->arena, len, 1), *end = name;
    if (!name) return false;
    *end++ = (char)active->len;
    for (const cria_adapter_use *use = active->uses; use < active->uses + active->len; use++) {
        end = mempcpy(end, cria_adapters_digest(request->engine->model->adapters, use->adapter), sizeof(cria_digest));
        end = mempcpy(end, &use->scale, sizeof use->scale);
    }
    memcpy(end, salt.data, salt.len);
    request->root_name = (cria_str){name, len};
    return true;
}

cria_status cria_request_choose_adapters(cria_request *request, cria_error *err) {
    CRIA_TRY(mix(request->engine->model->info.adapters, request->options.adapter_scales, &request->adapters, err));
    request->options.adapter_scales = (cria_f32_span){0};
    return name_root(request) ? CRIA_OK : cria_no_memory(err);
}
