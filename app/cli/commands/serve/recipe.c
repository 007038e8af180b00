#include "cli/commands/serve/recipe.h"

#include "backend/ranks/job.h"
#include "cli/terminal.h"
#include "server/adapters.h"
#include "server/props.h"

#include <stdlib.h>

enum { N_SEQUENCES = 4 };

typedef struct {
    const char *aliases, *tags;
    uint32_t sleep_s;
} naming;

static const cli_flag NAMING_FLAGS[] = {
    {"-a, --alias", "NAMES", cli_parse_text, offsetof(naming, aliases), "LLAMA_ARG_ALIAS",
     "The model's names, separated by commas. Replies use the one that sorts first. Default: its own name."},
    {"--tags", "TAGS", cli_parse_text, offsetof(naming, tags), "LLAMA_ARG_TAGS", "Labels for /v1/models to list."},
    {"--sleep-idle-seconds", "N", cli_parse_auto, offsetof(naming, sleep_s), NULL,
     "Unload a model that has been idle for this long, until a request needs it. Default: never."},
};

const cli_group cli_naming_group = {"Each model", NAMING_FLAGS, CRIA_COUNT(NAMING_FLAGS)};

static int compare_names(const void *a, const void *b) {
    return strcmp(((const cria_str *)a)->data, ((const cria_str *)b)->data);
}

/* Each ends in a NUL. llama-server sorts them too, so the same command line gives the model the same id. */
static cria_status split_and_sort(const char *list, cria_arena *arena, cria_str_span *out, cria_error *err) {
    cria_str rest = cria_str_of(list), item, *items = cria_arena_alloc(arena, rest.len / 2 + 1, sizeof *items);
    size_t len = 0;
    while (items && cli_next_item(&rest, &item)) {
        if (item.len == 0) continue;
        items[len] = (cria_str){cria_arena_strdup(arena, item), item.len};
        if (!items[len++].data) items = NULL;
    }
    if (!items) return cria_no_memory(err);
    qsort(items, len, sizeof *items, compare_names);
    *out = (cria_str_span){items, len};
    return CRIA_OK;
}

static const char *last_part_of(const char *path) {
    const char *last = path;
    for (const char *c = path; c && *c; c++)
        if (c[0] == '/' && c[1] && c[1] != '/') last = c + 1;
    return last;
}

static cria_status read_names(cli_recipe *recipe, cria_error *err) {
    model_offer *offer = &recipe->offer;
    naming given = {0};
    CRIA_TRY(cli_read(&recipe->line, &cli_naming_group, &given, err));
    CRIA_TRY(split_and_sort(given.aliases, &recipe->arena, &offer->aliases, err));
    CRIA_TRY(split_and_sort(given.tags, &recipe->arena, &offer->tags, err));
    if (!offer->name && offer->aliases.len) offer->name = offer->aliases.data[0].data;
    if (!offer->name && recipe->line.listed) offer->name = recipe->line.listed->name;
    offer->sleep_s = given.sleep_s;
    offer->is_pinned = cria_job_n_ranks() > 1;
    if (offer->is_pinned && offer->sleep_s)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "--sleep-idle-seconds is not supported: ranks load a model once");
    cli_model_choice choice = {0};
    CRIA_TRY(cli_read(&recipe->line, &cli_model_group, &choice, err));
    offer->file = last_part_of(choice.path);
    return CRIA_OK;
}

static cria_status read_adapters(cli_recipe *recipe, cria_error *err) {
    model_offer *offer = &recipe->offer;
    cli_adapters given = {0};
    cria_status status = cli_read(&recipe->line, &cli_adapter_group, &given, err);
    cria_adapter_span list = {given.list.data, given.list.len};
    if (status == CRIA_OK && list.len) status = adapter_set_create(list, given.are_off, &offer->settings.adapters, err);
    offer->adapters = adapter_names(offer->settings.adapters);
    cli_adapters_deinit(&given);
    return status;
}

static cria_status read_flags(cli_recipe *recipe, cria_error *err) {
    CRIA_TRY(read_names(recipe, err));
    CRIA_TRY(cli_reply_settings_init(&recipe->replies, &recipe->line, err));
    recipe->offer.settings = recipe->replies.model;
    CRIA_TRY(read_adapters(recipe, err));
    CRIA_TRY(cli_read_engine_options(&recipe->line, N_SEQUENCES, &recipe->engine, err));
    cli_sampling sampling;
    cria_status status = cli_sampling_init(&sampling, &recipe->line, NULL, err);
    cli_sampling_deinit(&sampling);
    return status;
}

