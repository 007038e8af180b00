#include "load/fit.h"

#include "base/log.h"
#include "base/span.h"
#include "load/budget.h"

#include <inttypes.h>

/* A default context is halved to no less than the first, and layers go to a GPU only while the second fits too. */
enum { SMALLEST_CONTEXT = 512, USEFUL_CONTEXT = 4096 };

/* There is an archive for each sequence that can run, within these bounds. */
enum { FEWEST_ARCHIVES = 8, MOST_ARCHIVES = 64 };

/* What cria sizes by itself takes at most this much of the free memory. The rest is for requests and other programs. */
static const double SHARE = 0.7;
/* Enough for what the budget leaves out, where that share is too small a margin. */
static const double UNCOUNTED_BYTES = 64 << 20;

static uint64_t free_bytes_of(const cria_placement *placement, uint32_t device) {
    return placement->devices[device].free_bytes(placement->devices[device].index);
}

static bool is_idle(cria_need need) {
    return need.step_bytes == 0;
}

/* The free memory that an engine wants beside the model's and the drafter's weights. */
static double room_for(const cria_blueprint *blueprint, cria_need need) {
    return (double)need.tower_bytes + (double)(need.step_bytes + need.archive_bytes) / SHARE +
           (double)need.cache_bytes / (blueprint->asked.n_ctx ? 1 : SHARE);
}

/* ---- Shrinking a blueprint. Each is false, with nothing changed, if it can go no further. ---- */

static bool halve_context(cria_blueprint *blueprint) {
    if (blueprint->cache.max_positions < 2 * SMALLEST_CONTEXT) return false;
    cria_blueprint_resize(blueprint, blueprint->n_ctx / 2, blueprint->max_head_rows);
    return true;
}

/* Steps with more outputs than that become several. */
static bool halve_head(cria_blueprint *blueprint) {
    uint32_t n_rows = blueprint->executor.max_outputs / 2;
    if (blueprint->max_head_rows == CRIA_UNLIMITED || n_rows < blueprint->cache.n_sequences) return false;
    cria_blueprint_resize(blueprint, blueprint->n_ctx, n_rows);
    return true;
}

/* The larger of the two goes first. */
static bool shrink(cria_blueprint *blueprint, cria_need tightest, bool has_head) {
    uint64_t logits_bytes = (uint64_t)blueprint->executor.max_outputs * blueprint->model->info.n_vocab * sizeof(float);
    if (has_head && logits_bytes > tightest.cache_bytes && halve_head(blueprint)) return true;
    return (!blueprint->asked.n_ctx && halve_context(blueprint)) || (has_head && halve_head(blueprint));
}

/* ---- Before the weights are loaded ---- */

static bool fits_on_gpus(const cria_blueprint *blueprint, const cria_placement *placement, const cria_budget *budget) {
    for (uint32_t device = CRIA_HOST + 1; device < placement->n_devices; device++) {
        cria_need need = budget->on[device];
        double bytes = (double)(need.weight_bytes + need.draft_weight_bytes) + room_for(blueprint, need);
        if (!is_idle(need) && bytes > (double)free_bytes_of(placement, device)) return false;
    }
    return true;
}

static cria_status deal_what_fits(cria_blueprint *blueprint, const double *shares, cria_placement *placement,
                                  cria_error *err) {
    while (!blueprint->asked.n_ctx && blueprint->n_ctx >= 2 * USEFUL_CONTEXT && halve_context(blueprint)) {
    }
    for (uint32_t first_layer = 0; first_layer <= blueprint->model->info.n_layers; first_layer++) {
        cria_placement_deal(placement, blueprint->graph, first_layer, shares);
        cria_budget budget;
        CRIA_TRY(cria_budget_measure(blueprint, placement, &budget, err));
        if (fits_on_gpus(blueprint, placement, &budget)) return CRIA_OK;
    }
    cria_log(CRIA_LOG_WARNING, "no part of the model fits in the GPU's free memory, so it runs on the CPU");
    placement->head = CRIA_HOST;
    return CRIA_OK;
}

cria_status cria_fit_layers(const cria_model *model, const cria_engine_options *engine, const double *shares,
                            cria_placement *placement, cria_error *err) {
    cria_blueprint blueprint;
    cria_status status = cria_blueprint_init(&blueprint, model, engine, err);
    if (status == CRIA_OK) status = deal_what_fits(&blueprint, shares, placement, err);
    cria_blueprint_deinit(&blueprint);
    return status;
}

