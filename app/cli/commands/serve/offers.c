#include "cli/commands/serve/offers.h"

#include "base/log.h"
#include "base/name.h"
#include "cli/commands/serve/sizing.h"
#include "cli/flags/named_model.h"

static cria_status keep_recipe(cli_offers *offers, cli_recipe *recipe, offer_list *out, cria_error *err) {
    if (cria_array_push(&offers->kept_recipes, recipe))
        return cria_array_push(out, &recipe->offer) ? CRIA_OK : cria_no_memory(err);
    cli_recipe_destroy(recipe);
    return cria_no_memory(err);
}

/* ---- One model ---- */

static cria_status list_named_model(void *context, CRIA_UNUSED bool is_thorough, offer_list *out, cria_error *err) {
    cli_offers *offers = context;
    const cli_line *given = offers->line;
    cli_line line = {.command = given->command, .verbose = given->verbose, .listed = given->listed};
    if (!cria_array_reserve(&line.matches, given->matches.len)) return cria_no_memory(err);
    for (size_t i = 0; i < given->matches.len; i++) line.matches.data[line.matches.len++] = given->matches.data[i];
    cli_recipe *recipe;
    CRIA_TRY(cli_recipe_create(line, NULL, &recipe, err));
    return keep_recipe(offers, recipe, out, err);
}

/* ---- From a survey to offers ---- */

/* One that cria cannot run gets as far as its load, which then says why. */
static cria_status name_on_line(cli_found_model *found, cria_error *err) {
    const cria_listed_model *model = found->listing.models.data;
    if (found->is_by_hub_name) return CRIA_OK;
    if (!model->problem) return cli_line_use_model(&found->line, model, err);
    return cli_line_add(&found->line, (cli_addition){"--model", model->path, model->name, .is_default = false}, err);
}

/* Clients are told of the model as its flags will load it. */
static cria_status examine(cli_found_model *found, cria_error *err) {
    cria_listed_model *model = found->listing.models.data;
    cli_model_choice choice = {0};
    CRIA_TRY(cli_read(&found->line, &cli_model_group, &choice, err));
    if (choice.projector && !choice.no_projector) model->projector = choice.projector;
    CRIA_TRY(cria_catalog_examine(&found->listing, err));
    if (choice.no_projector) model->facts.sees = false;
    if (choice.quant) model->facts.type = choice.quant;
    return CRIA_OK;
}

/* The recipe takes the line and the listing. */
static cria_status make_recipe(cli_found_model *found, cli_recipe **out, cria_error *err) {
    cria_listed_model *model = found->listing.models.data;
    bool loads_at_start = false;
    CRIA_TRY(cli_presets_read_start(&found->line, &loads_at_start, err));
    CRIA_TRY(name_on_line(found, err));
    cli_line line = found->line;
    found->line = (cli_line){0};
    CRIA_TRY(cli_recipe_create(line, model->name, out, err));
    cli_recipe *recipe = *out;
    recipe->listing = found->listing;
    found->listing = (cria_catalog){0};
    recipe->offer.listed = model;
    recipe->offer.loads_at_start = loads_at_start;
    if (model->origin != CRIA_FROM_PATH) recipe->offer.file = NULL; /* It would be a hash. */
    if (recipe->replies.chat.chat_template.len) {
        model->facts.chat_template = recipe->replies.chat.chat_template.data;
        model->facts.calls_tools = model->facts.generates;
    }
    return CRIA_OK;
}

static cria_status offer_model(cli_offers *offers, cli_found_model *found, offer_list *out, cria_error *err) {
    CRIA_TRY(examine(found, err));
    const cria_listed_model *model = found->listing.models.data;
    if (model->problem && model->origin != CRIA_FROM_PATH && !found->is_preset)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%s", model->problem);
    cli_recipe *recipe;
    CRIA_TRY(make_recipe(found, &recipe, err));
    for (size_t i = 0; i < offers->current.len; i++) {
        if (!cli_recipe_is_same((cli_recipe *)offers->current.data[i], recipe)) continue;
        cli_recipe_destroy(recipe);
        return cria_array_push(out, offers->current.data[i]) ? CRIA_OK : cria_no_memory(err);
    }
    return keep_recipe(offers, recipe, out, err);
}

/* A model that nobody asked for by name must not keep the others from being served. */
static cria_status offer_all(cli_offers *offers, cli_survey *survey, offer_list *out, cria_error *err) {
    cria_catalog_log_omissions(&survey->known);
    for (size_t i = 0; i < survey->models.len; i++) {
        cli_found_model *found = &survey->models.data[i];
        cria_name name = cria_name_of("%s", found->listing.models.data->name);
        cria_error cause;
        cria_status status = offer_model(offers, found, out, &cause);
        if (status == CRIA_OK) continue;
        if (found->is_preset || status == CRIA_ERR_NO_MEMORY)
            return cria_fail(err, status, "[%s] %s", name.text, cause.message);
        cria_log(CRIA_LOG_INFO, "%s is not served: %s", name.text, cause.message);
    }
    return CRIA_OK;
}

