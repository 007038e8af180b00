/* How chunks flow through the stages. In each beat every chunk on its way goes through its next stage, all at once:
 *
 *     beat      1  2  3  4  5
 *     stage 0   a  b  c
 *     stage 1      a  b  c
 *     stage 2         a  b  c
 *
 * Each stage sees the rows in their order, so its cache is always as if it ran alone. */
#include "backend/stages/pipeline.h"

#include "base/span.h"

#include <math.h>

static cria_stage_chunk *chunk_at(const cria_pipeline *pipeline, uint64_t number) {
    return &pipeline->chunks[number % pipeline->ring_len];
}

/* NULL if its next stage has nothing to do for it. */
static cria_stage *stage_of(const cria_pipeline *pipeline, const cria_stage_chunk *chunk) {
    cria_stage *stage = &pipeline->stages.data[chunk->stage];
    return stage->needs_all_rows || chunk->batch.n_outputs > 0 ? stage : NULL;
}

static float *slot_of(const cria_pipeline *pipeline, cria_value x, uint64_t number) {
    const cria_crossing *crossing = &pipeline->crossings[x.id];
    if (crossing->n_slots == 0) return NULL;
    return crossing->slots + number % crossing->n_slots * pipeline->options.max_rows * cria_width(pipeline->graph, x);
}

/* ---- One chunk in one stage ---- */

static const float *find_input(const cria_pipeline *pipeline, cria_value x, uint64_t number) {
    const cria_node *node = cria_graph_node(pipeline->graph, x);
    if (node->op == CRIA_OP_IMPORT) return chunk_at(pipeline, number)->batch.imports[node->import_index];
    return pipeline->overlaps ? slot_of(pipeline, x, number) : pipeline->crossings[x.id].view;
}

static void start(const cria_pipeline *pipeline, cria_stage *stage, uint64_t number) {
    for (size_t i = 0; i < stage->part.imports.len; i++)
        stage->imports[i] = find_input(pipeline, stage->part.imports.data[i], number);
    stage->batch = chunk_at(pipeline, number)->batch;
    stage->batch.imports = stage->imports;
    stage->backend->submit(stage->executor, &stage->batch);
}

static void pass_on_exports(cria_pipeline *pipeline, const cria_stage *stage, uint64_t number) {
    const cria_graph *graph = pipeline->graph;
    for (size_t i = 0; i < stage->part.exports.len; i++) {
        cria_value x = stage->part.exports.data[i];
        cria_f32_span rows = stage->backend->read_export(stage->executor, i);
        float *slot = slot_of(pipeline, x, number);
        if (slot && rows.len) memcpy(slot, rows.data, rows.len * sizeof(float));
        pipeline->crossings[x.id].view = rows.data;
        for (size_t j = 0; j < graph->exports.len; j++)
            if (graph->exports.data[j].value.id == x.id)
                cria_batch_scatter(chunk_at(pipeline, number)->slice, graph->exports.data[j].rows,
                                   cria_width(graph, x) * sizeof(float), rows.data, pipeline->exports[j]);
    }
}

/* The outputs of a step's last chunk stay on their device, since the host seldom reads them. */
static void keep_results(cria_pipeline *pipeline, const cria_stage *stage, const cria_stage_chunk *chunk) {
    cria_range rows = chunk->slice.outputs;
    if (pipeline->samples)
        cria_batch_scatter(chunk->slice, CRIA_ROWS_OUTPUT, sizeof *pipeline->samples,
                           stage->backend->read_samples(stage->executor).data, pipeline->samples);
    if (rows.end == pipeline->n_outputs) return;
    for (cria_output_kind kind = 0; kind < CRIA_OUTPUT_COUNT; kind++)
        for (uint32_t row = 0; pipeline->outputs[kind] && row < chunk->batch.n_outputs; row++) {
            cria_f32_span values = stage->backend->read_output(stage->executor, kind, row);
            if (values.len)
                memcpy(pipeline->outputs[kind] + (rows.begin + row) * values.len, values.data,
                       values.len * sizeof(float));
        }
    pipeline->n_kept_outputs = rows.end;
}

/* ---- A beat ---- */

static void start_all(const cria_pipeline *pipeline, bool on_host) {
    for (uint64_t number = pipeline->n_left; number < pipeline->n_entered; number++) {
        cria_stage *stage = stage_of(pipeline, chunk_at(pipeline, number));
        if (stage && (stage->device == CRIA_HOST) == on_host) start(pipeline, stage, number);
    }
}

