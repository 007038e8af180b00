#include "backend/cuda/weights.h"

#include "backend/cuda/cuda.h"
#include "backend/cuda/device.h"
#include "backend/cuda/layout.h"
#include "base/span.h"
#include "base/thread_pool.h"

enum { ALIGNMENT = 256, STAGING_BYTES = 16 << 20 };

typedef struct {
    cria_cuda_packing packing;
    size_t offset;
} entry;

struct cria_device_weights {
    cria_cuda_link link;
    CRIA_ARRAY(entry) entries;
    uint8_t *memory;
    size_t size_bytes;
};

/* ---- Listing the tensors ---- */

static bool takes_floats(const cria_node *node) {
    return node->op != CRIA_OP_EMBED && node->op != CRIA_OP_LINEAR && node->op != CRIA_OP_EXPERT_LINEAR;
}

static const entry *find_entry(const cria_device_weights *weights, const cria_tensor *tensor, bool as_floats) {
    for (size_t i = 0; tensor && i < weights->entries.len; i++) {
        const entry *item = &weights->entries.data[i];
        if (item->packing.tensor == tensor && item->packing.as_floats == as_floats) return item;
    }
    return NULL;
}

static bool add_entry(cria_device_weights *weights, const cria_tensor *tensor, bool as_floats) {
    if (!tensor || find_entry(weights, tensor, as_floats)) return true;
    entry added = {cria_cuda_packing_of(tensor, as_floats), weights->size_bytes};
    size_t size_bytes = added.packing.header_bytes + added.packing.n_parts * added.packing.part_bytes;
    weights->size_bytes += cria_round_up(size_bytes, ALIGNMENT);
    return cria_array_push(&weights->entries, added);
}

/* False when memory runs out. */
static bool add_entries(cria_device_weights *weights, const cria_graph *graph) {
    for (size_t id = 1; id < graph->nodes.len; id++) {
        const cria_node *node = &graph->nodes.data[id];
        if (!cria_cuda_is_needed(node)) continue;
        if (!add_entry(weights, node->weight, takes_floats(node)) || !add_entry(weights, node->bias, true))
            return false;
    }
    return true;
}

uint64_t cria_cuda_weight_bytes(const cria_graph *graph) {
    cria_device_weights weights = {0};
    bool is_listed = add_entries(&weights, graph);
    cria_free(weights.entries.data);
    return is_listed ? weights.size_bytes : UINT64_MAX / 2; /* What cannot even be listed does not fit. */
}

static cria_status check_types(const cria_device_weights *weights, cria_error *err) {
    for (size_t i = 0; i < weights->entries.len; i++) {
        const cria_tensor *tensor = weights->entries.data[i].packing.tensor;
        const cria_type_info *type = cria_type_describe(tensor->type);
        if (type->block_len == 1 && tensor->type != CRIA_TYPE_F32 && !cria_cuda_has_panels(tensor->type))
            return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                             "tensor %s has type %s, but weights must be floats or quantised", tensor->name,
                             type->name);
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

static cria_status upload_entry(upload *job, const entry *item, cria_error *err) {
    const cria_cuda_link *link = &job->weights->link;
    const cria_cuda_packing *packing = job->packing = &item->packing;
    if (packing->header_bytes) {
        cria_cuda_plain_matrix header;
        cria_cuda_pack_header(packing->tensor, &header);
        link->driver->write(link->queue, job->weights->memory + item->offset, &header, sizeof header);
    }
    size_t at_once = job->staging_bytes / packing->part_bytes;
    for (job->first_part = 0; job->first_part < packing->n_parts; job->first_part += at_once) {
        size_t offset = item->offset + packing->header_bytes + job->first_part * packing->part_bytes;
        size_t n_parts = cria_min(at_once, packing->n_parts - job->first_part);
        CRIA_TRY(report_progress(job, offset, err));
        cria_pool_run(job->pool, n_parts, pack_part, job);
        link->driver->write(link->queue, job->weights->memory + offset, job->staging, n_parts * packing->part_bytes);
    }
    cria_tensor_release(packing->tensor, 0, cria_tensor_n_rows(packing->tensor));
    return cria_cuda_link_wait(link, err);
}

static cria_status upload_entries(const cria_device_weights *weights, cria_upload_options options, cria_error *err) {
    upload job = {weights, options.progress, .staging_bytes = cria_min(STAGING_BYTES, weights->size_bytes)};
    CRIA_TRY(cria_pool_create(options.n_threads, &job.pool, err));
    for (size_t i = 0; i < weights->entries.len; i++) {
        const cria_cuda_packing *packing = &weights->entries.data[i].packing;
        job.staging_bytes = cria_max(job.staging_bytes, packing->part_bytes);
        job.scratch_bytes = cria_max(job.scratch_bytes, cria_round_up(cria_tensor_row_bytes(packing->tensor), 64));
    }
    job.staging = cria_malloc(job.staging_bytes, 1);
    job.scratch = cria_malloc(cria_pool_size(job.pool), job.scratch_bytes);
    cria_status status = job.staging && job.scratch ? CRIA_OK : cria_no_memory(err);
    for (size_t i = 0; status == CRIA_OK && i < weights->entries.len; i++)
        status = upload_entry(&job, &weights->entries.data[i], err);
    if (status == CRIA_OK) status = report_progress(&job, weights->size_bytes, err);
    cria_free(job.scratch);
    cria_free(job.staging);
    cria_pool_destroy(job.pool);
    return status;
}

/* ---- The interface ---- */

static cria_status init_weights(cria_device_weights *weights, const cria_graph *graph, cria_upload_options options,
                                cria_error *err) {
    if (!add_entries(weights, graph)) return cria_no_memory(err);
    CRIA_TRY(check_types(weights, err));
    CRIA_TRY(cria_cuda_link_open(&weights->link, options.device, err));
    CRIA_TRY(cria_cuda_allocate(&weights->link, weights->size_bytes, "the weights",
                                "put fewer layers on it (-ngl), or use a smaller type", &weights->memory, err));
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
    cria_free(weights->entries.data);
    cria_free(weights);
}

uint32_t cria_cuda_weights_device(const cria_device_weights *weights) {
    return weights->link.device;
}

bool cria_cuda_weights_find(const cria_device_weights *weights, const cria_node *node, cria_cuda_node_weights *out) {
    const entry *weight = find_entry(weights, node->weight, takes_floats(node));
    const entry *bias = find_entry(weights, node->bias, true);
    *out = (cria_cuda_node_weights){weight ? weights->memory + weight->offset : NULL,
                                    bias ? (const float *)(weights->memory + bias->offset) : NULL};
    return (weight || !node->weight) && (bias || !node->bias);
}
