#include "backend/cuda/weights.h"

#include "backend/cuda/device.h"
#include "backend/cuda/layout.h"
#include "base/log.h"
#include "base/span.h"
#include "base/thread_pool.h"
#include "graph/tensors.h"

enum { ALIGNMENT = 256, STAGING_BYTES = 16 << 20 };

typedef struct {
    cria_cuda_packing packing;
    size_t offset;
} entry;

struct cria_device_weights {
    cria_cuda_link link;
    cria_tensor_list list;
    entry *entries; /* One for each of the list's. */
    uint8_t *memory;
    size_t size_bytes;
    bool is_rehearsal;
};

/* ---- Giving the tensors their places ---- */

static cria_status add_entries(cria_device_weights *weights, const cria_graph *graph, cria_error *err) {
    CRIA_TRY(cria_tensor_list_init(&weights->list, graph, err));
    weights->entries = cria_calloc(weights->list.entries.len, sizeof *weights->entries);
    if (!weights->entries) return cria_no_memory(err);
    for (size_t i = 0; i < weights->list.entries.len; i++) {
        cria_listed_tensor listed = weights->list.entries.data[i];
        bool as_floats = listed.form != CRIA_AS_TABLE && listed.form != CRIA_AS_MATRIX;
        cria_cuda_packing packing = cria_cuda_packing_of(listed.tensor, as_floats);
        weights->entries[i] = (entry){packing, weights->size_bytes};
        weights->size_bytes += cria_round_up(packing.header_bytes + packing.n_parts * packing.part_bytes, ALIGNMENT);
    }
    return CRIA_OK;
}

/* ---- Uploading: the threads pack as many parts as the staging memory holds, and then these cross the bus ---- */

typedef struct {
    const cria_device_weights *weights;
    cria_progress progress;
    cria_pool *pool;
    uint8_t *staging, *scratch;
    size_t staging_bytes, scratch_bytes; /* The second is each thread's. */
    const cria_cuda_packing *packing;
    size_t first_part;
} upload;

static void pack_part(void *context, size_t item, size_t thread) {
    const upload *job = context;
    cria_cuda_pack_part(job->packing, job->first_part + item, job->scratch + thread * job->scratch_bytes,
                        job->staging + item * job->packing->part_bytes);
}

static cria_status report_progress(const upload *job, size_t done_bytes, cria_error *err) {
    if (!job->progress.report ||
        job->progress.report(job->progress.user, "loading", done_bytes, job->weights->size_bytes))
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CANCELLED, "loading was cancelled");
}

static cria_status send_staged(const upload *job, size_t offset, size_t size_bytes, cria_error *err) {
    const cria_cuda_link *link = &job->weights->link;
    link->driver->write(link->queue, job->weights->memory + offset, job->staging, size_bytes);
    return cria_cuda_link_wait(link, err);
}

static cria_status upload_entry(upload *job, const entry *item, cria_error *err) {
    const cria_cuda_packing *packing = job->packing = &item->packing;
    if (packing->header_bytes) {
        cria_cuda_pack_header(packing->tensor, job->staging);
        CRIA_TRY(send_staged(job, item->offset, packing->header_bytes, err));
    }
    size_t at_once = job->staging_bytes / packing->part_bytes;
    for (job->first_part = 0; job->first_part < packing->n_parts; job->first_part += at_once) {
        size_t offset = item->offset + packing->header_bytes + job->first_part * packing->part_bytes;
        size_t n_parts = cria_min(at_once, packing->n_parts - job->first_part);
        CRIA_TRY(report_progress(job, offset, err));
        cria_pool_run(job->pool, n_parts, pack_part, job);
        CRIA_TRY(send_staged(job, offset, n_parts * packing->part_bytes, err));
    }
    return cria_tensor_check(packing->tensor, err);
}

