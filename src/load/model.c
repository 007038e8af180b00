/* Loading a model: its files, its tokenizer and templates, and its weights in the back end's layout. */
#include "load/loaded.h"

#include "backend/cpu/cpu.h"
#include "backend/ranks/ranks.h"
#include "backend/stages/stages.h"
#include "base/options.h"
#include "base/span.h"
#include "format/mix.h"
#include "load/fingerprint.h"
#include "load/fit.h"
#include "load/overrides.h"
#include "load/place.h"
#include "model/drafter.h"
#include "model/model.h"

void cria_model_options_init(cria_model_options *options, size_t size) {
    cria_model_options defaults = {0};
    cria_options_export(options, size, &defaults, sizeof defaults);
}

static cria_status describe_files(cria_model *model, cria_error *err) {
    const cria_checkpoint *checkpoint = model->source.checkpoint;
    cria_str architecture = CRIA_STR("");
    CRIA_TRY(cria_metadata_string(&checkpoint->metadata, "general.architecture", &architecture, err));
    model->info.name = model->source.name;
    model->info.architecture = architecture.data;
    model->info.quant = cria_checkpoint_mix(checkpoint);
    cria_checkpoint_size size = cria_checkpoint_measure(checkpoint);
    model->info.n_parameters = size.n_values;
    model->info.size_bytes = size.size_bytes;
    return CRIA_OK;
}

static cria_status load_text(cria_model *model, cria_str chat_template, cria_error *err) {
    const cria_metadata *metadata = &model->source.checkpoint->metadata;
    CRIA_TRY(cria_tokenizer_create(metadata, &model->tokenizer, err));
    model->info.n_vocab = (uint32_t)cria_tokenizer_n_vocab(model->tokenizer);
    model->info.adds_bos = cria_tokenizer_adds_bos(model->tokenizer);
    model->info.suppressed = cria_tokenizer_suppressed(model->tokenizer);
    CRIA_TRY(cria_chat_templates_create(metadata, model->tokenizer, chat_template, &model->chat_templates, err));
    return cria_vocabulary_create(model->tokenizer, &model->vocabulary, err);
}

/* The graph checks the file, and tells the back end how each tensor is used. Engines build their own. */
static cria_status build_graph(cria_model *model, cria_graph **out, cria_error *err) {
    cria_model_info *info = &model->info;
    if (cria_is_only_a_drafter(model->source.checkpoint))
        return cria_fail(err, CRIA_ERR_INVALID,
                         "this is a drafter; name it with `draft_path`, and load its target as the model");
    CRIA_TRY(cria_model_read_sizes(model->source.checkpoint, info, err));
    CRIA_TRY(cria_model_build_graphs(model->source.checkpoint, out, &model->pooled_graph, err));
    info->generates = (*out)->outputs[CRIA_OUTPUT_LOGITS].id != 0;
    const cria_graph *last = model->pooled_graph;
    if (!last || !last->outputs[CRIA_OUTPUT_HIDDEN].id) last = *out;
    info->d_embedding = (uint32_t)cria_width(last, last->outputs[CRIA_OUTPUT_HIDDEN]);
    if ((*out)->outputs[CRIA_OUTPUT_SCORES].id)
        info->pooling = CRIA_POOLING_RANK;
    else if (info->pooling == CRIA_POOLING_RANK)
        return cria_fail(err, CRIA_ERR_CORRUPT, "pooling_type is rank, but tensor cls.output.weight is missing");
    return CRIA_OK;
}

static cria_status add_adapters(cria_model *model, const char *path, cria_graph *graph,
                                const cria_model_options *options, cria_error *err) {
    cria_adapter_base base = {model->source.checkpoint, path, .sees = model->vision != NULL};
    CRIA_TRY(cria_adapters_load(options->adapters, base, options->n_threads, &model->adapters, err));
    model->info.adapters = cria_adapters_list(model->adapters);
    CRIA_TRY(cria_adapters_check(model->adapters, graph, model->pooled_graph, err));
    CRIA_TRY(cria_adapters_apply(model->adapters, model->pooled_graph, err));
    return cria_adapters_apply(model->adapters, graph, err);
}

