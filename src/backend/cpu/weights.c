#include "backend/cpu/weights.h"

#include "backend/cpu/kernels/product_shorts.h"
#include "base/log.h"
#include "base/span.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "base/topology.h"
#include "graph/tensors.h"

#include <stdatomic.h>

/* What a listed tensor became. A table has neither form, nor have halves. */
typedef struct {
    const cria_tensor *tensor;
    bool is_matrix;
    cria_matrix matrix;
    float *floats;
} entry;

struct cria_device_weights {
    cria_cpu_settings settings;
    bool is_rehearsal;
    uint64_t panel_bytes, float_bytes;
    cria_tensor_list list;
    entry *entries; /* One for each of the list's. */
    cria_arena arena;
    cria_region panels;
    CRIA_ARRAY(const cria_tensor *) in_files; /* Those that steps read. */
};

/* ---- Giving the tensors their forms ---- */

static float *decode(cria_arena *arena, const cria_tensor *tensor, bool transposed) {
    size_t n_rows = cria_tensor_n_rows(tensor), len = tensor->shape[0];
    float *floats = cria_arena_alloc(arena, n_rows * len + (transposed ? len : 0), sizeof(float));
    for (size_t row = 0; floats && row < n_rows; row++) {
        float *decoded = floats + (transposed ? n_rows : row) * len;
        cria_tensor_decode(tensor, row, 0, len, decoded);
        for (size_t i = 0; transposed && i < len; i++) floats[i * n_rows + row] = decoded[i];
    }
    return floats;
}

static cria_status add_entries(cria_device_weights *weights, const cria_graph *graph, cria_upload_options options,
                               cria_error *err) {
    CRIA_TRY(cria_tensor_list_init(&weights->list, graph, err));
    weights->entries = cria_arena_alloc(&weights->arena, weights->list.entries.len, sizeof *weights->entries);
    if (!weights->entries) return cria_no_memory(err);
    for (size_t i = 0; i < weights->list.entries.len; i++) {
        cria_listed_tensor listed = weights->list.entries.data[i];
        entry *item = &weights->entries[i];
        *item = (entry){.tensor = listed.tensor, .is_matrix = listed.form == CRIA_AS_MATRIX};
        if (item->is_matrix) {
            item->matrix = cria_matrix_describe(listed.tensor);
            if (options.has_many_rows) cria_matrix_use_shorts(&item->matrix);
            weights->panel_bytes += cria_matrix_bytes(&item->matrix);
        } else if (listed.form == CRIA_AS_HALVES) {
            weights->float_bytes += cria_tensor_bytes(listed.tensor);
        } else if (listed.form != CRIA_AS_TABLE) {
            weights->float_bytes += cria_tensor_n_rows(listed.tensor) * listed.tensor->shape[0] * sizeof(float);
            if (weights->is_rehearsal) continue;
            item->floats = decode(&weights->arena, listed.tensor, listed.form == CRIA_AS_TAPS);
            if (!item->floats) return cria_no_memory(err);
        }
    }
    return CRIA_OK;
}

/* ---- Choosing what stays in memory ---- */

static size_t entry_panel_bytes(const entry *item) {
    return item->is_matrix ? cria_matrix_bytes(&item->matrix) : 0;
}

/* Matrices that do not fit pass through the system's file cache, which then needs its share of the memory. */
static size_t choose_budget(size_t needed_bytes, uint64_t available_bytes) {
    if (needed_bytes <= available_bytes - available_bytes / 16) return needed_bytes;
    cria_log(CRIA_LOG_WARNING,
             "the weights need %.1f GB and %.1f GB of memory is free, so some are read from the file at each step, "
             "which is slow; a smaller type would help (`quant` Q4_0, or cria convert)",
             (double)needed_bytes * 1e-9, (double)available_bytes * 1e-9);
    return available_bytes / 4 * 3;
}

static cria_status place_panels(cria_device_weights *weights, cria_error *err) {
    size_t budget_bytes = choose_budget(weights->panel_bytes, weights->settings.available_bytes), used_bytes = 0;
    if (!cria_region_init(&weights->panels, budget_bytes, CRIA_HUGE_PAGES))
        return cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot reserve %.1f GB for the weights; try `quant` Q4_0",
                         (double)budget_bytes * 1e-9);
    /* Experts come last, as a step reads only a few of them. */
    for (int experts = 0; experts <= 1; experts++)
        for (size_t i = 0; i < weights->list.entries.len; i++) {
            entry *item = &weights->entries[i];
            size_t size_bytes = entry_panel_bytes(item);
            if (!size_bytes || (item->matrix.n_slices > 1) != experts || size_bytes > budget_bytes - used_bytes)
                continue;
            item->matrix.panels = weights->panels.data + used_bytes;
            used_bytes += size_bytes;
        }
    return CRIA_OK;
}

/* ---- Packing ---- */

typedef struct {
    const entry *of;
    size_t index, size_bytes;
} matrix_part;

/* The parts of all matrices share one loop, since a small matrix has too few to keep the threads busy. */
typedef struct {
    CRIA_ARRAY(matrix_part) parts;
    cria_region scratch;
    size_t scratch_bytes; /* Of each thread. */
    cria_progress progress;
    uint64_t total_bytes;
    _Atomic uint64_t done_bytes;
    atomic_bool cancelled;
} packing;

