#include "load/blueprint.h"

#include "base/options.h"
#include "base/span.h"
#include "base/topology.h"
#include "model/model.h"

#include <inttypes.h>

enum {
    MAX_SEQUENCES = 1024,
    MAX_ROWS = 1 << 16,
    MAX_CONTEXT = 1 << 24,
    MAX_CHECKPOINTS = 1024,
    MAX_LOGITS_BYTES = 128 << 20, /* The head runs on as many rows at a time as fit in this. */
};

void cria_engine_options_init(cria_engine_options *options, size_t size) {
    cria_engine_options defaults = {
        .n_sequences = 4,
        .kv_unified = true,
        .n_ubatch = 512,
        .cache_type_k = "i16",
        .cache_type_v = "i16",
        .n_checkpoints = 8,
        .n_draft_max = CRIA_UNLIMITED,
        .cache_dir_bytes = (uint64_t)16 << 30,
    };
    cria_options_export(options, size, &defaults, sizeof defaults);
}

static cria_status check_range(const char *name, uint32_t value, uint32_t low, uint32_t high, cria_error *err) {
    if (value >= low && value <= high) return CRIA_OK;
    cria_status status = value > high ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID;
    return cria_fail(err, status, "%s is %" PRIu32 "; it must be from %" PRIu32 " to %" PRIu32, name, value, low, high);
}

static cria_status find_cache_type(const char *name, cria_type *out, cria_error *err) {
    static const cria_type types[] = {CRIA_TYPE_I16, CRIA_TYPE_F16,  CRIA_TYPE_BF16,
                                      CRIA_TYPE_F32, CRIA_TYPE_Q8_0, CRIA_TYPE_Q4_0};
    *out = types[0];
    if (!name) return CRIA_OK;
    bool is_a_type = cria_type_find(name, out);
    for (size_t i = 0; is_a_type && i < CRIA_COUNT(types); i++)
        if (*out == types[i]) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "the cache type \"%s\" is not supported; use i16, f16, bf16, f32, q8_0 or q4_0", name);
}

static cria_status check_options(const cria_engine_options *options, cria_executor_options *executor, cria_error *err) {
    CRIA_TRY(check_range("the number of sequences (`n_sequences`)", options->n_sequences, 1, MAX_SEQUENCES, err));
    CRIA_TRY(check_range("the number of rows in a step (`n_ubatch`)", options->n_ubatch, 1, MAX_ROWS, err));
    CRIA_TRY(check_range("the context size (`n_ctx`)", options->n_ctx, 0, MAX_CONTEXT, err));
    CRIA_TRY(check_range("the number of checkpoints", options->n_checkpoints, 0, MAX_CHECKPOINTS, err));
    if (options->cache_dir && options->cache_dir_bytes == 0)
        return cria_fail(err, CRIA_ERR_INVALID, "`cache_dir_bytes` is 0; raise it, or leave `cache_dir` out");
    CRIA_TRY(find_cache_type(options->cache_type_k, &executor->key_type, err));
    return find_cache_type(options->cache_type_v, &executor->value_type, err);
}

static uint32_t longest_sequence(const cria_model *model) {
    return cria_min(cria_max(model->info.n_ctx_train, 1), MAX_CONTEXT);
}

static uint32_t context_per_sequence(const cria_blueprint *blueprint, uint32_t n_ctx) {
    uint32_t share = blueprint->asked.kv_unified ? n_ctx : cria_ceil_div(n_ctx, blueprint->asked.n_sequences);
    return cria_min(share, longest_sequence(blueprint->model));
}

/* One whose rows all see each other must fit into a step, beside a row of every reply. */
static uint32_t rows_for_image(const cria_blueprint *blueprint) {
    if (!blueprint->graph->images_are_spans) return 0;
    size_t n_cells = cria_most_cells(&blueprint->model->vision->tower.settings);
    return cria_min(n_cells, blueprint->cache.max_positions) + blueprint->cache.n_sequences;
}