/* A long context that was asked for is not counted. It should be refused, and not push the weights out to the disk. */
static cria_status measure_smallest(cria_blueprint *blueprint, uint64_t *out, cria_error *err) {
    while (halve_context(blueprint) || halve_head(blueprint)) {
    }
    cria_budget budget;
    CRIA_TRY(cria_budget_measure(blueprint, &blueprint->model->placement, &budget, err));
    *out = (uint64_t)room_for(blueprint, budget.on[CRIA_HOST]);
    return CRIA_OK;
}

cria_status cria_fit_spare_bytes(const cria_model *model, const cria_engine_options *engine, uint64_t *out,
                                 cria_error *err) {
    *out = 0;
    /* Most loads are far from the limit, and need not open their drafter twice. */
    if (model->info.size_bytes <= free_bytes_of(&model->placement, CRIA_HOST) / 2) return CRIA_OK;
    cria_blueprint blueprint;
    cria_status status = cria_blueprint_init(&blueprint, model, engine, err);
    if (status == CRIA_OK) status = measure_smallest(&blueprint, out, err);
    cria_blueprint_deinit(&blueprint);
    return status;
}

/* ---- Afterwards ---- */

/* How an engine stands on one device. */
typedef struct {
    uint32_t device;
    cria_need need;
    double wanted_bytes, free_bytes;
} standing;

/* The device on which the engine wants the largest share of what is free. */
static standing find_tightest(const cria_blueprint *blueprint, const cria_budget *budget) {
    const cria_placement *placement = &blueprint->model->placement;
    standing tightest = {.free_bytes = 1};
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        cria_need need = budget->on[device];
        if (is_idle(need)) continue; /* Merely asking a GPU takes some of its memory. */
        standing here = {device, need, (double)need.draft_weight_bytes + room_for(blueprint, need),
                         (double)free_bytes_of(placement, device)};
        if (here.wanted_bytes * tightest.free_bytes > tightest.wanted_bytes * here.free_bytes) tightest = here;
    }
    return tightest;
}

/* Leaves the budget of the final sizes in `budget`. */
static cria_status shrink_to_fit(cria_blueprint *blueprint, cria_budget *budget, cria_error *err) {
    const cria_placement *placement = &blueprint->model->placement;
    standing tightest;
    do {
        CRIA_TRY(cria_budget_measure(blueprint, placement, budget, err));
        tightest = find_tightest(blueprint, budget);
    } while (tightest.wanted_bytes > tightest.free_bytes &&
             shrink(blueprint, tightest.need, tightest.device == placement->head));
    /* A step's values are not held against it, as most steps are far smaller than the largest. */
    if ((double)tightest.need.cache_bytes <= tightest.free_bytes) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NO_MEMORY,
                     "a cache of %" PRIu32 " tokens needs %.0f MiB, and %.0f MiB are free (%s); "
                     "lower `n_ctx` or `n_sequences`, or use `cache_type_k` q8_0 `cache_type_v` q8_0",
                     blueprint->n_ctx, (double)tightest.need.cache_bytes * 0x1p-20, tightest.free_bytes * 0x1p-20,
                     placement->devices[tightest.device].name);
}

static void log_context(const cria_blueprint *blueprint, uint32_t wanted) {
    if (blueprint->n_ctx < wanted)
        cria_log(CRIA_LOG_INFO,
                 "the context is %" PRIu32 " tokens, not the model's %" PRIu32 ", to fit in memory; `n_ctx` sets it",
                 blueprint->n_ctx, wanted);
    uint32_t asked_share =
        cria_ceil_div(blueprint->asked.n_ctx, blueprint->asked.kv_unified ? 1 : blueprint->asked.n_sequences);
    if (blueprint->cache.max_positions < asked_share)
        cria_log(CRIA_LOG_INFO,
                 "one sequence holds at most %" PRIu32 " tokens, the length that the model was trained for",
                 blueprint->cache.max_positions);
}

static cria_status upload_drafter(cria_blueprint *blueprint, const cria_budget *budget, cria_error *err) {
    const cria_model *model = blueprint->model;
    cria_upload_options upload = {cria_placement_head_index(&model->placement), blueprint->executor.n_threads,
                                  .target = model->weights,
                                  .spare_bytes = (uint64_t)room_for(blueprint, budget->on[CRIA_HOST])};
    return cria_draft_model_upload(&blueprint->drafter, model->backend, upload, err);
}

/* ---- What nobody asked for. It gets only memory that is left over, so it never costs context or a GPU's layers. ----
 */

