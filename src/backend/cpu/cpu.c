/* The back end's entry points, and the life of an executor. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/executor.h"
#include "base/topology.h"

#include <stdio.h>
#include <unistd.h>

static cria_status count_devices(uint32_t *out, CRIA_UNUSED cria_error *err) {
    *out = 1;
    return CRIA_OK;
}

static cria_status describe_device(CRIA_UNUSED uint32_t index, cria_device_info *out, CRIA_UNUSED cria_error *err) {
    *out = (cria_device_info){.name = "CPU",
                              .total_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
                              .free_bytes = cria_available_bytes()};
    uint32_t n_cores = cria_usable_cores().n_cores;
    snprintf(out->description, sizeof out->description, "%u core%s", n_cores, n_cores == 1 ? "" : "s");
    return CRIA_OK;
}

static cria_status upload(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                          cria_error *err) {
    *out = NULL;
    uint64_t available_bytes = options.is_rehearsal ? 0 : cria_available_bytes();
    cria_cpu_settings settings = {.available_bytes = available_bytes - cria_min(available_bytes, options.spare_bytes)};
    CRIA_TRY(cria_cpu_level_choose(&settings.level, err));
    return cria_cpu_weights_create(graph, options, settings, out, err);
}

/* ---- Creating an executor ---- */

static cria_status reserve(cria_region *region, size_t count, size_t size_bytes, cria_page_size pages,
                           const char *purpose, cria_error *err) {
    size_t total_bytes;
    if (!__builtin_mul_overflow(count, size_bytes, &total_bytes) && cria_region_init(region, total_bytes, pages))
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot reserve %.1f GB for %s",
                     (double)count * (double)size_bytes * 1e-9, purpose);
}

static size_t state_bytes(const cria_executor *executor) {
    return executor->graph->state_len * sizeof(float);
}

static cria_status plan(cria_executor *executor, const cria_device_weights *weights, cria_error *err) {
    const cria_graph *graph = executor->graph;
    const cria_executor_options *options = &executor->options;
    executor->layers = cria_calloc(graph->cache_layers.len, sizeof *executor->layers);
    if (!executor->layers) return cria_no_memory(err);
    for (size_t i = 0; i < graph->cache_layers.len; i++)
        executor->layers[i] = cria_cpu_page_add_layer(executor->page_bytes, graph->cache_layers.data[i],
                                                      options->key_type, options->value_type);
    cria_program *program = &executor->program;
    CRIA_TRY(cria_program_lower(program, graph, weights, err));
    CRIA_TRY(cria_program_schedule(program, cria_cpu_weights_settings(weights).unfused, err));
    return cria_program_place(program, executor, err);
}

static cria_status grow(cria_executor *executor, cria_region *region, size_t size_bytes, const char *purpose,
                        cria_error *err) {
    if (size_bytes < region->size_bytes) return CRIA_OK;
    cria_region larger = {.size_bytes = size_bytes};
    if (!cria_cpu_weights_are_rehearsal(executor->weights))
        CRIA_TRY(reserve(&larger, 1, size_bytes, CRIA_HUGE_PAGES, purpose, err));
    executor->added_bytes += size_bytes - region->size_bytes;
    cria_region_deinit(region);
    *region = larger;
    return CRIA_OK;
}

static cria_status reserve_buffers(cria_executor *executor, cria_error *err) {
    const cria_executor_options *options = &executor->options;
    cria_executor *owner = options->shares_buffers ? options->companion : executor;
    CRIA_TRY(grow(executor, &owner->buffers, executor->program.buffer_bytes,
                  "a step's values; try a smaller batch (`n_ubatch`)", err));
    return grow(executor, &owner->scratch, options->n_threads * executor->program.scratch_bytes,
                "the threads' scratch memory; try fewer threads (`n_threads`)", err);
}

