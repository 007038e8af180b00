/* The back end's entry points, and the life of an executor. */
#include "backend/cuda/cuda.h"

#include "backend/cuda/executor.h"
#include "backend/cuda/layout.h"
#include "base/own_code.h"
#include "base/span.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Creating an executor ---- */

static size_t state_bytes(const cria_executor *executor) {
    return executor->graph->state_len * sizeof(float);
}

static uint8_t *at(uint8_t *memory, size_t offset) {
    return memory ? memory + offset : NULL;
}

/* Returns where the items begin. The total saturates, and then no device has it. */
static uint64_t add_to_cache(cria_executor *executor, size_t count, size_t size_bytes) {
    uint64_t offset = executor->cache_bytes, added_bytes;
    if (__builtin_mul_overflow(count, size_bytes, &added_bytes) ||
        __builtin_add_overflow(offset, added_bytes, &executor->cache_bytes))
        executor->cache_bytes = UINT64_MAX;
    return offset;
}

static cria_status reserve_cache(cria_executor *executor, cria_error *err) {
    const cria_graph *graph = executor->graph;
    const cria_executor_options *options = &executor->options;
    size_t offsets[CRIA_POOL_COUNT];
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++) {
        executor->page_bytes[pool] = cria_cuda_page_bytes(graph, pool, options->key_type, options->value_type);
        offsets[pool] = add_to_cache(executor, options->n_pages[pool], executor->page_bytes[pool]);
    }
    size_t states_offset = add_to_cache(executor, options->n_state_slots, state_bytes(executor));
    CRIA_TRY(cria_cuda_executor_allocate(executor, executor->cache_bytes, "the cache",
                                         "try a shorter context (`n_ctx`) or fewer layers (`n_gpu_layers`)",
                                         &executor->cache, err));
    /* plugin/pages.cuh says why. */
    if (executor->cache) executor->link.driver->fill(executor->link.queue, executor->cache, 0, executor->cache_bytes);
    executor->states = at(executor->cache, states_offset);
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++)
        executor->pages[pool] = at(executor->cache, offsets[pool]);

    executor->layers = cria_calloc(graph->cache_layers.len, sizeof *executor->layers);
    if (!executor->layers) return cria_no_memory(err);
    for (size_t i = 0; i < graph->cache_layers.len; i++) {
        cria_cuda_layer *layer = &executor->layers[i];
        *layer = cria_cuda_layer_of(graph->cache_layers.data[i], options->key_type, options->value_type);
        layer->in_first_page = at(executor->cache, offsets[layer->pool]);
        layer->page_bytes = executor->page_bytes[layer->pool];
        offsets[layer->pool] += layer->n_heads * layer->head_bytes;
    }
    return CRIA_OK;
}

static const char VALUES[] = "a step's values",
                  FEWER_VALUES[] = "try a smaller batch (`n_ubatch`) or fewer layers (`n_gpu_layers`)";

/* Companions never run at once, so the many stages of a model whose experts are on the CPU need only one workspace and
 * one cuBLAS handle. This gives the executor that keeps them. */
static cria_executor *keeper_of(cria_executor *executor) {
    cria_executor *companion = executor->options.companion;
    return companion && companion->link.device == executor->link.device ? keeper_of(companion) : executor;
}

static cria_status reserve_workspace(cria_executor *executor, cria_error *err) {
    cria_cuda_workspace *workspace = executor->workspace = &keeper_of(executor)->own_workspace;
    cria_cuda_workspace larger = {.size_bytes = executor->program.plan.size_bytes};
    if (larger.size_bytes <= workspace->size_bytes) return CRIA_OK;
    CRIA_TRY(cria_cuda_executor_allocate(executor, larger.size_bytes, VALUES, FEWER_VALUES, &larger.memory, err));
    cria_cuda_release(&executor->link, workspace->memory);
    executor->added_bytes = larger.size_bytes - workspace->size_bytes;
    *workspace = larger;
    return CRIA_OK;
}

