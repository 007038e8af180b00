#include "cli/commands.h"
#include "cli/terminal.h"
#include "hub/catalog.h"
#include "hub/removal.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

static bool is_in_repository(const cria_listed_model *model, const char *repository) {
    return model->origin == CRIA_FROM_HUB && strcspn(model->name, ":") == strlen(repository) &&
           strncmp(model->name, repository, strlen(repository)) == 0;
}

static size_t count_in_repository(const cria_catalog *catalog, const char *repository) {
    size_t count = 0;
    for (size_t i = 0; i < catalog->models.len; i++) count += is_in_repository(&catalog->models.data[i], repository);
    return count;
}

static bool user_agrees(void) {
    char answer[16] = "";
    return fgets(answer, sizeof answer, stdin) && tolower((unsigned char)answer[0]) == 'y';
}

static cria_status remove_now(const char *name, bool takes_all, cria_error *err) {
    uint64_t freed_bytes;
    CRIA_TRY(cria_hub_remove(name, takes_all, &freed_bytes, err));
    cli_say("removed %s, which frees %s", name, cli_format_bytes(freed_bytes).text);
    return CRIA_OK;
}

/* Other programs use this cache too, so anything but a model's whole name takes a person's word. */
static cria_status remove_if_agreed(const cria_catalog *catalog, const char *name, bool takes_all, cria_error *err) {
    for (size_t i = 0; i < catalog->models.len; i++) {
        const cria_listed_model *model = &catalog->models.data[i];
        if (takes_all ? is_in_repository(model, name) : strcmp(model->name, name) == 0)
            cli_say("  %s (%s)", model->name, cli_format_bytes(model->size_bytes).text);
    }
    if (!isatty(STDIN_FILENO))
        return cria_fail(err, CRIA_ERR_INVALID, "nothing was removed; give a model's whole name, as above");
    cli_say("Remove %s? [y/N]", takes_all ? "these" : "this");
    return user_agrees() ? remove_now(name, takes_all, err) : cria_fail(err, CRIA_ERR_CANCELLED, "nothing was removed");
}

static const cria_listed_model *find_exactly(const cria_catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->models.len; i++)
        if (strcmp(catalog->models.data[i].name, name) == 0) return &catalog->models.data[i];
    return NULL;
}

static cria_status remove_named(const cria_catalog *catalog, const char *given, cria_error *err) {
    const cria_listed_model *model = find_exactly(catalog, given);
    bool is_whole_name = model != NULL;
    if (!model && count_in_repository(catalog, given) > 1) return remove_if_agreed(catalog, given, true, err);
    if (!model) CRIA_TRY(cria_catalog_find(catalog, given, &model, err));
    if (model->origin == CRIA_FROM_OLLAMA)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria only reads Ollama's store; run 'ollama rm %.200s'",
                         model->name);
    return is_whole_name ? remove_now(model->name, false, err) : remove_if_agreed(catalog, model->name, false, err);
}

static cria_status run(const cli_line *line, cria_error *err) {
    cria_catalog catalog = {0};
    cria_status status = cria_catalog_scan(&catalog, err);
    if (status == CRIA_OK) status = remove_named(&catalog, line->operands[0], err);
    cria_catalog_deinit(&catalog);
    return status;
}

const cli_command cli_rm_command = {
    .name = "rm",
    .summary = "Remove a downloaded model",
    .operands = {"NAME"},
    .description =
        "Removes a model from the Hugging Face cache, in all its revisions. Other programs use that cache too.\n"
        "NAME is as 'cria list' shows it. For a part of a name, or a repository with several models, cria asks.\n\n"
        "  cria rm ibm-granite/granite-4.0-350m:Q8_0\n",
    .run = run,
};
