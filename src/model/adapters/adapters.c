/* Loading a list of adapters, one after another. */
#include "model/adapters/changes.h"

#include "base/span.h"

#include <math.h>

static void close_files_from(cria_adapters *adapters, size_t first) {
    while (adapters->files.len > first) cria_checkpoint_close(adapters->files.data[--adapters->files.len]);
}

/* People name the weights or the settings of a PEFT folder as often as the folder. NULL for any other file. */
static const char *end_of_peft_folder(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return cria_str_is_among(cria_str_of(name), "adapter_model.safetensors adapter_config.json") ? name : NULL;
}

static cria_status read_adapter(cria_adapters *adapters, const char *path, cria_error *err) {
    if (cria_path_is_folder(path)) return cria_read_peft_adapter(adapters, path, err);
    const char *end = end_of_peft_folder(path);
    if (!end) return cria_read_gguf_adapter(adapters, path, err);
    const char *folder = cria_arena_printf(&adapters->tensors.arena, "%.*s.", (int)(end - path), path);
    return folder ? cria_read_peft_adapter(adapters, folder, err) : cria_no_memory(err);
}

static cria_status load_next(cria_adapters *adapters, cria_error *err) {
    size_t n_files = adapters->files.len, n_replacements = adapters->tensors.tensors.len;
    cria_digest *digest = &adapters->digests[adapters->loading];
    CRIA_TRY(read_adapter(adapters, adapters->list.data[adapters->loading].path, err));
    if (cria_digest_equal(digest, &(cria_digest){0}))
        return cria_fail(err, CRIA_ERR_CORRUPT, "it changes none of the model's tensors");
    if (adapters->tensors.tensors.len == n_replacements) close_files_from(adapters, n_files);
    return CRIA_OK;
}

static cria_status check_list(cria_adapter_span list, cria_error *err) {
    if (list.len > CRIA_MAX_ADAPTERS)
        return cria_fail(err, CRIA_ERR_LIMIT, "there are %zu adapters; the limit is %d", list.len, CRIA_MAX_ADAPTERS);
    size_t n_active = 0;
    for (size_t i = 0; i < list.len; i++) {
        n_active += list.data[i].scale != 0;
        if (!list.data[i].path || !*list.data[i].path)
            return cria_fail(err, CRIA_ERR_INVALID, "adapter %zu has no path", i);
        if (!isfinite(list.data[i].scale))
            return cria_fail(err, CRIA_ERR_INVALID, "the scale of adapter %zu is not a finite number", i);
    }
    if (n_active <= CRIA_MAX_ACTIVE_ADAPTERS) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_LIMIT, "%zu adapters would apply at once; the limit is %d, so give others scale 0",
                     n_active, CRIA_MAX_ACTIVE_ADAPTERS);
}

static cria_status load(cria_adapters *adapters, cria_adapter_span list, cria_error *err) {
    cria_arena *arena = &adapters->tensors.arena;
    cria_adapter *copies = cria_arena_copy(arena, list.data, list.len, sizeof *list.data);
    adapters->digests = cria_arena_alloc(arena, list.len, sizeof *adapters->digests);
    if (!copies || !adapters->digests) return cria_no_memory(err);
    adapters->list = (cria_adapter_span){copies, list.len};
    for (; adapters->loading < list.len; adapters->loading++) {
        cria_adapter *next = &copies[adapters->loading];
        next->path = cria_arena_strdup(arena, cria_str_of(next->path));
        if (!next->path) return cria_no_memory(err);
        cria_status status = load_next(adapters, err);
        if (status == CRIA_OK) continue;
        if (err && !strstr(err->message, next->path)) cria_error_prefix(err, "adapter %.200s", next->path);
        return status;
    }
    return cria_changes_finish(adapters, err);
}

cria_status cria_adapters_load(cria_adapter_span list, cria_adapter_base base, uint32_t n_threads, cria_adapters **out,
                               cria_error *err) {
    *out = NULL;
    if (list.len == 0) return CRIA_OK;
    CRIA_TRY(check_list(list, err));
    cria_adapters *adapters = cria_calloc(1, sizeof *adapters);
    if (!adapters) return cria_no_memory(err);
    *adapters = (cria_adapters){.base = base, .n_threads = n_threads};
    cria_status status = load(adapters, list, err);
    cria_pool_destroy(adapters->pool);
    adapters->pool = NULL;
    adapters->base.path = NULL;
    if (status == CRIA_OK)
        *out = adapters;
    else
        cria_adapters_destroy(adapters);
    return status;
}

void cria_adapters_destroy(cria_adapters *adapters) {
    if (!adapters) return;
    for (size_t i = 0; i < adapters->changes.len; i++) {
        cria_change *change = &adapters->changes.data[i];
        cria_free(change->replacements.data);
        cria_free(change->slots.data);
        cria_free(change->down_halves.data);
        cria_free(change->up_halves.data);
        cria_free(change->vector_floats.data);
    }
    cria_free(adapters->changes.data);
    cria_map_deinit(&adapters->index);
    close_files_from(adapters, 0);
    cria_free(adapters->files.data);
    cria_checkpoint_close(&adapters->tensors);
    cria_free(adapters);
}

cria_adapter_span cria_adapters_list(const cria_adapters *adapters) {
    return adapters ? adapters->list : (cria_adapter_span){0};
}

const cria_digest *cria_adapters_digest(const cria_adapters *adapters, size_t index) {
    return &adapters->digests[index];
}

const cria_checkpoint *cria_adapters_tensors(const cria_adapters *adapters) {
    return &adapters->tensors;
}
