#include "server/adapters.h"

#include "base/alloc.h"
#include "base/name.h"
#include "hub/catalog.h"
#include "server/values.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

struct adapter_set {
    size_t len;
    cria_str *names, *files;
    float *own_scales; /* For a request that names the adapter as its model. */
    cria_arena arena;

    pthread_mutex_t mutex;
    float *scales;
};

/* ---- Names ---- */

static cria_str last_part(cria_str path) {
    const char *slash = memrchr(path.data, '/', path.len);
    return slash ? cria_str_slice(path, (size_t)(slash - path.data) + 1, path.len) : path;
}

static cria_str without_last_part(cria_str path) {
    return cria_str_slice(path, 0, path.len - cria_min(path.len, last_part(path).len + 1));
}

/* The file's name, or a PEFT folder's. The hub's cache keeps that in models--OWNER--NAME/snapshots/COMMIT. */
static cria_str file_of(const char *path, cria_arena *arena) {
    char resolved[PATH_MAX];
    cria_str given = cria_str_of(path);
    if (cria_str_ends_with(given, cria_str_of(".gguf"))) return last_part(given);
    if (cria_str_is_among(last_part(given), "adapter_model.safetensors adapter_config.json"))
        path = cria_arena_printf(arena, "%.*s.", (int)(given.len - last_part(given).len), path);
    if (path && realpath(path, resolved)) path = cria_arena_strdup(arena, cria_str_of(resolved));
    cria_str folder = cria_str_of(path), parent = without_last_part(folder);
    if (!cria_str_is(last_part(parent), "snapshots")) return path ? last_part(folder) : (cria_str){0};
    cria_str name = last_part(without_last_part(parent));
    for (size_t at; (at = cria_str_find(name, cria_str_of("--"))) != SIZE_MAX;)
        name = cria_str_slice(name, at + 2, name.len);
    return name;
}

size_t adapter_named(const adapter_set *set, cria_str name) {
    for (size_t id = 0; set && id < set->len; id++)
        if (cria_is_name_of(name, set->names[id].data)) return id;
    return SIZE_MAX;
}

/* False when memory runs out. */
static bool add(adapter_set *set, cria_adapter adapter, bool is_off) {
    size_t id = set->len;
    cria_str file = file_of(adapter.path, &set->arena), stem = file;
    if (cria_str_ends_with(stem, cria_str_of(".gguf"))) stem.len -= strlen(".gguf");
    char *name = file.data ? cria_arena_strdup(&set->arena, stem) : NULL;
    for (char *colon = name; colon && (colon = strchr(colon, ':'));) *colon = '-'; /* It would begin a tag. */
    while (name && (!*name || adapter_named(set, cria_str_of(name)) != SIZE_MAX))
        name = cria_arena_printf(&set->arena, "%s-%zu", name, id);
    set->files[id] = (cria_str){name ? cria_arena_strdup(&set->arena, file) : NULL, file.len};
    set->names[id] = cria_str_of(name);
    set->own_scales[id] = adapter.scale != 0 ? adapter.scale : 1;
    set->scales[id] = is_off ? 0 : adapter.scale;
    set->len++;
    return set->files[id].data != NULL;
}

cria_status adapter_set_create(cria_adapter_span given, bool are_off, adapter_set **out, cria_error *err) {
    *out = NULL;
    adapter_set *set = cria_calloc(1, sizeof *set);
    if (!set) return cria_no_memory(err);
    set->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    set->names = cria_arena_alloc(&set->arena, given.len, sizeof *set->names);
    set->files = cria_arena_alloc(&set->arena, given.len, sizeof *set->files);
    set->own_scales = cria_arena_alloc(&set->arena, given.len, sizeof(float));
    set->scales = cria_arena_alloc(&set->arena, given.len, sizeof(float));
    bool is_whole = set->names && set->files && set->own_scales && set->scales;
    for (size_t id = 0; is_whole && id < given.len; id++) is_whole = add(set, given.data[id], are_off);
    if (is_whole)
        *out = set;
    else
        adapter_set_destroy(set);
    return is_whole ? CRIA_OK : cria_no_memory(err);
}

void adapter_set_destroy(adapter_set *set) {
    if (!set) return;
    pthread_mutex_destroy(&set->mutex);
    cria_arena_deinit(&set->arena);
    cria_free(set);
}

cria_str_span adapter_names(const adapter_set *set) {
    return set ? (cria_str_span){set->names, set->len} : (cria_str_span){0};
}

/* ---- Scales ---- */

/* Sets the scales that the list has. */
static void read_list(size_t n_adapters, fields in, const json_t *list, float *scales) {
    for (size_t i = 0; i < json_array_size(list) && in.err->status == CRIA_OK; i++) {
        cria_name path = cria_name_of("lora[%zu].", i);
        json_t *item = json_array_get(list, i);
        if (!json_is_object(item)) field_fail(in, "lora", "must be an array of objects with an id and a scale");
        fields entry = fields_within(in, item, path.text);
        uint32_t id = 0;
        float scale = 0;
        field_count(entry, "id", &id);
        field_real(entry, "scale", &scale);
        if (!field_any(entry, "id")) field_fail(entry, "id", "is missing");
        if (!field_any(entry, "scale")) field_fail(entry, "scale", "is missing");
        if (id < n_adapters)
            scales[id] = scale;
        else
            field_fail(entry, "id", "is %u, but the model has %zu adapters; see /lora-adapters", id, n_adapters);
    }
    size_t n_active = 0;
    for (size_t id = 0; id < n_adapters; id++) n_active += scales[id] != 0;
    if (n_active > CRIA_MAX_ACTIVE_ADAPTERS)
        field_fail(in, "lora", "applies %zu adapters; the limit is %d", n_active, CRIA_MAX_ACTIVE_ADAPTERS);
}

void adapter_scales_read(adapter_set *set, fields in, size_t named, float *scales) {
    const json_t *list = field_array(in, "lora");
    size_t len = adapter_names(set).len;
    for (size_t id = 0; id < len; id++) scales[id] = id == named ? set->own_scales[id] : 0;
    if (json_array_size(list) || named != SIZE_MAX || !set) {
        read_list(len, in, list, scales);
        return;
    }
    pthread_mutex_lock(&set->mutex);
    memcpy(scales, set->scales, len * sizeof *scales);
    pthread_mutex_unlock(&set->mutex);
}

void adapter_scales_replace(adapter_set *set, fields in) {
    size_t len = adapter_names(set).len;
    const json_t *list = field_array(in, "lora");
    float *scales = cria_calloc(len, sizeof *scales);
    if (!list) field_fail(in, "lora", "is missing; send an array of objects with an id and a scale");
    if (scales)
        read_list(len, in, list, scales);
    else
        (void)cria_no_memory(in.err);
    if (set && scales && in.err->status == CRIA_OK) {
        pthread_mutex_lock(&set->mutex);
        memcpy(set->scales, scales, len * sizeof *scales);
        pthread_mutex_unlock(&set->mutex);
    }
    cria_free(scales);
}

json_t *adapter_set_json(adapter_set *set) {
    json_t *list = json_array();
    if (!set) return list;
    pthread_mutex_lock(&set->mutex);
    for (size_t id = 0; id < set->len; id++)
        add_item(&list, OBJECT(PAIR("id", id), PAIR("name", set->names[id].data), PAIR("path", set->files[id].data),
                               PAIR("scale", (double)set->scales[id])));
    pthread_mutex_unlock(&set->mutex);
    return list;
}
