/* The back end's entry points, and the lives of its weights and executors. */
#include "backend/stages/stages.h"

#include "backend/stages/pipeline.h"

#include <stdio.h>
#include <string.h>

/* ---- Weights ---- */

static void destroy_weights(cria_device_weights *opaque) {
    cria_placed_weights *weights = (cria_placed_weights *)opaque;
    for (uint32_t device = 0; weights && device < weights->placement.n_devices; device++)
        if (weights->on_device[device])
            weights->placement.devices[device].backend->destroy_weights(weights->on_device[device]);
    cria_free(weights);
}

static cria_status upload_to(cria_placed_weights *weights, uint32_t device, const cria_graph *graph,
                             cria_upload_options options, cria_error *err) {
    options.device = weights->placement.devices[device].index;
    options.target = NULL;
    return weights->placement.devices[device].backend->upload(graph, options, &weights->on_device[device], err);
}

/* The host comes last, so that other machines load while it does. */
static cria_status upload_parts(cria_placed_weights *weights, const cria_graph *graph, cria_upload_options options,
                                cria_error *err) {
    cria_status status = CRIA_OK;
    for (uint32_t device = weights->placement.n_devices; status == CRIA_OK && device-- > 0;) {
        cria_graph_part part;
        status = cria_placement_part(&weights->placement, graph, device, &part, err);
        if (status == CRIA_OK && part.graph->nodes.len > 1)
            status = upload_to(weights, device, part.graph, options, err);
        cria_graph_part_deinit(&part);
    }
    return status;
}

static cria_status upload_placed(const cria_placement *placement, const cria_graph *graph, cria_upload_options options,
                                 cria_device_weights **out, cria_error *err) {
    *out = NULL;
    cria_placed_weights *weights = cria_calloc(1, sizeof *weights);
    if (!weights) return cria_no_memory(err);
    weights->placement = *placement;
    weights->is_drafter = options.target != NULL;
    weights->is_rehearsal = options.is_rehearsal;
    cria_status status = weights->is_drafter ? upload_to(weights, placement->head, graph, options, err)
                                             : upload_parts(weights, graph, options, err);
    if (status == CRIA_OK)
        *out = (cria_device_weights *)weights;
    else
        destroy_weights((cria_device_weights *)weights);
    return status;
}

static cria_status upload(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                          cria_error *err) {
    return upload_placed(&((const cria_placed_weights *)options.target)->placement, graph, options, out, err);
}

const cria_backend *cria_placement_backend(const cria_placement *placement, const cria_graph *graph) {
    return cria_placement_is_whole(placement, graph) ? placement->devices[placement->head].backend
                                                     : &cria_stages_backend;
}

cria_status cria_placement_upload(const cria_placement *placement, const cria_graph *graph, cria_upload_options options,
                                  cria_device_weights **out, cria_error *err) {
    const cria_backend *backend = cria_placement_backend(placement, graph);
    if (backend == &cria_stages_backend) return upload_placed(placement, graph, options, out, err);
    options.device = cria_placement_head_index(placement);
    return backend->upload(graph, options, out, err);
}

/* ---- Creating an executor ---- */

/* NULL if the device has none yet. */
static cria_executor *first_executor_on(const cria_pipeline *pipeline, uint32_t device) {
    for (size_t i = 0; pipeline && i < pipeline->stages.len; i++)
        if (pipeline->stages.data[i].device == device) return pipeline->stages.data[i].executor;
    return NULL;
}

static cria_status start_stage(cria_pipeline *pipeline, cria_stage *stage, const cria_pipeline *target,
                               cria_error *err) {
    cria_executor_options options = pipeline->options;
    options.companion =
        stage->lender ? stage->lender->executor : first_executor_on(target ? target : pipeline, stage->device);
    /* Away from the head a drafter only attends, for which any weights do. */
    const cria_device_weights *weights = pipeline->weights->on_device[stage->device];
    if (!weights && target) weights = target->weights->on_device[stage->device];
    return stage->backend->create_executor(weights, stage->part.graph, options, &stage->executor, err);
}

static bool allocate_rows(cria_pipeline *pipeline, cria_value x, cria_rows rows, float **out) {
    return cria_pipeline_allocate_rows(pipeline, x, cria_most_rows(&pipeline->options, rows), out);
}

