#include "cli/flags/named_model.h"

#include "base/file.h"
#include "cli/terminal.h"
#include "hub/cache.h"

#include <errno.h>

/* ---- What belongs to a listed model ---- */

/* A command without the flag has no use for the setting. */
static cria_status add_default(cli_line *line, const char *flag, const char *text, const char *origin,
                               cria_error *err) {
    return text ? cli_line_add(line, (cli_addition){flag, text, origin, .is_default = true}, err) : CRIA_OK;
}

static cria_status add_parameters(cli_line *line, const cria_listed_model *model, cria_error *err) {
    static const struct {
        const char *name, *flag;
    } flags[] = {
        {"temperature", "--temp"},
        {"top_k", "--top-k"},
        {"top_p", "--top-p"},
        {"min_p", "--min-p"},
        {"typical_p", "--typical"},
        {"repeat_last_n", "--repeat-last-n"},
        {"repeat_penalty", "--repeat-penalty"},
        {"presence_penalty", "--presence-penalty"},
        {"frequency_penalty", "--frequency-penalty"},
        {"mirostat", "--mirostat"},
        {"mirostat_tau", "--mirostat-ent"},
        {"mirostat_eta", "--mirostat-lr"},
        {"seed", "--seed"},
        {"num_predict", "--n-predict"},
        {"stop", "--stop"},
    };
    /* These only tune Ollama's own engine. cria gives each model the longest context that fits. */
    static const char needless[] = "num_ctx num_keep num_batch num_gpu main_gpu num_thread use_mmap use_mlock low_vram";
    const json_t *pairs = json_object_get(model->modelfile, "parameters");
    for (size_t n = 0; n < json_array_size(pairs); n++) {
        cria_str name = cria_json_str(json_array_get(json_array_get(pairs, n), 0));
        const char *text = cria_json_str(json_array_get(json_array_get(pairs, n), 1)).data;
        size_t i = 0;
        while (i < CRIA_COUNT(flags) && !cria_str_is(name, flags[i].name)) i++;
        if (i == CRIA_COUNT(flags) && !cria_str_is_among(name, needless))
            cli_note("%s: PARAMETER %.*s has no effect", model->name, CRIA_STR_ARG(name));
        if (i < CRIA_COUNT(flags) && !(cria_str_is(name, "num_predict") && *text == '-'))
            CRIA_TRY(add_default(line, flags[i].flag, text, "the model's PARAMETER in Ollama", err));
    }
    return CRIA_OK;
}

static cria_status add_modelfile(cli_line *line, const cria_listed_model *model, cria_error *err) {
    if (json_object_get(model->modelfile, "template") && cli_line_offers(line, "--chat-template") &&
        !cli_line_has(line, "--chat-template") && !cli_line_has(line, "--chat-template-file"))
        cli_note("%s: chats follow the template in the model's file, and not Ollama's TEMPLATE", model->name);
    const char *system = json_string_value(json_object_get(model->modelfile, "system"));
    if (!cli_line_has(line, "--system-prompt-file") && !cli_line_has(line, "--raw"))
        CRIA_TRY(add_default(line, "--system-prompt", system, model->name, err));
    return add_parameters(line, model, err);
}

static cria_status check_whole(const cria_listed_model *model, cria_error *err) {
    return model->problem ? cria_fail(err, CRIA_ERR_UNSUPPORTED, "%.200s: %s", model->name, model->problem) : CRIA_OK;
}