static cria_status reserve_threads_and_cache(cria_executor *executor, cria_error *err) {
    const cria_executor_options *options = &executor->options;
    if (options->companion)
        executor->pool = options->companion->pool;
    else
        CRIA_TRY(cria_pool_create(options->n_threads, &executor->pool, err));
    cria_cores cores = cria_usable_cores();
    for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++) {
        CRIA_TRY(reserve(&executor->pages[pool], options->n_pages[pool], executor->page_bytes[pool], CRIA_HUGE_PAGES,
                         "the cache; try a shorter context (`n_ctx`)", err));
        cria_region_spread(executor->pages[pool], cores, options->n_threads);
    }
    return reserve(&executor->states, options->n_state_slots, state_bytes(executor), CRIA_HUGE_PAGES,
                   "recurrent state; try fewer requests at once (`n_sequences`)", err);
}

static void destroy_executor(cria_executor *executor) {
    if (!executor) return;
    if (!executor->options.companion) cria_pool_destroy(executor->pool);
    cria_program_deinit(&executor->program);
    if (!executor->options.shares_buffers) {
        cria_region_deinit(&executor->buffers);
        cria_region_deinit(&executor->scratch);
    }
    for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++) cria_region_deinit(&executor->pages[pool]);
    cria_region_deinit(&executor->states);
    cria_free(executor->layers);
    cria_free(executor);
}

static cria_status create_executor(const cria_device_weights *weights, const cria_graph *graph,
                                   cria_executor_options options, cria_executor **out, cria_error *err) {
    *out = NULL;
    if (graph->lender && (!options.companion || options.companion->graph != graph->lender))
        return cria_fail(err, CRIA_ERR_INTERNAL, "the graph borrows cache layers that no companion lends");
    cria_executor *executor = cria_calloc(1, sizeof *executor);
    if (!executor) return cria_no_memory(err);
    executor->graph = graph;
    executor->weights = weights;
    executor->options = options;
    if (options.companion) executor->options.n_threads = options.companion->options.n_threads;
    executor->level = cria_cpu_weights_settings(weights).level;
    snprintf(executor->device, sizeof executor->device, "CPU %s", cria_cpu_level_name(executor->level));
    cria_status status = plan(executor, weights, err);
    if (status == CRIA_OK && !cria_cpu_weights_are_rehearsal(weights))
        status = reserve_threads_and_cache(executor, err);
    if (status == CRIA_OK) status = reserve_buffers(executor, err);
    if (status != CRIA_OK) {
        destroy_executor(executor);
        return status;
    }
    *out = executor;
    return CRIA_OK;
}

static size_t item_bytes(const cria_executor *executor, cria_item_kind kind) {
    return kind == CRIA_ITEM_STATE ? state_bytes(executor) : executor->page_bytes[kind];
}

static cria_executor_info describe(const cria_executor *executor) {
    cria_executor_info info = {.device = executor->device,
                               .cache_bytes = executor->options.n_state_slots * state_bytes(executor),
                               .compute_bytes = executor->added_bytes,
                               .weight_bytes = cria_cpu_weights_bytes(executor->weights)};
    for (size_t pool = 0; pool < CRIA_POOL_COUNT; pool++)
        info.cache_bytes += executor->options.n_pages[pool] * executor->page_bytes[pool];
    for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++)
        info.item_bytes[kind] = item_bytes(executor, kind);
    return info;
}

/* ---- The cache ---- */

static void copy_within(cria_region region, size_t size_bytes, size_t from, size_t to) {
    memmove(region.data + to * size_bytes, region.data + from * size_bytes, size_bytes);
}

static void copy_page(cria_executor *executor, cria_page_pool pool, uint32_t from, uint32_t to) {
    copy_within(executor->pages[pool], executor->page_bytes[pool], from, to);
}

static void copy_state(cria_executor *executor, uint32_t from_slot, uint32_t to_slot) {
    copy_within(executor->states, state_bytes(executor), from_slot, to_slot);
}

static uint8_t *find_item(const cria_executor *executor, cria_cache_item item) {
    cria_region items = item.kind == CRIA_ITEM_STATE ? executor->states : executor->pages[item.kind];
    return items.data + item.number * item_bytes(executor, item.kind);
}

static bool read_item(cria_executor *executor, cria_cache_item item, uint8_t *out) {
    size_t size_bytes = item_bytes(executor, item.kind);
    if (size_bytes) memcpy(out, find_item(executor, item), size_bytes);
    return true;
}

