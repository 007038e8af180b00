#include "load/budget.h"

#include "backend/cpu/cpu.h"
#include "backend/stages/stages.h"
#include "load/identity.h"
#include "load/vision/executors.h"

/* The target's graph comes first, and then the drafter's. */
enum { TARGET, MAX_GRAPHS = 1 + CRIA_DRAFT_GRAPH_COUNT };

typedef struct {
    const cria_placement *placement;
    const cria_backend *backend;
    cria_device_weights *weights[MAX_GRAPHS];
    cria_executor *executors[MAX_GRAPHS];
    cria_tower_executors tower;
} rehearsal;

static cria_status rehearse_tower(rehearsal *r, const cria_blueprint *blueprint, cria_upload_options upload,
                                  cria_error *err) {
    const cria_vision *vision = blueprint->model->vision;
    if (!vision) return CRIA_OK;
    CRIA_TRY(cria_tower_executors_init(&r->tower, vision, r->backend, upload, blueprint->executor, r->executors[TARGET],
                                       err));
    cria_executor *executor;
    for (size_t pass = 0; pass < vision->passes.len; pass++)
        CRIA_TRY(cria_tower_executors_get(&r->tower, pass, &executor, err));
    return CRIA_OK;
}

static cria_status rehearse(rehearsal *r, const cria_blueprint *blueprint, cria_error *err) {
    const cria_backend *backend = r->backend;
    cria_upload_options upload = {cria_placement_head_index(r->placement), .is_rehearsal = true};
    CRIA_TRY(cria_placement_upload(r->placement, blueprint->graph, upload, &r->weights[TARGET], err));
    CRIA_TRY(backend->create_executor(r->weights[TARGET], blueprint->graph, blueprint->executor, &r->executors[TARGET],
                                      err));

    upload.target = r->weights[TARGET];
    cria_executor_options options = cria_blueprint_draft_executor(blueprint, r->executors[TARGET]);
    for (size_t i = TARGET + 1; i < MAX_GRAPHS; i++) {
        const cria_graph *graph = blueprint->drafter.parts.graphs[i - 1];
        if (!graph) continue;
        CRIA_TRY(backend->upload(graph, upload, &r->weights[i], err));
        CRIA_TRY(backend->create_executor(r->weights[i], graph, options, &r->executors[i], err));
    }
    return rehearse_tower(r, blueprint, upload, err);
}

static cria_executor_info part_on(const rehearsal *r, const cria_executor *executor, uint32_t device) {
    if (r->backend == &cria_stages_backend) return cria_stages_describe_device(executor, device);
    return device == r->placement->head ? r->backend->describe(executor) : (cria_executor_info){0};
}

static uint64_t tower_bytes_on(const rehearsal *r, uint32_t device) {
    const cria_vision *vision = r->tower.vision;
    if (!vision) return 0;
    uint64_t size_bytes = 0;
    for (size_t pass = 0; pass < vision->passes.len; pass++) {
        if (!r->tower.loaded[pass].executor) continue;
        cria_executor_info part = part_on(r, r->tower.loaded[pass].executor, device);
        size_bytes += part.weight_bytes + part.cache_bytes + part.compute_bytes;
    }
    return size_bytes;
}

static cria_need need_on(const rehearsal *r, uint32_t device) {
    cria_need need = {.tower_bytes = tower_bytes_on(r, device)};
    for (size_t i = 0; i < MAX_GRAPHS; i++) {
        if (!r->executors[i]) continue;
        cria_executor_info part = part_on(r, r->executors[i], device);
        *(i == TARGET ? &need.weight_bytes : &need.draft_weight_bytes) += part.weight_bytes;
        need.cache_bytes += part.cache_bytes;
        need.step_bytes += part.compute_bytes;
    }
    return need;
}

static uint64_t disk_buffer_bytes(const rehearsal *r, const cria_blueprint *blueprint) {
    if (!cria_blueprint_uses_disk(blueprint)) return 0;
    cria_disk_layout layout = cria_blueprint_disk_layout(blueprint, r->backend, r->executors[TARGET],
                                                         r->executors[TARGET + 1 + CRIA_DRAFT_DECODER]);
    return cria_disk_buffer_bytes(&layout);
}

/* What follows pooling runs on the CPU, wherever the rest does. */
static cria_status add_pooled(const cria_graph *graph, cria_need *host, cria_error *err) {
    if (!graph) return CRIA_OK;
    const cria_backend *cpu = &cria_cpu_backend;
    cria_device_weights *weights;
    cria_executor *executor;
    CRIA_TRY(cpu->upload(graph, (cria_upload_options){.is_rehearsal = true}, &weights, err));
    cria_status status = cpu->create_executor(weights, graph, cria_pooled_executor_options(), &executor, err);
    if (status == CRIA_OK) {
        cria_executor_info info = cpu->describe(executor);
        host->weight_bytes += info.weight_bytes;
        host->step_bytes += info.compute_bytes;
        cpu->destroy_executor(executor);
    }
    cpu->destroy_weights(weights);
    return status;
}

cria_status cria_budget_measure(const cria_blueprint *blueprint, const cria_placement *placement, cria_budget *out,
                                cria_error *err) {
    *out = (cria_budget){0};
    rehearsal r = {placement, .backend = cria_placement_backend(placement, blueprint->graph)};
    cria_status status = rehearse(&r, blueprint, err);
    for (uint32_t device = 0; status == CRIA_OK && device < placement->n_devices; device++)
        out->on[device] = need_on(&r, device);
    if (status == CRIA_OK) out->on[CRIA_HOST].cache_bytes += disk_buffer_bytes(&r, blueprint);
    if (status == CRIA_OK) status = add_pooled(blueprint->model->pooled_graph, &out->on[CRIA_HOST], err);
    if (r.tower.vision) out->on[CRIA_HOST].tower_bytes += cria_tower_host_bytes(r.tower.vision, blueprint->cache);
    uint64_t n_archives = blueprint->n_archives + cria_drafter_is_tuned(&blueprint->drafter.parts);
    out->on[CRIA_HOST].archive_bytes = n_archives * CRIA_ARCHIVE_BYTES;
    cria_tower_executors_deinit(&r.tower);
    for (size_t i = MAX_GRAPHS; i-- > 0;) {
        if (r.executors[i]) r.backend->destroy_executor(r.executors[i]);
        if (r.weights[i]) r.backend->destroy_weights(r.weights[i]);
    }
    return status;
}