static cria_status compile(cria_executor *executor, const cria_device_weights *weights, cria_error *err) {
    cria_cuda_program *program = &executor->program;
    const cria_cuda_link *link = &executor->link;
    CRIA_TRY(cria_cuda_lower(executor, weights, err));
    CRIA_TRY(cria_plan_place(&program->plan, err));
    CRIA_TRY(reserve_workspace(executor, err));
    if (executor->weights.is_rehearsal) return CRIA_OK;
    CRIA_TRY(cria_cuda_allocate(link, program->own_bytes, VALUES, FEWER_VALUES, &program->own_block, err));
    cria_cuda_program_bind(program, executor->workspace->memory);
    for (size_t i = 0; i < program->lasting.len; i++) {
        cria_cuda_lasting table = program->lasting.data[i];
        link->driver->write(link->queue, program->own_block + table.offset, table.contents, table.size_bytes);
    }
    if (program->uses_cublas) link->driver->load_cublas(link->queue, keeper_of(executor)->link.queue);
    return cria_cuda_link_wait(link, err);
}

static uint8_t *buffer_of(const cria_executor *executor, cria_value x) {
    return cria_cuda_program_address(&executor->program, executor->program.buffers[x.id]);
}

static bool reserve_result(const cria_executor *executor, cria_value x, cria_rows rows, cria_cuda_result *out) {
    if (!x.id) return true;
    const cria_node *node = cria_graph_node(executor->graph, x);
    out->value = x;
    out->row_bytes = cria_node_row_bytes(node);
    return cria_region_init(&out->on_host, cria_most_rows(&executor->options, rows) * out->row_bytes, CRIA_SMALL_PAGES);
}

/* False when memory runs out. */
static bool reserve_results(cria_executor *executor) {
    const cria_graph *graph = executor->graph;
    executor->exports = cria_calloc(graph->exports.len, sizeof *executor->exports);
    bool ok = executor->exports;
    for (size_t i = 0; ok && i < graph->exports.len; i++)
        ok = reserve_result(executor, graph->exports.data[i].value, graph->exports.data[i].rows, &executor->exports[i]);
    for (size_t kind = 0; ok && kind < CRIA_OUTPUT_COUNT; kind++)
        ok = reserve_result(executor, graph->outputs[kind], CRIA_ROWS_OUTPUT, &executor->outputs[kind]);
    for (uint32_t id = 1; ok && id < graph->nodes.len; id++)
        if (graph->nodes.data[id].op == CRIA_OP_SAMPLE)
            ok = reserve_result(executor, (cria_value){id}, CRIA_ROWS_OUTPUT, &executor->samples);
    return ok;
}

static void destroy_executor(cria_executor *executor) {
    if (!executor) return;
    cria_cuda_inputs_deinit(executor);
    cria_cuda_release(&executor->link, executor->own_workspace.memory);
    cria_cuda_release(&executor->link, executor->program.own_block);
    cria_cuda_release(&executor->link, executor->cache);
    cria_cuda_link_close(&executor->link);
    for (size_t i = 0; executor->exports && i < executor->graph->exports.len; i++)
        cria_region_deinit(&executor->exports[i].on_host);
    for (size_t kind = 0; kind < CRIA_OUTPUT_COUNT; kind++) cria_region_deinit(&executor->outputs[kind].on_host);
    cria_region_deinit(&executor->samples.on_host);
    cria_cuda_program_deinit(&executor->program);
    cria_free(executor->exports);
    cria_free(executor->layers);
    cria_free(executor);
}

static cria_status init_executor(cria_executor *executor, const cria_device_weights *weights, cria_error *err) {
    executor->weights = cria_cuda_weights_describe(weights);
    uint32_t device = executor->weights.device;
    bool is_rehearsal = executor->weights.is_rehearsal;
    const cria_graph *lender = executor->graph->lender;
    const cria_executor *companion = executor->options.companion;
    if (lender && (!companion || companion->graph != lender || companion->link.device != device))
        return cria_fail(err, CRIA_ERR_INTERNAL, "the graph borrows cache layers that no companion on its GPU lends");
    CRIA_TRY((is_rehearsal ? cria_cuda_link_find : cria_cuda_link_open)(&executor->link, device, err));
    CRIA_TRY(reserve_cache(executor, err));
    CRIA_TRY(compile(executor, weights, err));
    CRIA_TRY(cria_cuda_inputs_init(executor, err));
    snprintf(executor->device, sizeof executor->device, "GPU %" PRIu32 " %s%s", device, executor->link.properties.name,
             executor->program.uses_cublas ? " with cuBLAS" : "");
    return is_rehearsal || reserve_results(executor) ? CRIA_OK : cria_no_memory(err);
}