cria_status cli_line_use_model(cli_line *line, const cria_listed_model *model, cria_error *err) {
    CRIA_TRY(check_whole(model, err));
    line->listed = model;
    CRIA_TRY(cli_line_add(line, (cli_addition){"--model", model->path, model->name, .is_default = false}, err));
    CRIA_TRY(add_default(line, "--quant", model->quant, model->name, err));
    if (model->adapters.len && !cli_line_offers(line, "--lora") && cli_line_offers(line, "--threads"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%.200s has an adapter, which this command cannot apply",
                         model->name);
    for (size_t i = model->adapters.len; i-- > 0;)
        CRIA_TRY(add_default(line, "--lora", model->adapters.data[i].data, model->name, err));
    return add_modelfile(line, model, err);
}

/* ---- What a name stands for ---- */

bool cli_is_path(const char *text) {
    return !*text || strchr("/.~", *text) || cria_path_exists(text) || errno != ENOENT ||
           (cria_str_ends_with(cria_str_of(text), cria_str_of(".gguf")) && !strchr(text, ':'));
}

static bool is_hub_name(const char *text) {
    cria_repository repository;
    return cria_repository_init(&repository, (cria_str){text, strcspn(text, ":")}, NULL) == CRIA_OK;
}

/* A base model's name is often the start of its chat model's. */
cria_status cli_find_listed(const cria_catalog *catalog, const char *name, const cria_listed_model **out,
                            cria_error *err) {
    cria_status status = cria_catalog_find(catalog, name, out, err);
    if (!is_hub_name(name) || (*out && cria_is_name_of(cria_str_of(name), (*out)->name))) return status;
    *out = NULL;
    return cria_fail(err, CRIA_ERR_NOT_FOUND, "%.200s is not on this machine; see 'cria list'", name);
}

/* *out may stay NULL. */
static cria_status look_up(const char *name, cria_catalog *catalog, const cria_listed_model **out, cria_error *err) {
    *out = NULL;
    if (cli_is_path(name)) return CRIA_OK;
    if (catalog->models.len == 0) CRIA_TRY(cria_catalog_scan(catalog, err));
    cria_status status = cli_find_listed(catalog, name, out, err);
    if (*out && !cria_is_name_of(cria_str_of(name), (*out)->name)) cli_note("using %s", (*out)->name);
    return status == CRIA_ERR_NOT_FOUND ? CRIA_OK : status;
}

cria_status cli_find_path(const char **path, const char **quant, cria_hub_model *found, cria_error *err) {
    cria_catalog catalog = {0};
    const cria_listed_model *model;
    cria_status status = look_up(*path, &catalog, &model, err);
    if (model)
        status = check_whole(model, err);
    else if (status == CRIA_OK && !cli_is_path(*path) && is_hub_name(*path))
        status = cria_fail(err, CRIA_ERR_NOT_FOUND,
                           "%s is not on this machine; check the path, or download it with 'cria pull'", *path);
    if (model && status == CRIA_OK) {
        if (model->adapters.len) cli_note("%s: its adapter is left out", model->name);
        snprintf(found->path, sizeof found->path, "%s", model->path);
        snprintf(found->quant, sizeof found->quant, "%s", model->quant ? model->quant : "");
        *path = found->path;
        if (!*quant && model->quant) *quant = found->quant;
    }
    cria_catalog_deinit(&catalog);
    return status;
}

static cria_status add_operand(cli_line *line, const char *flag, const char *text, cria_error *err) {
    return cli_line_add(line, (cli_addition){flag, text, "MODEL", .is_default = false}, err);
}

/* As in smol:Q8_0, before that has been made or downloaded. */
static cria_status name_other_quant(cli_line *line, const char *name, cria_catalog *catalog, cria_error *err) {
    const char *quant = strchrnul(name, ':');
    const cria_listed_model *model = NULL;
    if (*quant) cria_catalog_find(catalog, cria_path_printf("%.*s", (int)(quant - name), name).text, &model, NULL);
    if (!model || model->origin != CRIA_FROM_HUB)
        return cria_fail(err, CRIA_ERR_NOT_FOUND,
                         "\"%.200s\" is no path, no OWNER/REPO on the hub, and no part of a name in 'cria list'", name);
    if (!is_hub_name(model->name)) { /* It has no owner, so -hf does not take it. */
        CRIA_TRY(cli_line_use_model(line, model, err));
        return add_default(line, "--quant", quant + 1, name, err);
    }
    const char *whole =
        cria_arena_printf(&catalog->arena, "%.*s%s", (int)strcspn(model->name, ":"), model->name, quant);
    if (!whole) return cria_no_memory(err);
    cli_note("using %s", whole);
    return add_operand(line, "--hf-repo", whole, err);
}

static cria_status name_by_operand(cli_line *line, const char *name, cria_catalog *catalog, cria_error *err) {
    if (cli_is_path(name)) return add_operand(line, "--model", name, err);
    const cria_listed_model *model;
    CRIA_TRY(look_up(name, catalog, &model, err));
    /* -hf completes a download, and fetches what is published beside the model. */
    if (model && model->origin == CRIA_FROM_HUB && is_hub_name(model->name) &&
        (model->problem || (is_hub_name(name) && !model->quant)))
        return add_operand(line, "--hf-repo", model->name, err);
    if (model) return cli_line_use_model(line, model, err);
    return is_hub_name(name) ? add_operand(line, "--hf-repo", name, err) : name_other_quant(line, name, catalog, err);
}

/* The -m or -hf that counts, or NULL. */
static const cli_match *find_naming(const cli_line *line) {
    for (size_t i = line->matches.len; i-- > 0;)
        if (cria_str_is_among(cria_str_of(line->matches.data[i].flag->variable), "LLAMA_ARG_MODEL LLAMA_ARG_HF_REPO"))
            return &line->matches.data[i];
    return NULL;
}

cria_status cli_line_name_model(cli_line *line, cria_catalog *catalog, cria_error *err) {
    if (!cria_str_is(cria_str_of(line->command->operands[0]), CLI_MODEL_OPERAND)) return CRIA_OK;
    const char *name = line->operands[0];
    const cli_match *naming = find_naming(line);
    if (name && naming && naming->spelling.data[0] == '-')
        return cria_fail(err, CRIA_ERR_INVALID,
                         "\"%.200s\" belongs to no flag, and the model is named already; see 'cria %s --help'", name,
                         line->command->name);
    if (name) return name_by_operand(line, name, catalog, err);
    const cria_listed_model *model = NULL;
    if (naming && strcmp(naming->flag->variable, "LLAMA_ARG_MODEL") == 0)
        CRIA_TRY(look_up(naming->text, catalog, &model, err));
    return model ? cli_line_use_model(line, model, err) : CRIA_OK;
}
