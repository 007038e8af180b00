#include "engine/disk.h"

#include "base/span.h"
#include "engine/engine.h"
#include "load/identity.h"

/* ---- An item's parts: the target's, and those of a drafter, both of whose pools follow the target's full one ---- */

enum { MAX_PARTS = 1 + CRIA_POOL_COUNT };

typedef struct {
    cria_executor *executor;
    cria_cache_item item;
    size_t size_bytes;
} part;

static part part_of(const cria_engine *engine, cria_executor *executor, cria_item_kind kind, uint32_t number) {
    return (part){executor, {kind, number}, engine->model->backend->describe(executor).item_bytes[kind]};
}

/* NULL unless a drafter has a cache of its own. */
static cria_executor *caching_drafter(const cria_engine *engine) {
    cria_executor *drafter = engine->speculation.decoder;
    return drafter && engine->model->backend->describe(drafter).cache_bytes > 0 ? drafter : NULL;
}

static size_t find_parts(const cria_engine *engine, cria_cache_item item, part parts[MAX_PARTS]) {
    cria_executor *drafter = caching_drafter(engine);
    size_t n_parts = 0;
    parts[n_parts++] = part_of(engine, engine->executor, item.kind, item.number);
    if (!drafter || item.kind == CRIA_ITEM_WINDOW) return n_parts;
    parts[n_parts++] = part_of(engine, drafter, item.kind, item.number);
    if (item.kind == CRIA_ITEM_PAGE) parts[n_parts++] = part_of(engine, drafter, CRIA_ITEM_WINDOW, item.number);
    return n_parts;
}

static bool read_item(void *context, cria_cache_item item, uint8_t *out) {
    const cria_engine *engine = context;
    part parts[MAX_PARTS];
    for (size_t i = 0, n_parts = find_parts(engine, item, parts); i < n_parts; out += parts[i++].size_bytes)
        if (!engine->model->backend->read_item(parts[i].executor, parts[i].item, out)) return false;
    return true;
}

static void write_item(void *context, cria_cache_item item, const uint8_t *bytes) {
    const cria_engine *engine = context;
    part parts[MAX_PARTS];
    for (size_t i = 0, n_parts = find_parts(engine, item, parts); i < n_parts; i++) {
        engine->model->backend->write_item(parts[i].executor, parts[i].item, bytes);
        if (bytes) bytes += parts[i].size_bytes;
    }
}

static void catch_up(void *context) {
    cria_speculation_catch_up(&((cria_engine *)context)->speculation);
}

/* ---- The engine and its requests ---- */

static void wake(void *context) {
    cria_engine *engine = context;
    pthread_mutex_lock(&engine->mutex);
    cria_engine_wake(engine);
    pthread_mutex_unlock(&engine->mutex);
}

cria_status cria_engine_open_disk(cria_engine *engine, cria_error *err) {
    const cria_blueprint *blueprint = &engine->blueprint;
    if (!cria_blueprint_uses_disk(blueprint)) return CRIA_OK;
    if (engine->model->has_ranks)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "a model that is split over MPI ranks cannot keep its cache on disk; leave `cache_dir` out");
    const cria_executor *drafter = caching_drafter(engine);
    cria_disk_layout layout = cria_blueprint_disk_layout(blueprint, engine->model->backend, engine->executor, drafter);
    cria_disk_settings settings = {blueprint->asked.cache_dir, blueprint->asked.cache_dir_bytes, wake, engine};
    cria_disk_storage storage = {read_item, write_item, catch_up, engine};
    CRIA_TRY(cria_disk_create(settings, &layout, engine->cache, storage, &engine->disk, err));
    return cria_blueprint_identify(blueprint, engine->executor, drafter, engine->disk, &engine->identity, err);
}

/* Texts that are embedded are many and seldom come again, so they would only push prompts out. */
cria_status cria_sequence_begin_trail(cria_sequence *sequence, cria_error *err) {
    cria_request *request = sequence->request;
    cria_engine *engine = request->engine;
    if (!engine->disk || !request->is_shared || request->options.embed) return CRIA_OK;
    cria_digest root_name = engine->identity;
    cria_digest_absorb(&root_name, request->root_name.data, request->root_name.len);
    if (cria_disk_trail_init(&sequence->trail, engine->disk, root_name, request->max_len, &request->arena))
        return CRIA_OK;
    return cria_no_memory(err);
}