/* ---- Looking again ---- */

/* The flags that all models share would otherwise be blamed on each. */
static cria_status check_shared_flags(const cli_offers *offers, const cli_presets *presets, cria_error *err) {
    cli_line line;
    cria_status status = cli_presets_make_line(presets, "", offers->line, &line, err);
    cli_recipe *recipe = NULL;
    if (status == CRIA_OK) status = cli_recipe_create(line, "", &recipe, err);
    cli_recipe_destroy(recipe);
    return status;
}

static void destroy_presets(cli_presets *presets) {
    cli_presets_deinit(presets);
    cria_free(presets);
}

static cria_status read_presets(cli_offers *offers, const cli_presets **out, cria_error *err) {
    const char *path = offers->settings->presets_file;
    cli_presets *presets = cria_array_reserve(&offers->kept_presets, 1) ? cria_calloc(1, sizeof *presets) : NULL;
    if (!presets) return cria_no_memory(err);
    cria_status status = path ? cli_presets_init(presets, path, offers->line->command, err) : CRIA_OK;
    if (status == CRIA_OK) status = check_shared_flags(offers, presets, err);
    bool is_known =
        offers->presets && cria_str_equal(cria_buffer_view(&presets->text), cria_buffer_view(&offers->presets->text));
    if (status == CRIA_OK && !is_known) {
        *out = offers->kept_presets.data[offers->kept_presets.len++] = presets;
        return CRIA_OK;
    }
    destroy_presets(presets);
    return status;
}

/* A failure leaves the offers as they were. */
static cria_status replace_offers(cli_offers *offers, cli_survey *survey, cria_error *err) {
    size_t n_recipes = offers->kept_recipes.len;
    offer_list found = {0}, old = offers->current;
    cria_status status = offer_all(offers, survey, &found, err);
    if (status == CRIA_OK) offers->current = found;
    cria_free(status == CRIA_OK ? old.data : found.data);
    while (status != CRIA_OK && offers->kept_recipes.len > n_recipes)
        cli_recipe_destroy(offers->kept_recipes.data[--offers->kept_recipes.len]);
    return status;
}

static cria_status look_again(cli_offers *offers, const cli_presets *presets, bool is_thorough, cria_error *err) {
    cli_survey survey;
    cria_status status = cli_survey_init(&survey, offers->settings->models_folder, presets, offers->line, err);
    uint64_t hash = status == CRIA_OK ? cli_survey_hash(&survey) : 0;
    if (status == CRIA_OK && (is_thorough || hash != offers->survey_hash))
        status = replace_offers(offers, &survey, err);
    cli_survey_deinit(&survey);
    if (status == CRIA_OK) {
        offers->presets = presets;
        offers->survey_hash = hash;
    } else if (presets != offers->presets) {
        destroy_presets(offers->kept_presets.data[--offers->kept_presets.len]);
    }
    return status;
}

static cria_status list_all_models(void *context, bool is_thorough, offer_list *out, cria_error *err) {
    cli_offers *offers = context;
    const cli_presets *presets = offers->presets;
    if (is_thorough) CRIA_TRY(read_presets(offers, &presets, err));
    CRIA_TRY(look_again(offers, presets, is_thorough, err));
    for (size_t i = 0; i < offers->current.len; i++)
        if (!cria_array_push(out, offers->current.data[i])) return cria_no_memory(err);
    return CRIA_OK;
}

/* ---- The interface ---- */

static cria_status measure(void *context, model_offer *offer, footprint *budget, footprint *out, cria_error *err) {
    const cli_offers *offers = context;
    return cli_recipe_size((cli_recipe *)offer, budget, offers->settings->budget_mib > 0, out, err);
}

model_source cli_offers_as_source(cli_offers *offers) {
    bool is_single = offers->settings->server.models.is_single;
    return (model_source){offers, is_single ? list_named_model : list_all_models, is_single ? NULL : measure,
                          cli_recipe_load, cli_recipe_unload};
}

void cli_offers_deinit(cli_offers *offers) {
    for (size_t i = 0; i < offers->kept_recipes.len; i++) cli_recipe_destroy(offers->kept_recipes.data[i]);
    for (size_t i = 0; i < offers->kept_presets.len; i++) destroy_presets(offers->kept_presets.data[i]);
    cria_free(offers->kept_recipes.data);
    cria_free(offers->kept_presets.data);
    cria_free(offers->current.data);
}
