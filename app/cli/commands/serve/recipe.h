/* recipe.h: a model that the server offers, with the flags by which it is loaded. */
#pragma once

#include "cli/commands/serve/reply_flags.h"
#include "cli/flags/sampling_flags.h"
#include "cli/runtime.h"
#include "server/models/offer.h"

typedef struct {
    model_offer offer; /* It comes first, so that it leads to its recipe. */
    cli_line line;
    cli_reply_settings replies;
    cria_engine_options engine;
    uint32_t n_ctx; /* What sizing has chosen, unless the flags did. 0 leaves it to the engine. */
    cria_arena arena;
    cria_catalog listing; /* It holds `offer.listed`. */

    cli_runtime runtime; /* These three are for while it is loaded. */
    cli_sampling sampling;
    json_t *props;
} cli_recipe;

extern const cli_group cli_naming_group;

/* Reads the flags of the line, which it takes, and so finds most of their mistakes. The line's texts stay borrowed.
 * Without a `name`, the model gets its first alias, its listed name, or else its own when it has loaded. */
cria_status cli_recipe_create(cli_line line, const char *name, cli_recipe **out, cria_error *err);
/* Accepts NULL. */
void cli_recipe_destroy(cli_recipe *recipe);

/* True if both would load the same files in the same way. They need `offer.listed`. */
bool cli_recipe_is_same(const cli_recipe *a, const cli_recipe *b);

/* As in a model_source. */
cria_status cli_recipe_load(model_offer *offer, served_model *out, cria_error *err);
void cli_recipe_unload(model_offer *offer);