static cria_status upload_entries(const cria_device_weights *weights, cria_upload_options options, cria_error *err) {
    upload job = {weights, options.progress, .staging_bytes = cria_min(STAGING_BYTES, weights->size_bytes)};
    CRIA_TRY(cria_pool_create(options.n_threads, &job.pool, err));
    for (size_t i = 0; i < weights->list.entries.len; i++) {
        const cria_cuda_packing *packing = &weights->entries[i].packing;
        job.staging_bytes = cria_max(job.staging_bytes, packing->part_bytes);
        job.scratch_bytes = cria_max(job.scratch_bytes, cria_round_up(cria_tensor_row_bytes(packing->tensor), 64));
    }
    job.staging = cria_malloc(job.staging_bytes, 1);
    job.scratch = cria_malloc(cria_pool_size(job.pool), job.scratch_bytes);
    cria_status status = job.staging && job.scratch ? CRIA_OK : cria_no_memory(err);
    for (size_t i = 0; status == CRIA_OK && i < weights->list.entries.len; i++)
        status = upload_entry(&job, &weights->entries[i], err);
    if (status == CRIA_OK) status = report_progress(&job, weights->size_bytes, err);
    cria_free(job.scratch);
    cria_free(job.staging);
    cria_pool_destroy(job.pool);
    return status;
}

/* ---- The interface ---- */

static void warn_of_old_code(const cria_cuda_properties *gpu) {
    if (gpu->code_capability / 10 >= gpu->capability / 10) return;
    cria_log(CRIA_LOG_WARNING,
             "%s has compute capability %d.%d, but the plug-in's newest code for it is for %d.%d, which may be slower; "
             "see CRIA_CUDA_ARCHITECTURES in docs/gpu.md",
             gpu->name, gpu->capability / 10, gpu->capability % 10, gpu->code_capability / 10,
             gpu->code_capability % 10);
}

static cria_status init_weights(cria_device_weights *weights, const cria_graph *graph, cria_upload_options options,
                                cria_error *err) {
    CRIA_TRY(add_entries(weights, graph, err));
    weights->is_rehearsal = options.is_rehearsal;
    if (options.is_rehearsal) return cria_cuda_link_find(&weights->link, options.device, err);
    CRIA_TRY(cria_cuda_link_open(&weights->link, options.device, err));
    warn_of_old_code(&weights->link.properties);
    CRIA_TRY(cria_cuda_allocate(&weights->link, weights->size_bytes, "the weights",
                                "put fewer layers on it (`n_gpu_layers`), or use a smaller type", &weights->memory,
                                err));
    return upload_entries(weights, options, err);
}

cria_status cria_cuda_weights_create(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                                     cria_error *err) {
    *out = NULL;
    cria_device_weights *weights = cria_calloc(1, sizeof *weights);
    if (!weights) return cria_no_memory(err);
    cria_status status = init_weights(weights, graph, options, err);
    if (status == CRIA_OK)
        *out = weights;
    else
        cria_cuda_weights_destroy(weights);
    return status;
}

void cria_cuda_weights_destroy(cria_device_weights *weights) {
    if (!weights) return;
    cria_cuda_release(&weights->link, weights->memory);
    cria_cuda_link_close(&weights->link);
    cria_free(weights->entries);
    cria_tensor_list_deinit(&weights->list);
    cria_free(weights);
}

cria_cuda_weights_info cria_cuda_weights_describe(const cria_device_weights *weights) {
    return (cria_cuda_weights_info){weights->link.device, weights->size_bytes, weights->is_rehearsal};
}

cria_status cria_cuda_weights_find(const cria_device_weights *weights, const cria_node *node,
                                   cria_cuda_node_weights *out, cria_error *err) {
    cria_node_entries found;
    CRIA_TRY(cria_tensor_list_find(&weights->list, node, &found, err));
    *out = (cria_cuda_node_weights){0};
    if (weights->is_rehearsal) return CRIA_OK;
    if (node->weight) out->weight = weights->memory + weights->entries[found.weight].offset;
    if (node->bias) out->bias = (const float *)(weights->memory + weights->entries[found.bias].offset);
    return CRIA_OK;
}