static bool host_has_room(const cria_blueprint *blueprint, cria_need need) {
    return (double)need.draft_weight_bytes + room_for(blueprint, need) + UNCOUNTED_BYTES <=
           (double)free_bytes_of(&blueprint->model->placement, CRIA_HOST);
}

static cria_status try_drafter(cria_blueprint *blueprint, cria_drafting drafting, cria_error *err) {
    CRIA_TRY(cria_blueprint_set_drafting(blueprint, drafting, err));
    cria_budget budget;
    CRIA_TRY(cria_budget_measure(blueprint, &blueprint->model->placement, &budget, err));
    standing tightest = find_tightest(blueprint, &budget);
    if (tightest.wanted_bytes <= tightest.free_bytes && host_has_room(blueprint, budget.on[CRIA_HOST]))
        return upload_drafter(blueprint, &budget, err);
    return cria_fail(err, CRIA_ERR_NO_MEMORY,
                     "the drafter does not fit in memory beside a context of %" PRIu32
                     " tokens; lower `n_ctx` to use it",
                     blueprint->n_ctx);
}

/* In the order of trying. NULL stands for the model's own MTP head. */
static size_t list_default_drafters(const cria_blueprint *blueprint, const char *paths[2]) {
    size_t n_paths = 0;
    if (blueprint->asked.default_draft_path) paths[n_paths++] = blueprint->asked.default_draft_path;
    if (cria_has_mtp_head(blueprint->model->source.checkpoint)) paths[n_paths++] = NULL;
    return n_paths;
}

static cria_status add_default_drafter(cria_blueprint *blueprint, cria_error *err) {
    const char *paths[2];
    size_t n_paths = list_default_drafters(blueprint, paths);
    cria_drafting without = blueprint->drafting;
    for (size_t i = 0; i < n_paths; i++) {
        cria_error reason;
        if (try_drafter(blueprint, cria_drafting_with(without, paths[i]), &reason) == CRIA_OK) return CRIA_OK;
        cria_log(CRIA_LOG_WARNING, "a drafter is left out: %s", reason.message);
    }
    return n_paths ? cria_blueprint_set_drafting(blueprint, without, err) : CRIA_OK;
}

static uint32_t wanted_archives(const cria_blueprint *blueprint) {
    return cria_min(cria_max(blueprint->cache.n_sequences, FEWEST_ARCHIVES), MOST_ARCHIVES);
}

static cria_status add_archives(cria_blueprint *blueprint, cria_error *err) {
    blueprint->n_archives = wanted_archives(blueprint);
    cria_budget budget;
    CRIA_TRY(cria_budget_measure(blueprint, &blueprint->model->placement, &budget, err));
    /* By now the drafter's weights have left the free memory. */
    budget.on[CRIA_HOST].draft_weight_bytes = 0;
    if (host_has_room(blueprint, budget.on[CRIA_HOST])) return CRIA_OK;
    blueprint->n_archives = 0;
    cria_log(CRIA_LOG_INFO, "memory is short, so nothing is drafted from earlier replies");
    return CRIA_OK;
}

cria_status cria_fit_all_extras(cria_blueprint *blueprint, cria_error *err) {
    cria_drafting without = blueprint->drafting;
    if (without.uses_ngrams) blueprint->n_archives = wanted_archives(blueprint);
    const char *paths[2];
    size_t n_paths = without.is_open ? list_default_drafters(blueprint, paths) : 0;
    for (size_t i = 0; i < n_paths; i++) {
        cria_error reason;
        cria_status status = cria_blueprint_set_drafting(blueprint, cria_drafting_with(without, paths[i]), &reason);
        if (status == CRIA_ERR_NO_MEMORY) return cria_no_memory(err);
        if (status == CRIA_OK) return CRIA_OK;
    }
    return n_paths ? cria_blueprint_set_drafting(blueprint, without, err) : CRIA_OK;
}

cria_status cria_fit_engine(cria_blueprint *blueprint, cria_error *err) {
    uint32_t wanted = blueprint->n_ctx;
    cria_budget budget;
    CRIA_TRY(shrink_to_fit(blueprint, &budget, err));
    log_context(blueprint, wanted);
    CRIA_TRY(blueprint->drafting.is_open ? add_default_drafter(blueprint, err)
                                         : upload_drafter(blueprint, &budget, err));
    return blueprint->drafting.uses_ngrams ? add_archives(blueprint, err) : CRIA_OK;
}
