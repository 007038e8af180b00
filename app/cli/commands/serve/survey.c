#include "cli/commands/serve/survey.h"

#include "base/file.h"
#include "cli/commands/serve/folder.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/named_model.h"

#include <xxhash.h>

static const cria_listed_model *find_whole(const cria_catalog *catalog, const char *name) {
    for (size_t i = catalog->models.len; i-- > 0;) /* The folder's come last. */
        if (cria_is_name_of(cria_str_of(name), catalog->models.data[i].name)) return &catalog->models.data[i];
    return NULL;
}

static const cria_listed_model *find_any_type(const cria_catalog *catalog, const char *repository) {
    for (size_t i = 0; i < catalog->models.len; i++) {
        const cria_listed_model *model = &catalog->models.data[i];
        if (cria_is_name_of((cria_str){model->name, strcspn(model->name, ":")}, repository)) return model;
    }
    return NULL;
}

static bool is_taken(const cli_survey *survey, const char *name) {
    for (size_t i = 0; i < survey->models.len; i++) {
        const char *taken = survey->models.data[i].listing.models.data->name;
        if (survey->models.data[i].is_preset ? cria_is_name_of(cria_str_of(taken), name) : strcmp(taken, name) == 0)
            return true;
    }
    return false;
}

/* A file that is missing is served all the same: its requests say why they fail, and it may yet come. */
static cria_status choose_for_preset(cli_survey *survey, const char *name, cli_found_model *found, cria_error *err) {
    cli_model_choice choice = {0};
    CRIA_TRY(cli_read(&found->line, &cli_model_group, &choice, err));
    found->is_by_hub_name = choice.hub_name != NULL;
    const char *target = choice.hub_name ? choice.hub_name : choice.path ? choice.path : name;
    const cria_listed_model *model =
        choice.path && cria_path_exists(target) ? NULL : find_whole(&survey->known, target);
    if (!model && choice.hub_name) model = find_any_type(&survey->known, target);
    if (!model && choice.path && !cli_is_path(target)) cli_find_listed(&survey->known, target, &model, NULL);
    if (model) return cria_catalog_add_copy(&found->listing, name, model, err);
    if (target != name) return cria_catalog_add_path(&found->listing, name, target, NULL, err);
    found->is_by_hub_name = strchr(name, '/') != NULL;
    if (!found->is_by_hub_name)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "[%.200s] is no model that is listed; give it `model = PATH`", name);
    CRIA_TRY(cli_line_add(&found->line, (cli_addition){"--hf-repo", name, name, .is_default = false}, err));
    return cria_catalog_add_path(&found->listing, name, name, NULL, err);
}

/* Without a `model`, the name is a section's. */
static cria_status add_model(cli_survey *survey, const char *name, const cria_listed_model *model,
                             const cli_presets *presets, const cli_line *line, cria_error *err) {
    if (!cria_array_push(&survey->models, (cli_found_model){.is_preset = !model})) return cria_no_memory(err);
    cli_found_model *found = &survey->models.data[survey->models.len - 1];
    CRIA_TRY(cli_presets_make_line(presets, name, line, &found->line, err));
    return model ? cria_catalog_add_copy(&found->listing, name, model, err)
                 : choose_for_preset(survey, name, found, err);
}

cria_status cli_survey_init(cli_survey *survey, const char *folder, const cli_presets *presets, const cli_line *line,
                            cria_error *err) {
    *survey = (cli_survey){0};
    cria_catalog *known = &survey->known;
    if (!folder || presets->names.len) CRIA_TRY(cria_catalog_scan(known, err));
    size_t first_served = folder || presets->names.len ? known->models.len : 0;
    if (folder) CRIA_TRY(cli_list_folder(known, folder, err));
    for (size_t i = 0; i < presets->names.len; i++)
        CRIA_TRY(add_model(survey, presets->names.data[i], NULL, presets, line, err));
    for (size_t i = first_served; i < known->models.len; i++) {
        const cria_listed_model *model = &known->models.data[i];
        if (!is_taken(survey, model->name)) CRIA_TRY(add_model(survey, model->name, model, presets, line, err));
    }
    return CRIA_OK;
}

void cli_survey_deinit(cli_survey *survey) {
    for (size_t i = 0; i < survey->models.len; i++) {
        cli_line_deinit(&survey->models.data[i].line);
        cria_catalog_deinit(&survey->models.data[i].listing);
    }
    cria_free(survey->models.data);
    cria_catalog_deinit(&survey->known);
}

uint64_t cli_survey_hash(const cli_survey *survey) {
    uint64_t hash = 0;
    for (size_t i = 0; i < survey->models.len; i++) {
        const cria_listed_model *model = survey->models.data[i].listing.models.data;
        const char *state = model->problem ? model->problem : model->digest;
        hash = XXH3_64bits_withSeed(state, strlen(state), XXH3_64bits_withSeed(model->name, strlen(model->name), hash));
    }
    return hash;
}