void cria_blueprint_resize(cria_blueprint *blueprint, uint32_t n_ctx, uint32_t max_head_rows) {
    const cria_graph *graph = blueprint->graph;
    blueprint->n_ctx = n_ctx;
    blueprint->max_head_rows = max_head_rows;

    cria_cache_shape *cache = &blueprint->cache;
    cache->max_positions = cria_min(context_per_sequence(blueprint, n_ctx), graph->max_positions);
    cache->n_pages = blueprint->asked.kv_unified
                         ? cria_ceil_div(n_ctx, CRIA_PAGE_LEN)
                         : blueprint->asked.n_sequences * cria_ceil_div(cache->max_positions, CRIA_PAGE_LEN);
    blueprint->n_ubatch = cria_max(blueprint->asked.n_ubatch, graph->is_encoder ? cache->max_positions : 0);
    cache->max_rows = cria_max(blueprint->n_ubatch, rows_for_image(blueprint));

    cria_executor_options *executor = &blueprint->executor;
    executor->max_rows = cache->max_rows;
    executor->max_outputs = cria_min(cache->max_rows, max_head_rows);
    executor->max_runs = 2 * cache->n_sequences;
    executor->max_positions = cache->max_positions;
    executor->n_pages[CRIA_POOL_FULL] = cache->n_pages;
    executor->n_pages[CRIA_POOL_WINDOW] = cria_cache_n_window_pages(*cache);
    executor->n_state_slots = cria_cache_n_state_slots(*cache);
}

cria_executor_options cria_blueprint_draft_executor(const cria_blueprint *blueprint, cria_executor *target) {
    uint32_t n_sequences = blueprint->cache.n_sequences;
    cria_executor_options options = blueprint->executor;
    options.max_outputs = n_sequences * cria_max(1, blueprint->draft_block_rows);
    options.max_rows = options.max_outputs + n_sequences * CRIA_PAGE_LEN;
    options.n_pages[CRIA_POOL_WINDOW] = options.n_pages[CRIA_POOL_FULL];
    options.n_state_slots += n_sequences;
    options.companion = target;
    return options;
}

static cria_status check_vocabulary(const cria_model *model, const cria_graph *graph, cria_error *err) {
    size_t n_vocab = model->info.n_vocab, n_logits = cria_width(graph, graph->outputs[CRIA_OUTPUT_LOGITS]);
    if (graph->n_tokens >= n_vocab && (n_logits == 0 || n_logits == n_vocab)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT, "the tokenizer has %zu tokens, but the weights are for %zu", n_vocab,
                     graph->n_tokens < n_vocab ? graph->n_tokens : n_logits);
}

static cria_status add_target(cria_blueprint *blueprint, cria_error *err) {
    const cria_model *model = blueprint->model;
    size_t n_image_parts = model->vision ? model->vision->n_parts : 0;
    CRIA_TRY(cria_model_build_seeing_graph(model->source.checkpoint, n_image_parts, &blueprint->graph, err));
    CRIA_TRY(cria_adapters_apply(model->adapters, blueprint->graph, err));
    const cria_graph *graph = blueprint->graph;
    CRIA_TRY(check_vocabulary(model, graph, err));
    blueprint->cache.window = cria_min(graph->window, MAX_CONTEXT);
    blueprint->cache.recurrent = graph->state_len > 0;
    return CRIA_OK;
}

/* Opens a neural drafter, and adds what it needs to the target's graph and cache. */
static cria_status add_drafter(cria_blueprint *blueprint, cria_error *err) {
    cria_graph *graph = blueprint->graph;
    cria_drafting asked = blueprint->drafting;
    cria_draft_options wanted = {asked.path, asked.model_type, blueprint->asked.draft_quant,
                                 cria_min(context_per_sequence(blueprint, blueprint->n_ctx), graph->max_positions)};
    CRIA_TRY(cria_draft_model_open(&blueprint->drafter, blueprint->model, graph, wanted, err));
    const cria_draft_graphs *parts = &blueprint->drafter.parts;
    if (parts->method == CRIA_DRAFT_BY_BLOCK) {
        blueprint->draft_block_rows = cria_min(parts->block_len, asked.max_len + !parts->guesses_ahead);
        uint32_t n_guesses = blueprint->draft_block_rows - !parts->guesses_ahead;
        if (asked.min_len > n_guesses)
            return cria_fail(err, CRIA_ERR_INVALID,
                             "the drafter's block holds %" PRIu32 " guesses; lower `n_draft_min` to that", n_guesses);
    }
    blueprint->cache.looks_ahead = parts->method == CRIA_DRAFT_BY_FEATURES;
    blueprint->cache.recurrent |= parts->graphs[CRIA_DRAFT_DECODER]->state_len > 0;
    for (size_t i = 0; i < parts->n_taps; i++) cria_graph_export(graph, parts->taps[i], cria_draft_tapped_rows(parts));
    return cria_graph_finish(graph, err);
}