cria_status cli_recipe_create(cli_line line, const char *name, cli_recipe **out, cria_error *err) {
    *out = NULL;
    cli_recipe *recipe = cria_calloc(1, sizeof *recipe);
    if (!recipe) {
        cli_line_deinit(&line);
        return cria_no_memory(err);
    }
    recipe->line = line;
    recipe->offer.name = name;
    cria_status status = read_flags(recipe, err);
    if (status == CRIA_OK)
        *out = recipe;
    else
        cli_recipe_destroy(recipe);
    return status;
}

void cli_recipe_destroy(cli_recipe *recipe) {
    if (!recipe) return;
    adapter_set_destroy(recipe->offer.settings.adapters);
    cli_reply_settings_deinit(&recipe->replies);
    cli_line_deinit(&recipe->line);
    cria_catalog_deinit(&recipe->listing);
    cria_arena_deinit(&recipe->arena);
    cria_free(recipe);
}

static bool is_same_text(const cria_buffer *a, const cria_buffer *b) {
    return cria_str_equal(cria_buffer_view(a), cria_buffer_view(b));
}

bool cli_recipe_is_same(const cli_recipe *a, const cli_recipe *b) {
    const cria_listed_model *first = a->offer.listed, *second = b->offer.listed;
    const cli_chat_settings *chat = &a->replies.chat, *other = &b->replies.chat;
    bool is_same = strcmp(first->name, second->name) == 0 && strcmp(first->digest, second->digest) == 0 &&
                   !first->problem == !second->problem && a->line.matches.len == b->line.matches.len &&
                   is_same_text(&chat->chat_template, &other->chat_template) &&
                   is_same_text(&chat->gbnf, &other->gbnf) && is_same_text(&chat->schema, &other->schema);
    for (size_t i = 0; is_same && i < a->line.matches.len; i++) {
        cli_match ours = a->line.matches.data[i], theirs = b->line.matches.data[i];
        is_same = ours.flag == theirs.flag && strcmp(ours.text, theirs.text) == 0;
    }
    return is_same;
}

/* ---- Loading ---- */

static void print_memory_plan(const served_model *served) {
    const cria_model_info *model = cria_model_describe(served->model);
    const cria_engine_info *engine = cria_engine_describe(served->engine);
    cli_say("model    %s (%s, %s) on %s with %u thread%s; drafting: %s", served->name, model->architecture,
            model->quant, engine->device, engine->n_threads, engine->n_threads == 1 ? "" : "s", engine->spec_type);
    cli_say("context  %u tokens, for %u request%s at once of up to %u each", engine->n_ctx, engine->n_sequences,
            engine->n_sequences == 1 ? "" : "s", engine->n_ctx_per_sequence);
    cli_say("memory   weights %s, cache up to %s, buffers up to %s", cli_format_bytes(model->size_bytes).text,
            cli_format_bytes(engine->cache_bytes).text, cli_format_bytes(engine->compute_bytes).text);
}

cria_status cli_recipe_load(model_offer *offer, served_model *out, cria_error *err) {
    cli_recipe *recipe = (cli_recipe *)offer;
    const cli_chat_settings *chat = &recipe->replies.chat;
    cria_engine_options options = recipe->engine;
    if (!options.n_ctx) options.n_ctx = recipe->n_ctx;
    CRIA_TRY(cli_runtime_open(&recipe->runtime, &recipe->line, &options, cria_buffer_view(&chat->chat_template), err));
    const cria_model *model = recipe->runtime.model;
    CRIA_TRY(cli_sampling_init(&recipe->sampling, &recipe->line, model, err));
    cria_grammar *grammar; /* A mistake in it should stop the load, not every request. */
    CRIA_TRY(cli_compile_grammar(chat, model, &grammar, err));
    cria_grammar_destroy(grammar);
    if (!offer->name) offer->name = cria_arena_strdup(&recipe->arena, cria_str_of(cria_model_describe(model)->name));
    if (!offer->name) return cria_no_memory(err);
    if (!offer->listed)
        CRIA_TRY(cria_catalog_add_loaded(&recipe->listing, model, recipe->line.listed, &offer->listed, err));
    *out = (served_model){offer->name, model, recipe->runtime.engine, recipe->sampling.settings,
                          .settings = &offer->settings};
    out->props = recipe->props = props_json(offer, out);
    if (!out->props) return cria_no_memory(err);
    print_memory_plan(out);
    return CRIA_OK;
}

void cli_recipe_unload(model_offer *offer) {
    cli_recipe *recipe = (cli_recipe *)offer;
    json_decref(recipe->props);
    recipe->props = NULL;
    cli_sampling_deinit(&recipe->sampling);
    recipe->sampling = (cli_sampling){0};
    cli_runtime_close(&recipe->runtime);
}
