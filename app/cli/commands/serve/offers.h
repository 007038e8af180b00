/* offers.h: the models that `cria serve` offers. */
#pragma once

#include "cli/commands/serve/recipe.h"
#include "cli/commands/serve/serve_flags.h"

/* Set the first two in a zeroed one. They are borrowed. */
typedef struct {
    const cli_line *line;
    const cli_serve_settings *settings;
    CRIA_ARRAY(cli_recipe *) recipes;
} cli_offers;

/* Once the set of models has been destroyed. */
void cli_offers_deinit(cli_offers *offers);
model_source cli_offers_as_source(cli_offers *offers);