static void write_item(cria_executor *executor, cria_cache_item item, const uint8_t *bytes) {
    size_t size_bytes = item_bytes(executor, item.kind);
    if (size_bytes == 0) return;
    if (bytes)
        memcpy(find_item(executor, item), bytes, size_bytes);
    else
        memset(find_item(executor, item), 0, size_bytes);
}

/* ---- A step ---- */

static void poison(const cria_executor *executor, const cria_instruction *result) {
    if (result->place != CRIA_PLACE_BUFFER) return;
    memset(cria_buffer_row(executor, result, 0), 0xFF,
           cria_batch_count(&executor->batch, result->rows) * result->row_bytes);
}

/* Makes NaN of what the task is about to write, and afterwards of what it was the last to read. */
static void run_poisoned(const cria_executor *executor, const cria_cpu_task *task) {
    for (size_t i = 0; i < task->n_instructions; i++) {
        const cria_instruction *writer = task->instructions[i];
        poison(executor, writer);
        memset(executor->buffers.data + writer->shared_offset, 0xFF, writer->shared_bytes);
    }
    cria_cpu_task_run(executor, task);
    for (size_t i = 0; i < task->n_instructions; i++) {
        const cria_instruction *reader = task->instructions[i];
        for (size_t j = 0; j < CRIA_MAX_INPUTS && reader->inputs[j]; j++)
            if (reader->inputs[j]->last_task == reader->task && !reader->inputs[j]->is_output)
                poison(executor, reader->inputs[j]);
    }
}

/* The caller's thread is one of the workers, so the step is over when this returns. */
static void submit(cria_executor *executor, const cria_batch *batch) {
    executor->batch = *batch;
    if (executor->options.shares_buffers) {
        executor->buffers = executor->options.companion->buffers;
        executor->scratch = executor->options.companion->scratch;
    }
    for (size_t i = 0; i < executor->program.tasks.len; i++) {
        const cria_cpu_task *task = &executor->program.tasks.data[i];
        double start_ms = executor->profile ? cria_now_ms() : 0;
        (executor->options.poison ? run_poisoned : cria_cpu_task_run)(executor, task);
        if (executor->profile) cria_cpu_task_profile(executor, task, cria_now_ms() - start_ms);
    }
}

static cria_status wait_for_step(cria_executor *executor, cria_error *err) {
    return cria_cpu_weights_check(executor->weights, err);
}

static cria_f32_span read_output(cria_executor *executor, cria_output_kind kind, uint32_t row) {
    const cria_instruction *output = executor->program.outputs[kind];
    if (!output || row >= executor->batch.n_outputs) return (cria_f32_span){0};
    return (cria_f32_span){cria_buffer_row(executor, output, row), output->width};
}

static cria_f32_span read_export(cria_executor *executor, size_t index) {
    if (index >= executor->graph->exports.len) return (cria_f32_span){0};
    const cria_instruction *result = executor->program.exports[index];
    size_t n_rows = cria_batch_count(&executor->batch, executor->graph->exports.data[index].rows);
    return (cria_f32_span){cria_buffer_row(executor, result, 0), n_rows * result->width};
}

static cria_sample_result_span read_samples(cria_executor *executor) {
    const cria_instruction *samples = executor->program.samples;
    if (!samples) return (cria_sample_result_span){0};
    return (cria_sample_result_span){cria_buffer_row(executor, samples, 0), executor->batch.n_outputs};
}

static void set_profile(cria_executor *executor, cria_profile *profile) {
    executor->profile = profile;
}

const cria_backend cria_cpu_backend = {
    .count_devices = count_devices,
    .describe_device = describe_device,
    .upload = upload,
    .destroy_weights = cria_cpu_weights_destroy,
    .create_executor = create_executor,
    .destroy_executor = destroy_executor,
    .describe = describe,
    .copy_page = copy_page,
    .copy_state = copy_state,
    .read_item = read_item,
    .write_item = write_item,
    .submit = submit,
    .wait = wait_for_step,
    .read_output = read_output,
    .read_export = read_export,
    .read_samples = read_samples,
    .set_profile = set_profile,
};
