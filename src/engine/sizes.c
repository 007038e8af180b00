#include "engine/sizes.h"

#include "base/log.h"
#include "base/span.h"
#include "base/system.h"
#include "model/model.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_SEQUENCES = 1024,
    MAX_ROWS = 1 << 16,
    MAX_CONTEXT = 1 << 24,
    MAX_CHECKPOINTS = 1024,
    SMALLEST_DEFAULT_CONTEXT = 512,
    MAX_LOGITS_BYTES = 128 << 20, /* The head runs on as many rows at a time as fit in this. */
};

/* Of the available memory. The rest is for a step's values, for requests and for other programs. */
static const double DEFAULT_CACHE_SHARE = 0.7, SHARE_BESIDE_A_DRAFTER = 0.45;

static cria_status check_range(const char *name, uint32_t value, uint32_t low, uint32_t high, cria_error *err) {
    if (value >= low && value <= high) return CRIA_OK;
    cria_status status = value > high ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID;
    return cria_fail(err, status, "%s is %" PRIu32 "; it must be from %" PRIu32 " to %" PRIu32, name, value, low, high);
}

static cria_status find_cache_type(const char *name, cria_type *out, cria_error *err) {
    *out = CRIA_TYPE_F16;
    if (!name ||
        (cria_type_find(name, out) && (*out == CRIA_TYPE_F32 || *out == CRIA_TYPE_F16 || *out == CRIA_TYPE_Q8_0)))
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the cache type \"%s\" is not supported; use f32, f16 or q8_0", name);
}

static cria_status check_options(const cria_engine_options *options, cria_executor_options *executor, cria_error *err) {
    CRIA_TRY(check_range("the number of sequences (-np)", options->n_sequences, 1, MAX_SEQUENCES, err));
    CRIA_TRY(check_range("the number of rows in a step (-ub)", options->n_ubatch, 1, MAX_ROWS, err));
    CRIA_TRY(check_range("the context size (-c)", options->n_ctx, 0, MAX_CONTEXT, err));
    CRIA_TRY(check_range("the number of checkpoints", options->n_checkpoints, 0, MAX_CHECKPOINTS, err));
    CRIA_TRY(find_cache_type(options->cache_type_k, &executor->key_type, err));
    return find_cache_type(options->cache_type_v, &executor->value_type, err);
}

static uint32_t longest_sequence(const cria_model *model) {
    return cria_min(cria_max(model->info.n_ctx_train, 1), MAX_CONTEXT);
}

static uint32_t share_of_context(const cria_engine_options *options, uint32_t n_ctx) {
    return options->kv_unified ? n_ctx : cria_ceil_div(n_ctx, options->n_sequences);
}

static uint32_t context_per_sequence(const cria_model *model, const cria_engine_options *options, uint32_t n_ctx) {
    return cria_min(share_of_context(options, n_ctx), longest_sequence(model));
}

/* Fills in all that follows from sizes->n_ctx. */
static void derive_sizes(const cria_model *model, const cria_graph *graph, const cria_engine_options *options,
                         cria_engine_sizes *sizes) {
    cria_cache_shape *cache = &sizes->cache;
    cache->max_positions = cria_min(context_per_sequence(model, options, sizes->n_ctx), graph->max_positions);
    cache->n_pages = options->kv_unified ? cria_ceil_div(sizes->n_ctx, CRIA_PAGE_LEN)
                                         : options->n_sequences * cria_ceil_div(cache->max_positions, CRIA_PAGE_LEN);
    cache->n_sequences = options->n_sequences;
    cache->max_rows = graph->is_encoder ? cria_max(options->n_ubatch, cache->max_positions) : options->n_ubatch;
    cache->n_checkpoints = options->n_checkpoints;
    cache->window = cria_min(graph->window, MAX_CONTEXT);
    cache->recurrent = graph->state_len > 0;

    cria_executor_options *executor = &sizes->executor;
    size_t logits_bytes = cria_width(graph, graph->outputs[CRIA_OUTPUT_LOGITS]) * sizeof(float);
    size_t max_outputs =
        logits_bytes && !graph->is_encoder ? cria_max(MAX_LOGITS_BYTES / logits_bytes, options->n_sequences) : SIZE_MAX;
    executor->max_rows = cache->max_rows;
    executor->max_outputs = cria_min(cache->max_rows, max_outputs);
    executor->max_runs = 2 * options->n_sequences;
    executor->max_positions = cache->max_positions;
    executor->n_pages[CRIA_POOL_FULL] = cache->n_pages;
    executor->n_pages[CRIA_POOL_WINDOW] = cria_cache_n_window_pages(*cache);
    executor->n_state_slots = cria_cache_n_state_slots(*cache);
}

/* One device's part of the cache. */
typedef struct {
    const char *device;
    double needed_bytes, free_bytes;
} cache_part;