static cria_status create_executor(const cria_device_weights *weights, const cria_graph *graph,
                                   cria_executor_options options, cria_executor **out, cria_error *err) {
    *out = NULL;
    cria_executor *executor = cria_calloc(1, sizeof *executor);
    if (!executor) return cria_no_memory(err);
    executor->graph = graph;
    executor->options = options;
    cria_status status = init_executor(executor, weights, err);
    if (status == CRIA_OK)
        *out = executor;
    else
        destroy_executor(executor);
    return status;
}

static size_t item_bytes(const cria_executor *executor, cria_item_kind kind) {
    return kind == CRIA_ITEM_STATE ? state_bytes(executor) : executor->page_bytes[kind];
}

static cria_executor_info describe(const cria_executor *executor) {
    cria_executor_info info = {.device = executor->device,
                               .cache_bytes = executor->cache_bytes,
                               .compute_bytes = executor->added_bytes + executor->program.own_bytes +
                                                executor->inputs.capacity_bytes,
                               .weight_bytes = executor->weights.size_bytes};
    for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++)
        info.item_bytes[kind] = item_bytes(executor, kind);
    return info;
}

static void identify(const cria_executor *executor, cria_buffer *out) {
    const cria_cuda_properties *gpu = &executor->link.properties;
    cria_buffer_printf(out, "%s, capability %d, %zu shared bytes, cuBLAS %d, plug-in %" PRIx64 "\n", gpu->name,
                       gpu->capability, gpu->shared_bytes_per_block, executor->program.uses_cublas,
                       cria_hash_code_around(executor->link.driver));
}

/* ---- The cache ---- */

static void copy_within(const cria_executor *executor, uint8_t *items, size_t size_bytes, size_t from, size_t to) {
    if (size_bytes && from != to)
        executor->link.driver->copy(executor->link.queue, items + to * size_bytes, items + from * size_bytes,
                                    size_bytes);
}

static void copy_page(cria_executor *executor, cria_page_pool pool, uint32_t from, uint32_t to) {
    copy_within(executor, executor->pages[pool], executor->page_bytes[pool], from, to);
}

static void copy_state(cria_executor *executor, uint32_t from_slot, uint32_t to_slot) {
    copy_within(executor, executor->states, state_bytes(executor), from_slot, to_slot);
}

static uint8_t *find_item(const cria_executor *executor, cria_cache_item item) {
    uint8_t *items = item.kind == CRIA_ITEM_STATE ? executor->states : executor->pages[item.kind];
    return items + item.number * item_bytes(executor, item.kind);
}

static bool read_item(cria_executor *executor, cria_cache_item item, uint8_t *out) {
    size_t size_bytes = item_bytes(executor, item.kind);
    if (size_bytes) executor->link.driver->read(executor->link.queue, out, find_item(executor, item), size_bytes);
    return cria_cuda_link_wait(&executor->link, NULL) == CRIA_OK;
}

static void write_item(cria_executor *executor, cria_cache_item item, const uint8_t *bytes) {
    const cria_cuda_link *link = &executor->link;
    size_t size_bytes = item_bytes(executor, item.kind);
    if (size_bytes == 0) return;
    if (!bytes) {
        link->driver->fill(link->queue, find_item(executor, item), 0, size_bytes);
        return;
    }
    link->driver->write(link->queue, find_item(executor, item), bytes, size_bytes);
    link->driver->wait(link->queue); /* The caller may reuse the bytes. The next step reports a failure. */
}

/* ---- A step ---- */