static void settle_overrides(cria_model *model) {
    cria_source *source = &model->source;
    if (source->overrides.entries.len == 0) return;
    uint32_t stretched = cria_overrides_stretched_context(&source->overrides, &source->overridden);
    model->info.n_ctx_train = cria_max(model->info.n_ctx_train, stretched);
    cria_sampling recommended; /* These keys would be read only by the first request. */
    cria_sampling_init(&recommended, sizeof recommended, model);
    cria_overrides_report(&source->overrides, &source->overridden);
}

static cria_status load_weights(cria_model *model, const cria_graph *graph, const cria_model_options *options,
                                cria_error *err) {
    if (options->measure_only) return cria_model_place(model, graph, options, err);
    /* These come first, so that what is fitted to the free memory leaves room for them. */
    cria_upload_options plain = {.n_threads = options->n_threads};
    if (model->pooled_graph) CRIA_TRY(cria_cpu_backend.upload(model->pooled_graph, plain, &model->pooled_weights, err));
    CRIA_TRY(cria_model_place(model, graph, options, err));
    cria_upload_options upload = {.n_threads = options->n_threads, .progress = options->progress};
    CRIA_TRY(cria_fit_spare_bytes(model, options->engine, &upload.spare_bytes, err));
    return cria_placement_upload(&model->placement, graph, upload, &model->weights, err);
}

static cria_status load(cria_model *model, const char *path, const cria_model_options *options, cria_error *err) {
    cria_source_options opening = {options->quant, options->vocab_only, .overrides = options->overrides};
    CRIA_TRY(cria_source_open(&model->source, path, opening, err));

    cria_graph *graph = NULL;
    cria_status status = describe_files(model, err);
    if (status == CRIA_OK && !options->vocab_only) status = build_graph(model, &graph, err);
    if (status == CRIA_OK) status = load_text(model, options->chat_template, err);
    if (status != CRIA_OK) cria_error_prefix(err, "%s", path);
    if (status == CRIA_OK) settle_overrides(model);
    if (status == CRIA_OK && graph) status = cria_vision_create(model, path, options, &model->vision, err);
    if (model->vision) model->info.image_marker = model->vision->tower.family->marker;
    if (status == CRIA_OK && graph) status = add_adapters(model, path, graph, options, err);
    if (status == CRIA_OK && graph) model->fingerprint = cria_source_fingerprint(&model->source);
    if (status == CRIA_OK && graph) status = load_weights(model, graph, options, err);
    cria_graph_destroy(graph);
    return status;
}

cria_status cria_model_load(const char *path, const cria_model_options *options, cria_model **out, cria_error *err) {
    *out = NULL;
    if (!path || !*path) return cria_fail(err, CRIA_ERR_INVALID, "no model was named; give a GGUF file or a folder");
    cria_model_options chosen;
    cria_model_options_init(&chosen, sizeof chosen);
    CRIA_TRY(cria_options_import(&chosen, sizeof chosen, options, "cria_model_options", err));

    cria_model *model = cria_calloc(1, sizeof *model);
    if (!model) return cria_no_memory(err);
    cria_status status = load(model, path, &chosen, err);
    if (status == CRIA_OK)
        *out = model;
    else
        cria_model_destroy(model);
    return status;
}

void cria_model_destroy(cria_model *model) {
    if (!model) return;
    if (model->weights) model->backend->destroy_weights(model->weights);
    if (model->pooled_weights) cria_cpu_backend.destroy_weights(model->pooled_weights);
    cria_graph_destroy(model->pooled_graph);
    if (model->has_ranks) cria_ranks_dismiss();
    cria_vision_destroy(model->vision);
    cria_vocabulary_destroy(model->vocabulary);
    cria_chat_templates_destroy(model->chat_templates);
    cria_tokenizer_destroy(model->tokenizer);
    cria_adapters_destroy(model->adapters);
    cria_source_close(&model->source);
    cria_free(model);
}

const cria_model_info *cria_model_describe(const cria_model *model) {
    return &model->info;
}