static bool has_failed(const cria_pipeline *pipeline) {
    return pipeline->error.status != CRIA_OK;
}

static void wait_for_all(cria_pipeline *pipeline) {
    for (uint64_t number = pipeline->n_left; number < pipeline->n_entered; number++) {
        const cria_stage *stage = stage_of(pipeline, chunk_at(pipeline, number));
        if (stage) stage->backend->wait(stage->executor, has_failed(pipeline) ? NULL : &pipeline->error);
    }
}

static void beat(cria_pipeline *pipeline) {
    start_all(pipeline, false);
    start_all(pipeline, true); /* Last, because it keeps this thread. */
    wait_for_all(pipeline);
    if (has_failed(pipeline)) {
        pipeline->is_broken = pipeline->n_left < pipeline->n_before_step;
        pipeline->n_left = pipeline->n_entered;
    }
    for (uint64_t number = pipeline->n_left; number < pipeline->n_entered; number++) {
        cria_stage_chunk *chunk = chunk_at(pipeline, number);
        const cria_stage *stage = stage_of(pipeline, chunk);
        if (stage) pass_on_exports(pipeline, stage, number);
        if (++chunk->stage < pipeline->stages.len) continue;
        if (chunk->batch.n_outputs) keep_results(pipeline, cria_pipeline_last_stage(pipeline), chunk);
        pipeline->n_left++;
    }
}

static void drain(cria_pipeline *pipeline) {
    while (pipeline->n_left < pipeline->n_entered) beat(pipeline);
}

void cria_pipeline_flush(cria_pipeline *pipeline) {
    if (pipeline->n_left == pipeline->n_entered) return;
    pipeline->n_before_step = pipeline->n_entered;
    drain(pipeline);
}

/* ---- A step ---- */

static bool has_results(const cria_graph *graph, const cria_batch *step) {
    for (size_t i = 0; i < graph->exports.len; i++)
        if (graph->exports.data[i].rows == CRIA_ROWS_ALL) return true;
    return step->n_outputs > 0;
}

/* On d devices, k chunks take k + d - 1 beats, each as long as overhead + n_rows / k rows. This k makes that least. */
static uint32_t count_chunks(const cria_pipeline *pipeline, uint32_t n_rows) {
    double best = sqrt((double)(pipeline->n_devices - 1) * n_rows / pipeline->overhead_rows);
    return cria_max(1, cria_min((size_t)best, n_rows));
}

static void enter(cria_pipeline *pipeline, const cria_batch *step, cria_batch_slice slice) {
    cria_stage_chunk *chunk = chunk_at(pipeline, pipeline->n_entered++);
    if (chunk->copy) cria_batch_pack(step, slice, pipeline->graph, chunk->copy);
    chunk->batch = chunk->copy ? chunk->copy->batch : *step;
    chunk->slice = slice;
    chunk->stage = 0;
}

void cria_pipeline_run(cria_pipeline *pipeline, const cria_batch *step) {
    const cria_graph *graph = pipeline->graph;
    if (pipeline->is_broken) return;
    pipeline->error.status = CRIA_OK;
    pipeline->n_before_step = pipeline->n_entered;
    pipeline->n_rows = step->n_rows;
    pipeline->n_outputs = step->n_outputs;
    pipeline->n_kept_outputs = 0;

    /* A step that nobody waits for is one chunk, and the next step follows it closely. The last of such a train is
     * one too, as beats stay long until those before it have left. */
    bool may_linger = pipeline->overlaps && !has_results(graph, step);
    bool is_cut = pipeline->overlaps && !may_linger && pipeline->n_left == pipeline->n_entered;
    uint32_t n_chunks = is_cut ? count_chunks(pipeline, step->n_rows) : 1;
    for (uint32_t share = 1, begin = 0; share <= n_chunks && !has_failed(pipeline); share++) {
        uint32_t end = (uint64_t)step->n_rows * share / n_chunks;
        if (end <= begin) continue; /* A span took the chunk before it past this share. */
        cria_batch_slice slice = cria_batch_cut(step, begin, end);
        begin += cria_batch_slice_len(slice);
        enter(pipeline, step, slice);
        beat(pipeline);
    }
    if (!may_linger) drain(pipeline);
}