static cria_status start_step(cria_executor *executor, const cria_batch *batch, cria_error *err) {
    const cria_cuda_link *link = &executor->link;
    cria_cuda_program *program = &executor->program;
    if (program->workspace != executor->workspace->memory) cria_cuda_program_bind(program, executor->workspace->memory);
    CRIA_TRY(cria_cuda_inputs_send(executor, batch, err));
    /* The lender may still be copying pages. */
    if (executor->graph->lender) CRIA_TRY(cria_cuda_link_wait(&executor->options.companion->link, err));
    if (executor->options.poison) link->driver->fill(link->queue, program->workspace, 0xFF, program->plan.size_bytes);
    for (size_t i = 0; i < executor->graph->imports.len; i++) {
        cria_value x = executor->graph->imports.data[i];
        const cria_node *node = cria_graph_node(executor->graph, x);
        if (cria_node_is_needed(node) && batch->imports[i])
            link->driver->write(link->queue, buffer_of(executor, x), batch->imports[i],
                                cria_batch_count(batch, node->rows) * cria_node_row_bytes(node));
    }
    (executor->profile ? link->driver->run_timed : link->driver->run)(link->queue, program->calls.data,
                                                                      program->calls.len, &executor->step);
    if (executor->profile) cria_cuda_profile_step(executor);
    return CRIA_OK;
}

static void submit(cria_executor *executor, const cria_batch *batch) {
    executor->refusal.status = start_step(executor, batch, &executor->refusal);
}

/* Returns where the rows will be after a wait. */
static void *fetch(const cria_executor *executor, const cria_cuda_result *result, size_t first_row, size_t n_rows) {
    size_t offset = first_row * result->row_bytes;
    executor->link.driver->read(executor->link.queue, result->on_host.data + offset,
                                buffer_of(executor, result->value) + offset, n_rows * result->row_bytes);
    return result->on_host.data + offset;
}

static size_t count_exported_rows(const cria_executor *executor, size_t index) {
    return cria_cuda_step_rows(&executor->step, executor->graph->exports.data[index].rows);
}

/* A read into the host's ordinary memory blocks, so submit starts none. */
static cria_status wait_for_step(cria_executor *executor, cria_error *err) {
    if (executor->refusal.status != CRIA_OK) {
        if (err) *err = executor->refusal;
        return executor->refusal.status;
    }
    if (executor->samples.value.id) fetch(executor, &executor->samples, 0, executor->step.n_outputs);
    for (size_t i = 0; i < executor->graph->exports.len; i++)
        fetch(executor, &executor->exports[i], 0, count_exported_rows(executor, i));
    return cria_cuda_link_wait(&executor->link, err);
}

/* Few steps' logits are wanted, so a row crosses the bus only now. If that fails it is NaN, and the next step fails. */
static cria_f32_span read_output(cria_executor *executor, cria_output_kind kind, uint32_t row) {
    const cria_cuda_result *output = &executor->outputs[kind];
    if (!output->value.id || row >= (uint32_t)executor->step.n_outputs) return (cria_f32_span){0};
    float *numbers = fetch(executor, output, row, 1);
    if (cria_cuda_link_wait(&executor->link, NULL) != CRIA_OK) memset(numbers, 0xFF, output->row_bytes);
    return (cria_f32_span){numbers, output->row_bytes / sizeof(float)};
}

static cria_f32_span read_export(cria_executor *executor, size_t index) {
    if (index >= executor->graph->exports.len) return (cria_f32_span){0};
    const cria_cuda_result *result = &executor->exports[index];
    return (cria_f32_span){(const float *)result->on_host.data,
                           count_exported_rows(executor, index) * result->row_bytes / sizeof(float)};
}

static cria_sample_result_span read_samples(cria_executor *executor) {
    if (!executor->samples.value.id) return (cria_sample_result_span){0};
    return (cria_sample_result_span){(const cria_sample_result *)executor->samples.on_host.data,
                                     executor->step.n_outputs};
}

/* ---- Timing ---- */

static void set_profile(cria_executor *executor, cria_profile *profile) {
    executor->profile = profile;
}

void cria_cuda_force_tile(cria_executor *executor, int index) {
    executor->forced_tile = index + 1;
}

const cria_backend cria_cuda_backend = {
    .count_devices = cria_cuda_count_devices,
    .describe_device = cria_cuda_describe_device,
    .upload = cria_cuda_weights_create,
    .destroy_weights = cria_cuda_weights_destroy,
    .create_executor = create_executor,
    .destroy_executor = destroy_executor,
    .describe = describe,
    .copy_page = copy_page,
    .copy_state = copy_state,
    .read_item = read_item,
    .write_item = write_item,
    .identify = identify,
    .submit = submit,
    .wait = wait_for_step,
    .read_output = read_output,
    .read_export = read_export,
    .read_samples = read_samples,
    .set_profile = set_profile,
};
