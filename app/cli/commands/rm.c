#include "cli/commands.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "hub/catalog.h"
#include "hub/removal.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

/* One model, or without it all those of a repository. */
typedef struct {
    const char *name;
    const cria_listed_model *model;
} target;

static bool would_go(const cria_listed_model *model, target t) {
    if (t.model) return model == t.model || cria_is_quantised_from(model, t.model);
    return model->origin == CRIA_FROM_HUB && cria_str_is((cria_str){model->name, strcspn(model->name, ":")}, t.name);
}

static size_t count_going(const cria_catalog *catalog, target t) {
    size_t count = 0;
    for (size_t i = 0; i < catalog->models.len; i++) count += would_go(&catalog->models.data[i], t);
    return count;
}

static const cria_listed_model *find_exactly(const cria_catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->models.len; i++)
        if (strcmp(catalog->models.data[i].name, name) == 0) return &catalog->models.data[i];
    return NULL;
}

static cria_status find_target(const cria_catalog *catalog, const char *given, target *out, cria_error *err) {
    *out = (target){given, find_exactly(catalog, given)};
    if (count_going(catalog, *out) > 0) return CRIA_OK;
    CRIA_TRY(cli_find_listed(catalog, given, &out->model, err));
    out->name = out->model->name;
    return CRIA_OK;
}

static bool user_agrees(void) {
    char answer[16] = "";
    return fgets(answer, sizeof answer, stdin) && tolower((unsigned char)answer[0]) == 'y';
}

static cria_status ask(const cria_catalog *catalog, target t, cria_error *err) {
    for (size_t i = 0; i < catalog->models.len; i++) {
        const cria_listed_model *model = &catalog->models.data[i];
        if (would_go(model, t))
            cli_say("  %s (%s)%s", model->name, cli_format_bytes(model->size_bytes).text,
                    model->quant && model != t.model ? ", which cannot run without the weights above" : "");
    }
    bool are_several = count_going(catalog, t) > 1;
    if (!isatty(STDIN_FILENO))
        return cria_fail(err, CRIA_ERR_INVALID, "nothing was removed; give %s",
                         are_several ? "these names one at a time, from the last" : "the whole name, as above");
    cli_say("Remove %s? [y/N]", are_several ? "these" : "this");
    return user_agrees() ? CRIA_OK : cria_fail(err, CRIA_ERR_CANCELLED, "nothing was removed");
}

/* Other programs use this cache too, so only a model that is named in full goes without a person's word. */
static cria_status remove_named(const cria_catalog *catalog, const char *given, cria_error *err) {
    target t;
    CRIA_TRY(find_target(catalog, given, &t, err));
    if (t.model && t.model->origin == CRIA_FROM_OLLAMA)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria only reads Ollama's store; run 'ollama rm %.200s'", t.name);
    if (!t.model || strcmp(t.name, given) != 0 || count_going(catalog, t) > 1) CRIA_TRY(ask(catalog, t, err));
    uint64_t freed_bytes;
    CRIA_TRY(cria_hub_remove(t.name, !t.model, &freed_bytes, err));
    cli_say("removed %s, which frees %s", t.name, cli_format_bytes(freed_bytes).text);
    return CRIA_OK;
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
        "NAME is as 'cria list' shows it. For a part of a name, or if several models would go, cria asks.\n\n"
        "  cria rm ibm-granite/granite-4.0-350m:Q8_0\n",
    .run = run,
};
