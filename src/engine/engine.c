/* Creating and destroying an engine. Everything that a step needs is reserved here. */
#include "engine/engine.h"

#include "base/options.h"
#include "base/system.h"
#include "engine/disk.h"
#include "engine/profile.h"
#include "load/fit.h"

enum { STACK_BYTES = 8 << 20 };

typedef enum { FOR_ANYONE, FOR_TESTS, FOR_TUNING } purpose;

static void copy_page(void *context, cria_page_pool pool, uint32_t from, uint32_t to) {
    cria_engine *engine = context;
    engine->model->backend->copy_page(engine->executor, pool, from, to);
    if (pool == CRIA_POOL_FULL) cria_speculation_copy_page(&engine->speculation, from, to);
}

static void copy_state(void *context, uint32_t from_slot, uint32_t to_slot) {
    cria_engine *engine = context;
    engine->model->backend->copy_state(engine->executor, from_slot, to_slot);
    cria_speculation_copy_state(&engine->speculation, from_slot, to_slot);
}

static bool allocate_step(cria_engine *engine, const cria_executor_options *limits) {
    cria_arena *arena = &engine->arena;
    cria_step *step = &engine->step;
    size_t n_sequences = engine->blueprint.cache.n_sequences;
    engine->running = cria_arena_alloc(arena, n_sequences, sizeof *engine->running);
    step->parts = cria_arena_alloc(arena, n_sequences, sizeof *step->parts);
    step->part_indices = cria_arena_alloc(arena, n_sequences, sizeof *step->part_indices);
    step->drafts = cria_arena_alloc(arena, n_sequences, sizeof *step->drafts);
    step->mask_len = cria_ceil_div(engine->model->info.n_vocab, 64);
    step->masks = cria_arena_alloc(arena, limits->max_outputs, step->mask_len * sizeof *step->masks);
    return engine->running && step->parts && step->part_indices && step->drafts && step->masks &&
           cria_batch_init(&step->batch, engine->graph, cria_batch_limits_of(limits), arena);
}

static bool allocate_queue(cria_engine *engine) {
    cria_queue *queue = &engine->queue;
    queue->max_taken = engine->info.n_sequences + CRIA_N_EXTRA_GROUPS;
    queue->taken = cria_arena_alloc(&engine->arena, queue->max_taken, sizeof *queue->taken);
    queue->order = cria_arena_alloc(&engine->arena, queue->max_taken, sizeof *queue->order);
    return queue->taken && queue->order;
}

static cria_status init_engine(cria_engine *engine, const cria_engine_options *options, purpose use, cria_error *err) {
    const cria_model *model = engine->model;
    cria_blueprint *blueprint = &engine->blueprint;
    CRIA_TRY(cria_blueprint_init(blueprint, model, options, err));
    CRIA_TRY(cria_fit_engine(blueprint, err));
    blueprint->executor.poison = use == FOR_TESTS;
    if (use == FOR_TUNING) CRIA_TRY(cria_blueprint_export_tuning_taps(blueprint, &engine->d_kept_features, err));
    engine->graph = blueprint->graph;
    CRIA_TRY(
        model->backend->create_executor(model->weights, engine->graph, blueprint->executor, &engine->executor, err));
    CRIA_TRY(cria_pooled_head_init(&engine->pooled_head, model, &engine->arena, err));
    CRIA_TRY(cria_speculation_init(&engine->speculation, blueprint, engine->executor, err));
    CRIA_TRY(
        cria_cache_create(blueprint->cache, (cria_cache_storage){copy_page, copy_state, engine}, &engine->cache, err));
    CRIA_TRY(cria_engine_open_disk(engine, err));

    cria_executor_info device = model->backend->describe(engine->executor);
    engine->max_outputs = blueprint->executor.max_outputs;
    engine->info = (cria_engine_info){
        .device = device.device,
        .n_ctx = blueprint->n_ctx,
        .n_ctx_per_sequence = blueprint->cache.max_positions,
        .n_sequences = blueprint->asked.n_sequences,
        .n_ubatch = blueprint->n_ubatch,
        .n_threads = blueprint->executor.n_threads,
        .cache_bytes = device.cache_bytes,
        .compute_bytes = device.compute_bytes,
        .spec_type = engine->speculation.types,
    };
    if (!allocate_step(engine, &blueprint->executor) || !allocate_queue(engine)) return cria_no_memory(err);
    CRIA_TRY(cria_sight_init(engine, err));
    int failure = cria_thread_start(&engine->thread, STACK_BYTES, cria_engine_run, engine);
    if (failure) return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot start the engine's thread: %s", strerror(failure));
    engine->has_thread = true;
    return CRIA_OK;
}

static cria_status create_engine(const cria_model *model, const cria_engine_options *options, purpose use,
                                 cria_engine **out, cria_error *err) {
    *out = NULL;
    if (!model->weights)
        return cria_fail(err, CRIA_ERR_INVALID, "only this model's %s loaded, so it cannot run",
                         model->backend ? "measures were" : "vocabulary was");
    cria_engine *engine = cria_malloc(1, sizeof *engine);
    if (!engine) return cria_no_memory(err);
    *engine = (cria_engine){.model = model,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .queue.line = TAILQ_HEAD_INITIALIZER(engine->queue.line)};
    cria_status status = init_engine(engine, options, use, err);
    if (status == CRIA_OK)
        *out = engine;
    else
        cria_engine_destroy(engine);
    return status;
}

cria_status cria_engine_create(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                               cria_error *err) {
    return create_engine(model, options, FOR_ANYONE, out, err);
}

cria_status cria_engine_create_poisoned(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                                        cria_error *err) {
    return create_engine(model, options, FOR_TESTS, out, err);
}

cria_status cria_engine_create_tapped(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                                      cria_error *err) {
    return create_engine(model, options, FOR_TUNING, out, err);
}

void cria_engine_destroy(cria_engine *engine) {
    if (!engine) return;
    pthread_mutex_lock(&engine->mutex);
    engine->is_stopping = true;
    pthread_cond_signal(&engine->has_work);
    pthread_mutex_unlock(&engine->mutex);
    if (engine->has_thread) pthread_join(engine->thread, NULL);
    cria_disk_destroy(engine->disk);
    cria_roots_deinit(&engine->roots);
    cria_cache_destroy(engine->cache);
    cria_sight_deinit(&engine->sight);
    cria_speculation_deinit(&engine->speculation);
    cria_pooled_head_deinit(&engine->pooled_head);
    if (engine->executor) engine->model->backend->destroy_executor(engine->executor);
    cria_blueprint_deinit(&engine->blueprint);
    cria_arena_deinit(&engine->arena);
    cria_free(engine);
}

const cria_engine_info *cria_engine_describe(const cria_engine *engine) {
    return &engine->info;
}

void cria_engine_read_stats(cria_engine *engine, cria_engine_stats *stats, size_t size) {
    pthread_mutex_lock(&engine->mutex);
    cria_options_export(stats, size, &engine->published, sizeof engine->published);
    pthread_mutex_unlock(&engine->mutex);
}

cria_status cria_engine_set_profile(cria_engine *engine, cria_profile *profile, cria_error *err) {
    const cria_backend *backend = engine->model->backend;
    if (!backend->set_profile)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "profiling needs all of the model on one device");
    backend->set_profile(engine->executor, profile);
    return CRIA_OK;
}
