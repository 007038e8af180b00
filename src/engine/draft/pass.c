#include "engine/draft/pass.h"

#include "base/log.h"
#include "base/span.h"
#include "cache/roots.h"

cria_status cria_draft_pass_init(cria_draft_pass *pass, const cria_draft_model *model, cria_executor_options options,
                                 size_t d_features, cria_error *err) {
    pass->model = model;
    for (size_t role = 0; role < CRIA_DRAFT_GRAPH_COUNT; role++)
        if (model->parts.graphs[role])
            CRIA_TRY(model->backend->create_executor(model->weights[role], model->parts.graphs[role], options,
                                                     &pass->executors[role], err));
    size_t n_fed_back = options.max_outputs * cria_draft_export_width(model, CRIA_DRAFT_DECODER);
    pass->inputs = cria_arena_alloc(&pass->arena, cria_max(options.max_rows * d_features, n_fed_back), sizeof(float));
    bool has_batch = cria_batch_init(&pass->batch, model->parts.graphs[CRIA_DRAFT_DECODER],
                                     cria_batch_limits_of(&options), &pass->arena);
    return pass->inputs && has_batch ? CRIA_OK : cria_no_memory(err);
}

void cria_draft_pass_deinit(cria_draft_pass *pass) {
    for (size_t role = 0; role < CRIA_DRAFT_GRAPH_COUNT; role++)
        if (pass->executors[role]) pass->model->backend->destroy_executor(pass->executors[role]);
    cria_arena_deinit(&pass->arena);
    *pass = (cria_draft_pass){0};
}

uint32_t cria_draft_pass_add(cria_draft_pass *pass, const cria_cache_sequence *cached, cria_run run, bool is_output) {
    /* The drafter's own windows need not be the target's, so they follow the full pool. */
    run.pages[CRIA_POOL_FULL] = cached->pages[CRIA_POOL_FULL];
    run.pages[CRIA_POOL_WINDOW] =
        cached->pages[pass->model->parts.method == CRIA_DRAFT_BY_PROBING ? CRIA_POOL_WINDOW : CRIA_POOL_FULL];
    run.is_long = cria_root_is_long(cached->root);
    return cria_batch_add_run(&pass->batch, run, is_output);
}

static bool run_graph(cria_draft_pass *pass, cria_draft_graph_role role, const float *inputs) {
    const cria_backend *backend = pass->model->backend;
    /* A smaller vocabulary lacks some of the target's padding. */
    for (cria_row *row = pass->batch.rows; row < pass->batch.rows + pass->batch.n_rows; row++)
        if (row->token >= pass->model->parts.graphs[role]->n_tokens) row->token = 0;
    cria_batch batch = pass->batch;
    batch.imports = &inputs;
    backend->submit(pass->executors[role], &batch);
    cria_error error;
    if (backend->wait(pass->executors[role], &error) == CRIA_OK) return true;
    cria_log(CRIA_LOG_WARNING, "the drafter failed: %s", error.message);
    return false;
}

void cria_draft_pass_run(cria_draft_pass *pass, cria_draft_graph_role role, bool has_features) {
    if (has_features && pass->executors[CRIA_DRAFT_ENCODER])
        pass->has_failed = !run_graph(pass, CRIA_DRAFT_ENCODER, pass->inputs) ||
                           !run_graph(pass, role, cria_draft_pass_export(pass, CRIA_DRAFT_ENCODER));
    else
        pass->has_failed = !run_graph(pass, role, pass->inputs);
}

size_t cria_draft_export_width(const cria_draft_model *model, cria_draft_graph_role role) {
    const cria_graph *graph = model->parts.graphs[role];
    return graph && graph->exports.len ? cria_width(graph, graph->exports.data[0].value) : 0;
}

const float *cria_draft_pass_export(const cria_draft_pass *pass, cria_draft_graph_role role) {
    return pass->model->backend->read_export(pass->executors[role], 0).data;
}

const cria_sample_result *cria_draft_pass_sample(const cria_draft_pass *pass, cria_draft_graph_role role,
                                                 uint32_t row) {
    return &pass->model->backend->read_samples(pass->executors[role]).data[row];
}
