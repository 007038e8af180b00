#include "load/vision/vision.h"

#include "base/log.h"
#include "load/loaded.h"
#include "model/model.h"

#include <inttypes.h>

/* CRIA_ERR_NOT_FOUND, without a file that was asked for, means that there is none. */
static cria_status open_projector(cria_vision *vision, const cria_model *model, const char *path,
                                  const cria_model_options *options, cria_error *err) {
    if (options->projector_path) return cria_projector_open_file(&vision->projector, options->projector_path, err);
    return cria_projector_open(&vision->projector, &model->source, path, options->quant, err);
}

static cria_token find_placeholder(const cria_tokenizer *tokenizer, const char *spellings) {
    cria_token token = CRIA_NO_TOKEN;
    for (size_t len; *spellings && token == CRIA_NO_TOKEN; spellings += len + (spellings[len] == ' '))
        token = cria_tokenizer_find_added(tokenizer, (cria_str){spellings, len = strcspn(spellings, " ")});
    return token;
}

static cria_status fit_to_model(cria_vision *vision, const cria_model *model, cria_error *err) {
    const cria_graph *projector = vision->tower.projector;
    vision->n_parts = projector->exports.len;
    for (size_t i = 0; i < vision->n_parts; i++) {
        size_t width = cria_width(projector, projector->exports.data[i].value);
        if (width != model->info.d_model)
            return cria_fail(err, CRIA_ERR_INVALID,
                             "the tower's rows are %zu wide, and the model's %" PRIu32 "; it is another model's tower",
                             width, model->info.d_model);
    }
    const char *spellings = vision->tower.family->placeholders;
    vision->placeholder = find_placeholder(model->tokenizer, spellings);
    if (vision->placeholder == CRIA_NO_TOKEN)
        return cria_fail(err, CRIA_ERR_INVALID, "the vocabulary lacks the token %s; it is another model's tower",
                         spellings);
    cria_graph *graph;
    CRIA_TRY(cria_model_build_seeing_graph(model->source.checkpoint, vision->n_parts, &graph, err));
    cria_graph_destroy(graph);
    return CRIA_OK;
}

static void warn_of_unmet_bounds(const cria_tower_settings *settings, cria_tower_options bounds) {
    size_t n_cells = cria_most_cells(settings);
    bool is_met = bounds.min_tokens <= n_cells && (!bounds.max_tokens || bounds.max_tokens >= n_cells);
    if (settings->tile_len && !is_met)
        cria_log(CRIA_LOG_WARNING,
                 "this tower reads whole tiles of %zu tokens, so an image may not keep to `image_min_tokens` and "
                 "`image_max_tokens`",
                 n_cells);
}

static cria_status init_vision(cria_vision *vision, const cria_model *model, const char *path,
                               const cria_model_options *options, cria_error *err) {
    CRIA_TRY(open_projector(vision, model, path, options, err));
    cria_tower_options bounds = {options->image_min_tokens, options->image_max_tokens};
    cria_status status = cria_tower_open(&vision->tower, vision->projector.checkpoint, bounds, err);
    if (status == CRIA_OK) status = fit_to_model(vision, model, err);
    if (status != CRIA_OK && options->projector_path) cria_error_prefix(err, "%s", options->projector_path);
    CRIA_TRY(status);
    warn_of_unmet_bounds(&vision->tower.settings, bounds);
    return cria_passes_init(&vision->passes, &vision->tower, err);
}

cria_status cria_vision_create(const cria_model *model, const char *path, const cria_model_options *options,
                               cria_vision **out, cria_error *err) {
    *out = NULL;
    if (options->no_projector) return CRIA_OK;
    cria_vision *vision = cria_calloc(1, sizeof *vision);
    if (!vision) return cria_no_memory(err);
    cria_error reason;
    cria_status status = init_vision(vision, model, path, options, &reason);
    if (status == CRIA_OK) {
        *out = vision;
        return CRIA_OK;
    }
    cria_vision_destroy(vision);
    bool has_bounds = options->image_min_tokens || options->image_max_tokens;
    if (options->projector_path || status == CRIA_ERR_NO_MEMORY || (has_bounds && status != CRIA_ERR_NOT_FOUND))
        return cria_fail(err, status, "%s", reason.message);
    if (status != CRIA_ERR_NOT_FOUND || has_bounds)
        cria_log(CRIA_LOG_WARNING, "the model will not see images: %s", reason.message);
    return CRIA_OK;
}

void cria_vision_destroy(cria_vision *vision) {
    if (!vision) return;
    cria_passes_deinit(&vision->passes);
    cria_tower_close(&vision->tower);
    cria_projector_close(&vision->projector);
    cria_free(vision);
}
