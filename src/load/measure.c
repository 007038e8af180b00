/* The budget (budget.h), as the public interface gives it. */
#include "base/options.h"
#include "graph/tensors.h"
#include "load/budget.h"
#include "load/fit.h"

/* They stay in their files, but are copied if a writer comes or could come unannounced (base/pinned_file.h). */
static cria_status add_tables(const cria_graph *graph, uint64_t *size_bytes, cria_error *err) {
    cria_tensor_list list = {0};
    cria_status status = cria_tensor_list_init(&list, graph, err);
    for (size_t i = 0; status == CRIA_OK && i < list.entries.len; i++)
        if (list.entries.data[i].form == CRIA_AS_TABLE) *size_bytes += cria_tensor_bytes(list.entries.data[i].tensor);
    cria_tensor_list_deinit(&list);
    return status;
}

static cria_status measure(cria_blueprint *blueprint, cria_memory_info *out, cria_error *err) {
    const cria_placement *placement = &blueprint->model->placement;
    CRIA_TRY(cria_fit_all_extras(blueprint, err));
    cria_budget budget;
    CRIA_TRY(cria_budget_measure(blueprint, placement, &budget, err));
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        cria_need need = budget.on[device];
        bool is_host = device == CRIA_HOST;
        if (!is_host && blueprint->model->has_ranks) continue;
        *(is_host ? &out->cpu_bytes : &out->gpu_bytes) += cria_need_total(need);
        *(is_host ? &out->cpu_context_bytes : &out->gpu_context_bytes) += need.cache_bytes + need.step_bytes;
    }
    out->n_ctx = blueprint->n_ctx;
    out->n_ctx_per_sequence = blueprint->cache.max_positions;
    return add_tables(blueprint->graph, &out->cpu_bytes, err);
}

cria_status cria_engine_measure(const cria_model *model, const cria_engine_options *options, cria_memory_info *info,
                                size_t size, cria_error *err) {
    if (!model->backend)
        return cria_fail(err, CRIA_ERR_INVALID, "only this model's vocabulary was loaded, so it cannot be measured");
    cria_memory_info measured = {0};
    cria_blueprint blueprint;
    cria_status status = cria_blueprint_init(&blueprint, model, options, err);
    if (status == CRIA_OK) status = measure(&blueprint, &measured, err);
    cria_blueprint_deinit(&blueprint);
    if (status == CRIA_OK) cria_options_export(info, size, &measured, sizeof measured);
    return status;
}
