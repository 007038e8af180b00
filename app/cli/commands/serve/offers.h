/* offers.h: the models that `cria serve` offers: the one that its flags name, or else all that a survey finds. */
#pragma once

#include "cli/commands/serve/recipe.h"
#include "cli/commands/serve/serve_flags.h"
#include "cli/commands/serve/survey.h"

/* Set the first two in a zeroed one. They are borrowed. */
typedef struct {
    const cli_line *line;
    const cli_serve_settings *settings;

    offer_list current;
    const cli_presets *presets; /* Those behind the current offers, as is the survey. */
    uint64_t survey_hash;

    /* Requests may hold an offer that has been withdrawn, so what has been behind one stays until the end. */
    CRIA_ARRAY(cli_recipe *) kept_recipes;
    CRIA_ARRAY(cli_presets *) kept_presets;
} cli_offers;

/* Once the set of models has been destroyed. */
void cli_offers_deinit(cli_offers *offers);
model_source cli_offers_as_source(cli_offers *offers);
