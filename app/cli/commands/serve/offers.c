#include "cli/commands/serve/offers.h"

static cria_status list_named_model(void *context, CRIA_UNUSED bool is_thorough, offer_list *out, cria_error *err) {
    cli_offers *offers = context;
    cli_line line = *offers->line;
    line.matches.capacity = line.matches.len;
    if (!cria_array_reserve(&offers->recipes, 1) || !cria_array_reserve(out, 1)) return cria_no_memory(err);
    line.matches.data = cria_memdup(line.matches.data, line.matches.len, sizeof *line.matches.data);
    if (!line.matches.data) return cria_no_memory(err);
    CRIA_TRY(cli_recipe_create(line, NULL, &offers->recipes.data[0], err));
    out->data[out->len++] = &offers->recipes.data[offers->recipes.len++]->offer;
    return CRIA_OK;
}

model_source cli_offers_as_source(cli_offers *offers) {
    return (model_source){offers, list_named_model, .load = cli_recipe_load, .unload = cli_recipe_unload};
}

void cli_offers_deinit(cli_offers *offers) {
    for (size_t i = 0; i < offers->recipes.len; i++) cli_recipe_destroy(offers->recipes.data[i]);
    cria_free(offers->recipes.data);
}
