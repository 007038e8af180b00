#include "load/gpu_fit.h"

#include "backend/cuda/cuda.h"
#include "base/log.h"
#include "base/options.h"
#include "base/span.h"

/* A context that was not asked for shrinks to the memory that is left, so this is the least that it should be. */
enum { USEFUL_CONTEXT = 4096 };
/* A drafter's cache as a share of its target's. Few have more than a quarter of the layers and heads. */
static const double DRAFT_CACHE_SHARE = 0.25;

/* What has to fit beside the weights. */
typedef struct {
    cria_executor_options cache;
    size_t n_rows; /* Of a step. */
    double drafter_bytes;
} engine_needs;

/* The engine refuses any other name itself. */
static cria_type cache_type(const char *name) {
    cria_type type;
    return name && cria_type_find(name, &type) && (type == CRIA_TYPE_F32 || type == CRIA_TYPE_Q8_0) ? type
                                                                                                    : CRIA_TYPE_F16;
}

/* No less than the engine will choose. */
static cria_executor_options estimate_cache(const cria_model *model, const cria_graph *graph,
                                            const cria_engine_options *engine) {
    cria_executor_options cache = {.key_type = cache_type(engine->cache_type_k),
                                   .value_type = cache_type(engine->cache_type_v)};
    size_t n_ctx = engine->n_ctx ? engine->n_ctx : cria_min(model->info.n_ctx_train, USEFUL_CONTEXT);
    size_t n_windows = (size_t)engine->n_sequences + engine->n_checkpoints;
    size_t n_in_windows = n_windows * (graph->window + 4 * CRIA_PAGE_LEN) + engine->n_ubatch;
    cache.n_pages[CRIA_POOL_FULL] = cria_ceil_div(n_ctx, CRIA_PAGE_LEN) + engine->n_sequences;
    cache.n_pages[CRIA_POOL_WINDOW] = cria_min(cache.n_pages[CRIA_POOL_FULL], n_in_windows / CRIA_PAGE_LEN + 1);
    cache.n_state_slots = n_windows + engine->n_sequences;
    return cache;
}

static const cria_tensor *last_matrix(const cria_graph *graph) {
    size_t id = graph->nodes.len - 1;
    while (id > 0 && graph->nodes.data[id].op != CRIA_OP_LINEAR) id--;
    return graph->nodes.data[id].weight;
}

/* Its own file, and copies of the target's two ends, which most kinds borrow. An MTP head is one more layer. */
static cria_status estimate_drafter(const cria_model *model, const cria_graph *graph, const cria_engine_options *engine,
                                    engine_needs *needs, cria_error *err) {
    bool has_own_head = engine->spec_type && strstr(engine->spec_type, "draft-mtp");
    if (!engine->draft_path && !has_own_head) return CRIA_OK;
    const cria_tensor *head = last_matrix(graph);
    needs->drafter_bytes = head ? 2 * (double)cria_tensor_bytes(head) : 0;
    for (uint32_t device = 0; device < model->placement.n_devices; device++)
        needs->drafter_bytes +=
            DRAFT_CACHE_SHARE * cria_placement_cache_bytes(&model->placement, graph, device, &needs->cache);
    if (!engine->draft_path) {
        needs->drafter_bytes += (double)model->info.size_bytes / model->info.n_layers;
        return CRIA_OK;
    }
    cria_source drafter = {0};
    cria_status status = cria_source_open(&drafter, engine->draft_path, (cria_source_options){0}, err);
    if (status == CRIA_OK) needs->drafter_bytes += (double)cria_checkpoint_measure(drafter.checkpoint).size_bytes;
    cria_source_close(&drafter);
    return status;
}

static cria_status check_room(const cria_placement *placement, const cria_graph *graph, const engine_needs *needs,
                              const double *free_bytes, bool *fits, cria_error *err) {
    cria_status status = CRIA_OK;
    *fits = true;
    for (uint32_t device = CRIA_HOST + 1; *fits && status == CRIA_OK && device < placement->n_devices; device++) {
        cria_graph_part part;
        status = cria_placement_part(placement, graph, device, &part, err);
        if (status == CRIA_OK && part.graph->nodes.len > 1) {
            double bytes = (double)cria_cuda_weight_bytes(part.graph) +
                           cria_placement_cache_bytes(placement, graph, device, &needs->cache) +
                           cria_placement_large_step_bytes(placement, graph, device, needs->n_rows) +
                           (device == placement->head ? needs->drafter_bytes : 0);
            *fits = bytes <= free_bytes[device];
        }
        cria_graph_part_deinit(&part);
    }
    return status;
}

cria_status cria_fit_on_gpus(cria_model *model, const cria_graph *graph, const double *shares,
                             const cria_engine_options *engine, cria_error *err) {
    cria_placement *placement = &model->placement;
    cria_engine_options given;
    cria_engine_options_init(&given, sizeof given);
    CRIA_TRY(cria_options_import(&given, sizeof given, engine, "cria_engine_options", err));
    double free_bytes[CRIA_MAX_DEVICES] = {0};
    for (uint32_t device = 0; device < placement->n_devices; device++)
        if (shares[device] > 0)
            free_bytes[device] = (double)placement->devices[device].free_bytes(placement->devices[device].index);

    engine_needs needs = {.cache = estimate_cache(model, graph, &given), .n_rows = given.n_ubatch};
    cria_placement_deal(placement, graph, 0, shares);
    CRIA_TRY(estimate_drafter(model, graph, &given, &needs, err));
    bool fits = false;
    for (uint32_t first_layer = 0; !fits && first_layer <= model->info.n_layers; first_layer++) {
        cria_placement_deal(placement, graph, first_layer, shares);
        CRIA_TRY(check_room(placement, graph, &needs, free_bytes, &fits, err));
    }
    if (fits) return CRIA_OK;
    cria_log(CRIA_LOG_WARNING, "no part of the model fits in the GPU's free memory, so it runs on the CPU");
    placement->head = CRIA_HOST;
    return CRIA_OK;
}
