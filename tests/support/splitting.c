#include "support/splitting.h"

#include "backend/ranks/job.h"
#include "backend/ranks/ranks.h"
#include "backend/stages/stages.h"
#include "base/span.h"
#include "load/assist.h"
#include "load/place.h"
#include "model/model.h"
#include "support/driver.h"

#include <stdio.h>

cria_adapter_span test_adapters(void) {
    static cria_adapter adapters[8];
    static char paths[4096];
    snprintf(paths, sizeof paths, "%s", cria_str_of(getenv("TEST_ADAPTERS")).data);
    size_t len = 0;
    for (char *rest, *path = strtok_r(paths, ",", &rest); path; path = strtok_r(NULL, ",", &rest)) {
        require(len < CRIA_COUNT(adapters), "too many adapters");
        adapters[len++] = (cria_adapter){path, 1};
    }
    return (cria_adapter_span){adapters, len};
}

void test_join_job(const char *model_path) {
    cria_error err = {0};
    require(cria_job_join(&err) == CRIA_OK, err.message);
    if (cria_job_rank() == 0) return;
    require(cria_model_assist(model_path, NULL, test_adapters(), 1, &err) == CRIA_OK, err.message);
    cria_job_leave();
    exit(0);
}

/* As with GPUs, the host keeps only experts and the last device has the head. */
static void pretend(cria_placement *placement, const cria_graph *graph, const char *setting) {
    char *rest;
    double shares[CRIA_MAX_DEVICES] = {0};
    placement->head = (uint32_t)strtoul(setting, &rest, 10);
    placement->n_cpu_moe = *rest ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
    for (; placement->n_devices <= placement->head; placement->n_devices++) {
        placement->devices[placement->n_devices] = placement->devices[CRIA_HOST];
        shares[placement->n_devices] = 1;
    }
    cria_placement_deal(placement, graph, 0, shares);
}

cria_model test_split(const cria_model *model) {
    const char *setting = getenv("TEST_SPLIT");
    cria_model split = *model;
    if (!setting && cria_job_n_ranks() == 1) return split;
    cria_error err = {0};
    cria_graph *graph;
    require(cria_model_build_graph(model->source.checkpoint, &graph, &err) == CRIA_OK &&
                cria_adapters_apply(model->adapters, graph, &err) == CRIA_OK &&
                cria_model_place(&split, graph, &(cria_model_options){0}, &err) == CRIA_OK,
            err.message);
    if (setting) pretend(&split.placement, graph, setting);
    require(!cria_placement_is_whole(&split.placement, graph), "the model was not split");
    split.backend = &cria_stages_backend;
    require(cria_placement_upload(&split.placement, graph, (cria_upload_options){.n_threads = 1}, &split.weights,
                                  &err) == CRIA_OK,
            err.message);
    cria_graph_destroy(graph);
    return split;
}

void test_unsplit(cria_model *split, const cria_model *model) {
    if (split->weights != model->weights) split->backend->destroy_weights(split->weights);
    if (split->has_ranks) cria_ranks_dismiss();
    cria_job_leave();
}
