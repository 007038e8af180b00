#include "engine/engine.h"

#include "backend/cpu/cpu.h"
#include "base/span.h"

#include <math.h>

cria_status cria_pooled_head_init(cria_pooled_head *head, const cria_model *model, cria_arena *arena, cria_error *err) {
    head->graph = model->pooled_graph;
    if (!head->graph) return CRIA_OK;
    cria_executor_options options = cria_pooled_executor_options();
    if (!cria_batch_init(&head->batch, head->graph, cria_batch_limits_of(&options), arena)) return cria_no_memory(err);
    return cria_cpu_backend.create_executor(model->pooled_weights, head->graph, options, &head->executor, err);
}

void cria_pooled_head_deinit(cria_pooled_head *head) {
    cria_cpu_backend.destroy_executor(head->executor);
    *head = (cria_pooled_head){0};
}

bool cria_all_finite(cria_f32_span values) {
    for (size_t i = 0; i < values.len; i++)
        if (!isfinite(values.data[i])) return false;
    return true;
}

static bool goes_through_head(const cria_request *request) {
    const cria_graph *head = request->engine->pooled_head.graph;
    return head && head->outputs[cria_pooled_output(request->options.pooling)].id;
}

static size_t count_vectors(const cria_request *request) {
    return request->options.pooling == CRIA_POOLING_NONE ? request->options.prompt.len : 1;
}

static float *allocate_vectors(cria_request *request, const cria_graph *source) {
    request->d_embedding = cria_width(source, source->outputs[cria_pooled_output(request->options.pooling)]);
    return cria_arena_alloc(&request->arena, count_vectors(request), request->d_embedding * sizeof(float));
}

bool cria_pooling_allocate(cria_request *request) {
    request->embedding = request->pooled = allocate_vectors(request, request->engine->graph);
    if (goes_through_head(request)) request->embedding = allocate_vectors(request, request->engine->pooled_head.graph);
    return request->pooled && request->embedding;
}

static cria_status run_head(cria_pooled_head *head, cria_request *request, size_t d_pooled, cria_error *err) {
    cria_output_kind kind = cria_pooled_output(request->options.pooling);
    for (size_t first = 0; first < count_vectors(request); first += CRIA_POOLED_ROWS) {
        uint32_t n_rows = cria_min(count_vectors(request) - first, CRIA_POOLED_ROWS);
        cria_batch_begin(&head->batch, n_rows);
        cria_batch_add_run(&head->batch, (cria_run){.n_rows = n_rows, .adapters = request->adapters}, true);
        const float *inputs = request->pooled + first * d_pooled;
        cria_batch batch = head->batch;
        batch.imports = &inputs;
        cria_cpu_backend.submit(head->executor, &batch);
        CRIA_TRY(cria_cpu_backend.wait(head->executor, err));
        for (uint32_t row = 0; row < n_rows; row++) {
            cria_f32_span result = cria_cpu_backend.read_output(head->executor, kind, row);
            if (!cria_all_finite(result))
                return cria_fail(err, CRIA_ERR_NOT_FINITE,
                                 "the model produced NaN or infinity after pooling; its file may be damaged");
            memcpy(request->embedding + (first + row) * result.len, result.data, result.len * sizeof(float));
        }
    }
    return CRIA_OK;
}

/* A reranker's scores are those of one row, unless its head follows pooling. */
static cria_pooling pooling_of(const cria_request *request) {
    if (request->options.pooling != CRIA_POOLING_RANK) return request->options.pooling;
    if (goes_through_head(request)) return CRIA_POOLING_MEAN;
    return request->engine->graph->is_encoder ? CRIA_POOLING_FIRST : CRIA_POOLING_LAST;
}

cria_status cria_pooling_add(cria_engine *engine, cria_request *request, uint32_t position, cria_f32_span values,
                             cria_error *err) {
    size_t len = request->options.prompt.len;
    bool is_last = position + 1 == len;
    cria_pooling pooling = pooling_of(request);
    float *out = request->pooled;
    if (pooling == CRIA_POOLING_NONE)
        memcpy(out + position * values.len, values.data, values.len * sizeof *out);
    else if (pooling == CRIA_POOLING_MEAN)
        for (size_t i = 0; i < values.len; i++) out[i] = (out[i] + values.data[i]) / (is_last ? (float)len : 1);
    else if (pooling == CRIA_POOLING_FIRST ? position == 0 : is_last)
        memcpy(out, values.data, values.len * sizeof *out);
    return is_last && goes_through_head(request) ? run_head(&engine->pooled_head, request, values.len, err) : CRIA_OK;
}