static bool list_parts(packing *job, const cria_device_weights *weights) {
    for (size_t i = 0; i < weights->list.entries.len; i++) {
        const entry *item = &weights->entries[i];
        if (!item->matrix.panels) continue;
        size_t n_parts = cria_matrix_n_parts(&item->matrix), part_bytes = entry_panel_bytes(item) / n_parts;
        for (size_t part = 0; part < n_parts; part++)
            if (!cria_array_push(&job->parts, (matrix_part){item, part, part_bytes})) return false;
        job->total_bytes += n_parts * part_bytes;
        job->scratch_bytes = cria_max(job->scratch_bytes, cria_round_up(cria_matrix_scratch_bytes(&item->matrix), 64));
    }
    return true;
}

static void report_progress(packing *job) {
    if (job->cancelled || !job->progress.report) return;
    job->cancelled = !job->progress.report(job->progress.user, "loading", job->done_bytes, job->total_bytes);
}

static void pack_part(void *context, size_t item, size_t thread) {
    packing *job = context;
    if (thread == 0) report_progress(job);
    if (job->cancelled) return;
    matrix_part part = job->parts.data[item];
    cria_matrix_pack_part(&part.of->matrix, part.of->tensor, part.index,
                          job->scratch.data + thread * job->scratch_bytes);
    job->done_bytes += part.size_bytes;
}

static cria_status pack_panels(const cria_device_weights *weights, cria_upload_options options, cria_error *err) {
    cria_pool *pool;
    CRIA_TRY(cria_pool_create(options.n_threads, &pool, err));
    cria_region_spread(weights->panels, cria_usable_cores(), cria_pool_size(pool));
    packing job = {.progress = options.progress};
    bool ready = list_parts(&job, weights) &&
                 cria_region_init(&job.scratch, cria_pool_size(pool) * job.scratch_bytes, CRIA_SMALL_PAGES);
    if (ready) {
        cria_pool_run_long(pool, job.parts.len, pack_part, &job);
        report_progress(&job);
    }
    cria_region_deinit(&job.scratch);
    cria_free(job.parts.data);
    cria_pool_destroy(pool);
    if (!ready) return cria_no_memory(err);
    return job.cancelled ? cria_fail(err, CRIA_ERR_CANCELLED, "loading was cancelled") : CRIA_OK;
}

/* ---- What stays in the files ---- */

/* Tables are kept from writers. Matrices beyond the budget have no room to be, and nor has a table of n-grams. */
static cria_status settle_with_files(cria_device_weights *weights, cria_error *err) {
    const uint64_t most_kept_bytes = (uint64_t)12 << 30; /* Room for Gemma 4's largest table, in F32. */
    for (size_t i = 0; i < weights->list.entries.len; i++) {
        const entry *item = &weights->entries[i];
        bool stays = !item->floats && !item->matrix.panels && !item->tensor->data;
        bool is_kept = stays && !item->is_matrix && cria_tensor_bytes(item->tensor) <= most_kept_bytes;
        if (is_kept) CRIA_TRY(cria_tensor_keep(item->tensor, err));
        if (stays && !cria_array_push(&weights->in_files, item->tensor)) return cria_no_memory(err);
        CRIA_TRY(cria_tensor_check(item->tensor, err));
    }
    return CRIA_OK;
}

cria_status cria_cpu_weights_check(const cria_device_weights *weights, cria_error *err) {
    for (size_t i = 0; i < weights->in_files.len; i++) CRIA_TRY(cria_tensor_check(weights->in_files.data[i], err));
    return CRIA_OK;
}

/* ---- The interface ---- */

static cria_status take_in(cria_device_weights *weights, cria_upload_options options, cria_error *err) {
    CRIA_TRY(place_panels(weights, err));
    CRIA_TRY(pack_panels(weights, options, err));
    return settle_with_files(weights, err);
}

cria_status cria_cpu_weights_create(const cria_graph *graph, cria_upload_options options, cria_cpu_settings settings,
                                    cria_device_weights **out, cria_error *err) {
    *out = NULL;
    cria_device_weights *weights = cria_calloc(1, sizeof *weights);
    if (!weights) return cria_no_memory(err);
    weights->settings = settings;
    weights->is_rehearsal = options.is_rehearsal;
    cria_status status = add_entries(weights, graph, options, err);
    if (status == CRIA_OK && !options.is_rehearsal) status = take_in(weights, options, err);
    if (status != CRIA_OK) {
        cria_cpu_weights_destroy(weights);
        return status;
    }
    *out = weights;
    return CRIA_OK;
}

void cria_cpu_weights_destroy(cria_device_weights *weights) {
    if (!weights) return;
    cria_region_deinit(&weights->panels);
    cria_arena_deinit(&weights->arena);
    cria_tensor_list_deinit(&weights->list);
    cria_free(weights->in_files.data);
    cria_free(weights);
}

cria_cpu_settings cria_cpu_weights_settings(const cria_device_weights *weights) {
    return weights->settings;
}

bool cria_cpu_weights_are_rehearsal(const cria_device_weights *weights) {
    return weights->is_rehearsal;
}

uint64_t cria_cpu_weights_bytes(const cria_device_weights *weights) {
    return weights->panel_bytes + weights->float_bytes;
}

cria_status cria_cpu_weights_find(const cria_device_weights *weights, const cria_node *node, cria_node_weights *out,
                                  cria_error *err) {
    cria_node_entries found;
    CRIA_TRY(cria_tensor_list_find(&weights->list, node, &found, err));
    *out = (cria_node_weights){0};
    if (node->weight) {
        const entry *weight = &weights->entries[found.weight];
        out->matrix = weight->is_matrix ? &weight->matrix : NULL;
        out->vector = weight->floats;
    }
    if (node->bias) out->bias = weights->entries[found.bias].floats;
    return CRIA_OK;
}