static bool allocate_results(cria_pipeline *pipeline) {
    const cria_graph *graph = pipeline->graph;
    pipeline->exports = cria_arena_alloc(&pipeline->arena, graph->exports.len, sizeof *pipeline->exports);
    if (!pipeline->exports) return false;
    for (size_t i = 0; i < graph->exports.len; i++)
        if (!allocate_rows(pipeline, graph->exports.data[i].value, graph->exports.data[i].rows, &pipeline->exports[i]))
            return false;
    for (size_t kind = 0; pipeline->overlaps && kind < CRIA_OUTPUT_COUNT; kind++)
        if (graph->outputs[kind].id &&
            !allocate_rows(pipeline, graph->outputs[kind], CRIA_ROWS_OUTPUT, &pipeline->outputs[kind]))
            return false;
    if (!graph->outputs[CRIA_OUTPUT_LOGITS].id) return true;
    pipeline->samples = cria_arena_alloc(&pipeline->arena, pipeline->options.max_outputs, sizeof *pipeline->samples);
    return pipeline->samples != NULL;
}

static bool allocate_chunks(cria_pipeline *pipeline) {
    if (pipeline->weights->is_rehearsal) return true;
    pipeline->ring_len = pipeline->overlaps ? pipeline->stages.len : 1;
    pipeline->chunks = cria_arena_alloc(&pipeline->arena, pipeline->ring_len, sizeof *pipeline->chunks);
    size_t copy_bytes = cria_batch_most_packed_bytes(cria_batch_limits_of(&pipeline->options), pipeline->graph);
    for (size_t i = 0; pipeline->chunks && pipeline->overlaps && i < pipeline->ring_len; i++) {
        pipeline->chunks[i].copy = cria_arena_alloc(&pipeline->arena, copy_bytes, 1);
        if (!pipeline->chunks[i].copy) return false;
    }
    return pipeline->chunks != NULL;
}

static void name_devices(cria_pipeline *pipeline) {
    const cria_placement *placement = &pipeline->weights->placement;
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        const cria_executor *executor = first_executor_on(pipeline, device);
        size_t len = strlen(pipeline->device);
        if (executor)
            snprintf(pipeline->device + len, sizeof pipeline->device - len, "%s%s", len ? " + " : "",
                     placement->devices[device].backend->describe(executor).device);
    }
}

static cria_status init_pipeline(cria_pipeline *pipeline, cria_error *err) {
    const cria_pipeline *target = (const cria_pipeline *)pipeline->options.companion;
    if (pipeline->graph->lender && (!target || target->graph != pipeline->graph->lender))
        return cria_fail(err, CRIA_ERR_INTERNAL, "the graph borrows cache layers that no companion lends");
    CRIA_TRY(cria_pipeline_cut(pipeline, target, err));
    for (size_t i = 0; i < pipeline->stages.len; i++)
        CRIA_TRY(start_stage(pipeline, &pipeline->stages.data[i], target, err));
    name_devices(pipeline);
    return allocate_results(pipeline) && allocate_chunks(pipeline) ? CRIA_OK : cria_no_memory(err);
}

static void destroy_executor(cria_executor *executor) {
    cria_pipeline *pipeline = (cria_pipeline *)executor;
    if (!pipeline) return;
    for (size_t i = pipeline->stages.len; i-- > 0;) { /* Companions last. */
        cria_stage *stage = &pipeline->stages.data[i];
        if (stage->executor) stage->backend->destroy_executor(stage->executor);
        cria_graph_part_deinit(&stage->part);
    }
    cria_free(pipeline->stages.data);
    cria_arena_deinit(&pipeline->arena);
    cria_free(pipeline);
}

static cria_status create_executor(const cria_device_weights *weights, const cria_graph *graph,
                                   cria_executor_options options, cria_executor **out, cria_error *err) {
    *out = NULL;
    cria_pipeline *pipeline = cria_malloc(1, sizeof *pipeline);
    if (!pipeline) return cria_no_memory(err);
    *pipeline = (cria_pipeline){.weights = (const cria_placed_weights *)weights, .graph = graph, .options = options};
    cria_status status = init_pipeline(pipeline, err);
    if (status == CRIA_OK)
        *out = (cria_executor *)pipeline;
    else
        destroy_executor((cria_executor *)pipeline);
    return status;
}

cria_executor_info cria_stages_describe_device(const cria_executor *executor, uint32_t device) {
    const cria_pipeline *pipeline = (const cria_pipeline *)executor;
    cria_executor_info total = {.compute_bytes = device == CRIA_HOST ? pipeline->row_bytes : 0};
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++) {
        if (stage->device != device) continue;
        cria_executor_info info = stage->backend->describe(stage->executor);
        total.cache_bytes += info.cache_bytes;
        total.compute_bytes += info.compute_bytes;
        if (pipeline->weights->on_device[device]) total.weight_bytes = info.weight_bytes; /* Its stages share them. */
    }
    return total;
}

