#include "cli/commands.h"
#include "cli/terminal.h"
#include "hub/catalog.h"

#include <stdio.h>

static const char *or_dash(const char *text) {
    return *text ? text : "-";
}

static const char *use_of(const cria_model_facts *facts) {
    if (facts->ranks) return "reranks";
    if (facts->embeds) return "embeds";
    if (!*facts->chat_template) return "continues text";
    return facts->sees ? "chats, sees" : "chats";
}

static void print_model(const cria_listed_model *model, int name_width) {
    char day[16], line[2048];
    strftime(day, sizeof day, "%F", localtime_r(&model->modified, &(struct tm){0}));
    snprintf(line, sizeof line, "%-*s  %8s  %-7s  %-6s  %-10s  %s: %s", name_width, model->name,
             cli_format_bytes(model->size_bytes).text, or_dash(model->facts.type),
             model->origin == CRIA_FROM_OLLAMA ? "Ollama" : "hub", model->modified ? day : "-",
             model->problem ? "no" : "yes", model->problem ? model->problem : use_of(&model->facts));
    cria_make_one_line(line);
    puts(line);
}

static void print_catalog(const cria_catalog *catalog) {
    size_t name_width = strlen("Name");
    for (size_t i = 0; i < catalog->models.len; i++)
        name_width = cria_max(name_width, strlen(catalog->models.data[i].name));
    printf("%-*s  %8s  %-7s  %-6s  %-10s  Runs\n", (int)name_width, "Name", "Size", "Type", "From", "Modified");
    for (size_t i = 0; i < catalog->models.len; i++) print_model(&catalog->models.data[i], (int)name_width);
    if (catalog->models.len == 0) cli_note("there are no models yet; try 'cria pull ibm-granite/granite-4.0-350m'");
}

static cria_status run(const cli_line *line, cria_error *err) {
    cria_catalog catalog = {0};
    if (!line->verbose) cli_show_log(CRIA_LOG_INFO);
    cria_status status = cria_catalog_scan(&catalog, err);
    cria_catalog_log_omissions(&catalog);
    if (!line->verbose) cria_log_set_callback(NULL, NULL); /* Notes on loading would not say of which model. */
    if (status == CRIA_OK) status = cria_catalog_examine(&catalog, err);
    if (status == CRIA_OK) print_catalog(&catalog);
    cria_catalog_deinit(&catalog);
    return status;
}

const cli_command cli_list_command = {
    .name = "list",
    .summary = "Show the models on this machine",
    .description = "Shows the models in the Hugging Face cache and in Ollama's store, and whether cria runs each.\n"
                   "Other commands take a name from this list, or any part that only one of them has.\n\n"
                   "  cria list\n"
                   "  cria run granite\n",
    .run = run,
};
