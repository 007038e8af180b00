/* survey.h: one look at which models a server without -m is to offer.
 * Ownership: zeroed means empty; deinit after a failure too. */
#pragma once

#include "cli/commands/serve/presets.h"

typedef struct {
    cli_line line;        /* With the presets' flags, but not yet the model's own. */
    cria_catalog listing; /* Of it alone, under the name by which it is served. Not yet examined. */
    bool is_preset;
    bool is_by_hub_name; /* Its line names it already. */
} cli_found_model;

typedef struct {
    cria_catalog known; /* All that a preset can name. */
    CRIA_ARRAY(cli_found_model) models;
} cli_survey;

/* The models of the folder and those that the presets name; or, without either, all that `cria list` shows. `folder`
 * may be NULL. The survey borrows from the presets and the line. */
cria_status cli_survey_init(cli_survey *survey, const char *folder, const cli_presets *presets, const cli_line *line,
                            cria_error *err);
void cli_survey_deinit(cli_survey *survey);
/* The same for surveys that found the same files under the same names. A download does not change it until it ends. */
uint64_t cli_survey_hash(const cli_survey *survey);