static void drop_graphs(cria_blueprint *blueprint) {
    cria_draft_model_close(&blueprint->drafter);
    cria_graph_destroy(blueprint->graph);
    blueprint->graph = NULL;
    blueprint->draft_block_rows = 0;
    blueprint->cache.looks_ahead = false;
}

static cria_status build_graphs(cria_blueprint *blueprint, cria_error *err) {
    drop_graphs(blueprint);
    CRIA_TRY(add_target(blueprint, err));
    return blueprint->drafting.uses_model ? add_drafter(blueprint, err) : CRIA_OK;
}

static uint32_t most_head_rows(const cria_graph *graph, uint32_t n_sequences) {
    size_t logits_bytes = cria_width(graph, graph->outputs[CRIA_OUTPUT_LOGITS]) * sizeof(float);
    return logits_bytes && !graph->is_encoder ? cria_max(MAX_LOGITS_BYTES / logits_bytes, n_sequences) : CRIA_UNLIMITED;
}

cria_status cria_blueprint_init(cria_blueprint *blueprint, const cria_model *model, const cria_engine_options *options,
                                cria_error *err) {
    *blueprint = (cria_blueprint){0};
    cria_engine_options given;
    cria_engine_options_init(&given, sizeof given);
    CRIA_TRY(cria_options_import(&given, sizeof given, options, "cria_engine_options", err));
    cria_drafting drafting;
    CRIA_TRY(cria_drafting_read(&model->info, &given, &drafting, err));
    /* An encoder's texts are short and many, so each sequence gets a whole context there too. */
    size_t n_contexts = given.kv_unified && model->info.generates ? 1 : given.n_sequences;
    uint32_t n_ctx = given.n_ctx ? given.n_ctx : cria_min(n_contexts * longest_sequence(model), MAX_CONTEXT);
    /* So that a new prompt need not take the place of a reply. */
    bool has_spare_place = model->info.generates && given.n_sequences > 1;
    *blueprint = (cria_blueprint){
        .model = model,
        .asked = given,
        .drafting = drafting,
        .n_ctx = n_ctx,
        .cache = {.n_sequences = given.n_sequences + has_spare_place,
                  .n_checkpoints = given.n_checkpoints,
                  .tentative = drafting.max_len > 0},
        .executor.n_threads = given.n_threads ? given.n_threads : cria_default_threads(),
    };
    CRIA_TRY(check_options(&given, &blueprint->executor, err));
    CRIA_TRY(build_graphs(blueprint, err));
    cria_blueprint_resize(blueprint, n_ctx, most_head_rows(blueprint->graph, blueprint->cache.n_sequences));
    return CRIA_OK;
}

cria_status cria_blueprint_set_drafting(cria_blueprint *blueprint, cria_drafting drafting, cria_error *err) {
    blueprint->drafting = drafting;
    CRIA_TRY(build_graphs(blueprint, err));
    cria_blueprint_resize(blueprint, blueprint->n_ctx, blueprint->max_head_rows);
    return CRIA_OK;
}

cria_status cria_blueprint_export_tuning_taps(cria_blueprint *blueprint, size_t *d_features, cria_error *err) {
    cria_value taps[CRIA_N_TUNED_TAPS];
    cria_tuned_taps(blueprint->graph, taps);
    *d_features = 0;
    for (size_t i = 0; i < CRIA_COUNT(taps); i++) {
        cria_graph_export(blueprint->graph, taps[i], CRIA_ROWS_OUTPUT);
        *d_features += cria_width(blueprint->graph, taps[i]);
    }
    return cria_graph_finish(blueprint->graph, err);
}

void cria_blueprint_deinit(cria_blueprint *blueprint) {
    drop_graphs(blueprint);
    *blueprint = (cria_blueprint){0};
}