static size_t item_bytes_of(const cria_stage *stage, cria_item_kind kind) {
    return stage->backend->describe(stage->executor).item_bytes[kind];
}

static cria_executor_info describe(const cria_executor *executor) {
    const cria_pipeline *pipeline = (const cria_pipeline *)executor;
    cria_executor_info total = {.device = pipeline->device};
    for (uint32_t device = 0; device < pipeline->weights->placement.n_devices; device++) {
        cria_executor_info info = cria_stages_describe_device(executor, device);
        total.cache_bytes += info.cache_bytes;
        total.compute_bytes += info.compute_bytes;
        total.weight_bytes += info.weight_bytes;
    }
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++)
        for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++)
            total.item_bytes[kind] += item_bytes_of(stage, kind);
    return total;
}

static void identify(const cria_executor *executor, cria_buffer *out) {
    const cria_pipeline *pipeline = (const cria_pipeline *)executor;
    cria_placement_identify(&pipeline->weights->placement, pipeline->graph, out);
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++)
        if (stage->backend->identify) stage->backend->identify(stage->executor, out);
}

/* ---- The cache ---- */

static void copy_page(cria_executor *executor, cria_page_pool pool, uint32_t from, uint32_t to) {
    cria_pipeline *pipeline = (cria_pipeline *)executor;
    cria_pipeline_flush(pipeline);
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++)
        if (stage->part.graph->cache_layers.len) stage->backend->copy_page(stage->executor, pool, from, to);
}

static void copy_state(cria_executor *executor, uint32_t from_slot, uint32_t to_slot) {
    cria_pipeline *pipeline = (cria_pipeline *)executor;
    cria_pipeline_flush(pipeline);
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++)
        if (stage->part.graph->state_len) stage->backend->copy_state(stage->executor, from_slot, to_slot);
}

/* An item is the stages' parts of it, one after another. */
static bool read_item(cria_executor *executor, cria_cache_item item, uint8_t *out) {
    cria_pipeline *pipeline = (cria_pipeline *)executor;
    cria_pipeline_flush(pipeline);
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++) {
        if (!stage->backend->read_item(stage->executor, item, out)) return false;
        out += item_bytes_of(stage, item.kind);
    }
    return !pipeline->is_broken;
}

static void write_item(cria_executor *executor, cria_cache_item item, const uint8_t *bytes) {
    cria_pipeline *pipeline = (cria_pipeline *)executor;
    cria_pipeline_flush(pipeline);
    for (const cria_stage *stage = pipeline->stages.data; stage <= cria_pipeline_last_stage(pipeline); stage++) {
        stage->backend->write_item(stage->executor, item, bytes);
        if (bytes) bytes += item_bytes_of(stage, item.kind);
    }
}

/* ---- A step ---- */

static void submit(cria_executor *executor, const cria_batch *batch) {
    cria_pipeline_run((cria_pipeline *)executor, batch);
}

static cria_status wait_for_step(cria_executor *executor, cria_error *err) {
    const cria_error *error = &((cria_pipeline *)executor)->error;
    if (err && error->status != CRIA_OK) *err = *error;
    return error->status;
}

static cria_f32_span read_output(cria_executor *executor, cria_output_kind kind, uint32_t row) {
    const cria_pipeline *pipeline = (cria_pipeline *)executor;
    const cria_stage *last = cria_pipeline_last_stage(pipeline);
    size_t width = cria_width(pipeline->graph, pipeline->graph->outputs[kind]);
    if (width == 0 || row >= pipeline->n_outputs) return (cria_f32_span){0};
    if (row < pipeline->n_kept_outputs) return (cria_f32_span){pipeline->outputs[kind] + row * width, width};
    return last->backend->read_output(last->executor, kind, row - pipeline->n_kept_outputs);
}

static cria_f32_span read_export(cria_executor *executor, size_t index) {
    const cria_pipeline *pipeline = (cria_pipeline *)executor;
    if (index >= pipeline->graph->exports.len) return (cria_f32_span){0};
    cria_export export = pipeline->graph->exports.data[index];
    size_t n_rows = cria_count_rows(export.rows, pipeline->n_rows, pipeline->n_outputs);
    return (cria_f32_span){pipeline->exports[index], n_rows * cria_width(pipeline->graph, export.value)};
}

static cria_sample_result_span read_samples(cria_executor *executor) {
    const cria_pipeline *pipeline = (cria_pipeline *)executor;
    return (cria_sample_result_span){pipeline->samples, pipeline->samples ? pipeline->n_outputs : 0};
}

const cria_backend cria_stages_backend = {
    .upload = upload,
    .destroy_weights = destroy_weights,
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
};
