/* sizing.h: how large a model is made when it shares a budget with others. That depends on the model and the budget,
 * and never on what else is loaded, so a request that fits its context once always does. */
#pragma once

#include "cli/commands/serve/recipe.h"

/* Chooses the recipe's context, unless its flags have, and says what it will then take. A model that is too large for
 * a budget which the user has stated is refused. Otherwise it is sized as if it were the only one. */
cria_status cli_recipe_size(cli_recipe *recipe, footprint *budget, bool is_stated, footprint *out, cria_error *err);
