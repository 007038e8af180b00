#include "load/place.h"

#include "backend/cpu/cpu.h"
#include "backend/devices.h"
#include "backend/ranks/job.h"
#include "backend/ranks/ranks.h"
#include "backend/stages/stages.h"
#include "base/log.h"
#include "base/span.h"
#include "load/assist.h"
#include "load/fit.h"
#include "load/tensor_rules.h"

#include <math.h>
#include <stdio.h>

/* A CPU's products stop being bound by memory at about 8 rows. The figure for GPUs is from data sheets. */
enum { CPU_OVERHEAD_ROWS = 8, GPU_OVERHEAD_ROWS = 256 };

_Static_assert((int)CRIA_MAX_LAYERS <= (int)CRIA_MAX_PLACED_LAYERS, "a placement has room for any model");

/* ---- Devices ---- */

static uint64_t host_free_bytes(uint32_t index) {
    (void)index;
    return cria_job_free_bytes();
}

/* Less some for what the driver takes later: kernels, recorded steps, cuBLAS. */
static uint64_t gpu_free_bytes(uint32_t index) {
    enum { SPARE_BYTES = 1 << 30 };
    cria_device_info gpu;
    if (cria_gpu_backend->describe_device(index, &gpu, NULL) != CRIA_OK) return 0;
    return gpu.free_bytes - cria_min(SPARE_BYTES, gpu.free_bytes / 4);
}

static const cria_device HOST = {&cria_cpu_backend, 0, "CPU", host_free_bytes, .overhead_rows = CPU_OVERHEAD_ROWS};
static const cria_device RANK = {&cria_rank_backend, 0, "rank ", cria_rank_free_bytes,
                                 .overhead_rows = CPU_OVERHEAD_ROWS};

static void add_device(cria_placement *placement, const cria_device *kind, uint32_t index) {
    cria_device *device = &placement->devices[placement->n_devices++];
    *device = *kind;
    device->index = index;
    snprintf(device->name, sizeof device->name, "%.5s%u", kind->name, index);
}

static const cria_device GPU = {NULL, 0, "CUDA", gpu_free_bytes, .overhead_rows = GPU_OVERHEAD_ROWS};

static void add_gpu(cria_placement *placement, uint32_t index) {
    add_device(placement, &GPU, index);
    placement->devices[placement->n_devices - 1].backend = cria_gpu_backend;
}

static cria_status add_named_gpu(cria_placement *placement, cria_str name, uint32_t n_gpus, cria_error *err) {
    for (uint32_t device = CRIA_HOST + 1; device < placement->n_devices; device++)
        if (cria_str_is(name, placement->devices[device].name))
            return cria_fail(err, CRIA_ERR_INVALID, "`devices` names %s twice", placement->devices[device].name);
    for (uint32_t index = 0; index < n_gpus; index++) {
        cria_device_info gpu;
        snprintf(gpu.name, sizeof gpu.name, "%.5s%u", GPU.name, index);
        if (!cria_str_is(name, gpu.name)) continue;
        add_gpu(placement, index);
        return cria_gpu_backend->describe_device(index, &gpu, err);
    }
    return cria_fail(err, CRIA_ERR_INVALID, "there is no GPU \"%.*s\"; the last is %s%u", (int)cria_min(name.len, 100),
                     name.data, GPU.name, n_gpus - 1);
}

/* Adds none, and says why in `why_none`, if none can be used. Asking about a GPU takes memory on it, so those that are
 * not named are left alone. Without names, even unusable ones are listed, so that shares keep their meaning. */
static cria_status add_gpus(cria_placement *placement, cria_str_span names, cria_error *why_none, cria_error *err) {
    uint32_t n_gpus;
    if (cria_gpu_backend->count_devices(&n_gpus, why_none) != CRIA_OK) return CRIA_OK;
    n_gpus = cria_min(n_gpus, CRIA_MAX_DEVICES - 1);
    for (size_t i = 0; i < names.len; i++) CRIA_TRY(add_named_gpu(placement, names.data[i], n_gpus, err));
    cria_device_info gpu;
    bool is_any_usable = false;
    for (uint32_t index = 0; !names.len && index < n_gpus && !is_any_usable; index++)
        is_any_usable = cria_gpu_backend->describe_device(index, &gpu, why_none) == CRIA_OK;
    for (uint32_t index = 0; is_any_usable && index < n_gpus; index++) add_gpu(placement, index);
    return CRIA_OK;
}

/* ---- Shares ---- */

static cria_status check_split(cria_f32_span split, cria_error *err) {
    double total = 0;
    for (size_t i = 0; i < split.len; i++) total += split.data[i] >= 0 ? split.data[i] : NAN;
    if (split.len == 0 || (total > 0 && isfinite(total))) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "`tensor_split` needs shares that are not negative, and not all zero");
}

/* For the devices from `first` on: what the split gives them, or else their free memory. */
static cria_status find_shares(const cria_placement *placement, uint32_t first, cria_f32_span split, double *shares,
                               cria_error *err) {
    uint32_t n_sharing = placement->n_devices - first;
    if (split.len > n_sharing)
        return cria_fail(err, CRIA_ERR_INVALID, "`tensor_split` has %zu shares, but the number of %s is %u", split.len,
                         first == CRIA_HOST ? "ranks" : "GPUs", n_sharing);
    bool is_any = false;
    for (uint32_t i = 0; i < n_sharing; i++) {
        const cria_device *device = &placement->devices[first + i];
        shares[first + i] = !split.len ? (double)device->free_bytes(device->index) : i < split.len ? split.data[i] : 0;
        is_any |= shares[first + i] > 0;
    }
    return is_any ? CRIA_OK : cria_fail(err, CRIA_ERR_NO_MEMORY, "no device has any memory free");
}