/* The one that takes the largest share of its device's free memory. */
static cache_part tightest_part(const cria_placement *placement, const cria_graph *graph,
                                const cria_executor_options *executor, const double *free_bytes) {
    cache_part tightest = {.free_bytes = 1};
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        cache_part part = {placement->devices[device].name,
                           cria_placement_cache_bytes(placement, graph, device, executor), free_bytes[device]};
        if (part.needed_bytes * tightest.free_bytes > tightest.needed_bytes * part.free_bytes) tightest = part;
    }
    return tightest;
}

/* Halves a default context until its cache fits. One that was asked for is never changed. */
static cria_status fit_to_memory(const cria_model *model, const cria_graph *graph, const cria_engine_options *options,
                                 cria_engine_sizes *sizes, cria_error *err) {
    const cria_placement *placement = &model->placement;
    double free_bytes[CRIA_MAX_DEVICES] = {0};
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        const cria_device *d = &placement->devices[device];
        /* Merely asking a GPU takes some of its memory. */
        if (device == CRIA_HOST || device == placement->head ||
            d->end_layer > cria_placement_first_layer(placement, device))
            free_bytes[device] = (double)d->free_bytes(d->index);
        /* The estimate errs on the high side, so it claims half at most, and nothing of a context that was asked for.
         */
        double step_bytes =
            options->n_ctx ? 0 : cria_placement_large_step_bytes(placement, graph, device, options->n_ubatch);
        free_bytes[device] -= fmin(step_bytes, free_bytes[device] / 2);
    }
    double share = options->draft_path ? SHARE_BESIDE_A_DRAFTER : DEFAULT_CACHE_SHARE;
    uint32_t wanted = sizes->n_ctx;
    cache_part part;
    for (;; sizes->n_ctx /= 2) {
        derive_sizes(model, graph, options, sizes);
        part = tightest_part(placement, graph, &sizes->executor, free_bytes);
        bool can_shrink = options->n_ctx == 0 && sizes->cache.max_positions >= 2 * SMALLEST_DEFAULT_CONTEXT;
        if (!can_shrink || part.needed_bytes <= share * part.free_bytes) break;
    }
    if (part.needed_bytes > part.free_bytes)
        return cria_fail(err, CRIA_ERR_NO_MEMORY,
                         "a cache of %" PRIu32 " tokens needs %.0f MiB, and %.0f MiB are free (%s); "
                         "lower -c or -np, or use -ctk q8_0 -ctv q8_0",
                         sizes->n_ctx, part.needed_bytes * 0x1p-20, part.free_bytes * 0x1p-20, part.device);
    if (sizes->n_ctx < wanted)
        cria_log(CRIA_LOG_INFO,
                 "the context is %" PRIu32 " tokens, not the model's %" PRIu32 ", to fit in memory; -c sets it",
                 sizes->n_ctx, wanted);
    return CRIA_OK;
}

static cria_status check_vocabulary(const cria_model *model, const cria_graph *graph, cria_error *err) {
    size_t n_vocab = model->info.n_vocab, n_logits = cria_width(graph, graph->outputs[CRIA_OUTPUT_LOGITS]);
    if (graph->n_tokens >= n_vocab && (n_logits == 0 || n_logits == n_vocab)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT, "the tokenizer has %zu tokens, but the weights are for %zu", n_vocab,
                     graph->n_tokens < n_vocab ? graph->n_tokens : n_logits);
}

cria_status cria_engine_choose_sizes(const cria_model *model, const cria_engine_options *options, uint32_t max_draft,
                                     cria_engine_sizes *sizes, cria_graph **graph, cria_error *err) {
    /* An encoder's texts are short and many, so each sequence gets a whole context there too. */
    size_t n_contexts = options->kv_unified && model->info.generates ? 1 : options->n_sequences;
    *sizes = (cria_engine_sizes){
        .n_ctx = options->n_ctx ? options->n_ctx : cria_min(n_contexts * longest_sequence(model), MAX_CONTEXT),
        .cache.tentative = max_draft > 0,
        .executor.n_threads = options->n_threads ? options->n_threads : cria_default_threads(),
    };
    CRIA_TRY(check_options(options, &sizes->executor, err));
    uint32_t wanted = context_per_sequence(model, options, sizes->n_ctx);
    CRIA_TRY(cria_model_build_graph(model->source.checkpoint, wanted, graph, err));
    CRIA_TRY(check_vocabulary(model, *graph, err));
    CRIA_TRY(fit_to_memory(model, *graph, options, sizes, err));
    if (options->n_ctx && sizes->cache.max_positions < share_of_context(options, options->n_ctx))
        cria_log(CRIA_LOG_INFO,
                 "one sequence holds at most %" PRIu32 " tokens, the length that the model was trained for",
                 sizes->cache.max_positions);
    if (sizes->cache.max_positions == wanted) return CRIA_OK;
    cria_graph_destroy(*graph);
    *graph = NULL;
    return cria_model_build_graph(model->source.checkpoint, sizes->cache.max_positions, graph, err);
}