/* ---- The three cases ---- */

static cria_status place_on_gpus(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                                 cria_error *err) {
    cria_placement *placement = &model->placement;
    if (cria_job_n_ranks() > 1)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "the ranks of an MPI job run on their CPUs; leave `n_gpu_layers` out");
    double shares[CRIA_MAX_DEVICES] = {0};
    CRIA_TRY(find_shares(placement, CRIA_HOST + 1, options->tensor_split, shares, err));
    for (uint32_t device = 0; device < placement->n_devices; device++)
        if (shares[device] > 0) placement->head = device;
    placement->n_cpu_moe = options->n_cpu_moe;
    CRIA_TRY(cria_tensor_rules_apply(options->tensor_rules, graph, placement, err));
    uint32_t n_with_head = model->info.n_layers + 1;
    if (options->n_gpu_layers == CRIA_WHAT_FITS)
        CRIA_TRY(cria_fit_layers(model, options->engine, shares, placement, err));
    else
        cria_placement_deal(placement, graph, n_with_head - cria_min(options->n_gpu_layers, n_with_head), shares);
    return cria_tensor_rules_check(options->tensor_rules, graph, placement, err);
}

static cria_status place_on_ranks(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                                  cria_error *err) {
    cria_placement *placement = &model->placement;
    if (cria_job_n_ranks() > CRIA_MAX_DEVICES)
        return cria_fail(err, CRIA_ERR_LIMIT, "the job has %u ranks; the limit is %d", cria_job_n_ranks(),
                         CRIA_MAX_DEVICES);
    CRIA_TRY(cria_ranks_gather(cria_hash_for_ranks(&model->source, model->adapters), err));
    model->has_ranks = true;
    snprintf(placement->devices[CRIA_HOST].name, sizeof placement->devices->name, "rank 0");
    for (uint32_t rank = 1; rank < cria_job_n_ranks(); rank++) add_device(placement, &RANK, rank);
    double shares[CRIA_MAX_DEVICES] = {0};
    CRIA_TRY(find_shares(placement, CRIA_HOST, options->tensor_split, shares, err));
    cria_placement_deal(placement, graph, 0, shares);
    return CRIA_OK;
}

static cria_status choose_placement(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                                    cria_error *err) {
    cria_placement *placement = &model->placement;
    *placement = (cria_placement){.devices = {HOST}, .n_devices = 1};
    placement->devices[CRIA_HOST].end_layer = model->info.n_layers;
    CRIA_TRY(check_split(options->tensor_split, err));
    cria_error no_gpu = {0};
    if (options->n_gpu_layers > 0) CRIA_TRY(add_gpus(placement, options->devices, &no_gpu, err));
    if (placement->n_devices > 1) return place_on_gpus(model, graph, options, err);
    if (options->devices.len) cria_log(CRIA_LOG_WARNING, "`devices` has no effect: no GPU is in use");
    if (options->tensor_rules.len) cria_log(CRIA_LOG_WARNING, "`tensor_rules` has no effect: no GPU is in use");
    if (options->n_gpu_layers > 0)
        cria_log(CRIA_LOG_WARNING, "`n_gpu_layers` has no effect, and the model runs on the CPU: %s", no_gpu.message);
    if (cria_job_n_ranks() > 1) return place_on_ranks(model, graph, options, err);
    if (options->n_gpu_layers == 0 && options->tensor_split.len)
        cria_log(CRIA_LOG_WARNING, "`tensor_split` has no effect without `n_gpu_layers` or mpirun");
    return CRIA_OK;
}

static void log_placement(const cria_placement *placement) {
    for (uint32_t device = 0; placement->n_devices > 1 && device < placement->n_devices; device++) {
        const cria_device *owner = &placement->devices[device];
        uint32_t first = cria_placement_first_layer(placement, device);
        const char *head = device == placement->head ? ", and the head" : "";
        if (first < owner->end_layer)
            cria_log(CRIA_LOG_INFO, "%s has layers %u to %u%s", owner->name, first, owner->end_layer - 1, head);
        else if (owner->backend == &cria_rank_backend)
            cria_log(CRIA_LOG_WARNING, "%s has no layers, and will be idle", owner->name);
        else if (*head)
            cria_log(CRIA_LOG_INFO, "%s has only the head", owner->name);
    }
    uint32_t n_kept = 0;
    for (size_t layer = 0; layer < CRIA_COUNT(placement->keeps_experts); layer++)
        n_kept += placement->keeps_experts[layer];
    if (n_kept)
        cria_log(CRIA_LOG_INFO, "`tensor_rules` keeps the experts of %u layer%s on the CPU", n_kept,
                 n_kept == 1 ? "" : "s");
}

cria_status cria_model_place(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                             cria_error *err) {
    const cria_placement *placement = &model->placement;
    CRIA_TRY(choose_placement(model, graph, options, err));
    log_placement(placement);
    model->backend = cria_placement_backend(placement, graph);
    return CRIA_OK;
}
