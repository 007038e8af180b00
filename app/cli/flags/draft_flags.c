#include "cli/flags/draft_flags.h"

#include "base/file.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "tune/tune.h"

typedef struct {
    cria_engine_options options;
    const char *hub_name;
} draft_settings;

#define DRAFT_FIELD(name) offsetof(draft_settings, options.name)

static const cli_flag DRAFT_FLAGS[] = {
    {"--spec-type", "TYPES", cli_parse_text, DRAFT_FIELD(spec_type), "LLAMA_ARG_SPEC_TYPE",
     "Such as none, ngram or ngram,draft-mtp. Default: n-grams, and a drafter that is named, shipped or tuned."},
    {"-md, --spec-draft-model, --model-draft", "PATH", cli_parse_text, DRAFT_FIELD(draft_path),
     "LLAMA_ARG_SPEC_DRAFT_MODEL", "A small model with the same vocabulary, or a drafter trained for this model."},
    {"-hfd, -hfrd, --spec-draft-hf, --hf-repo-draft", "OWNER/REPO[:QUANT]", cli_parse_text,
     offsetof(draft_settings, hub_name), "LLAMA_ARG_SPEC_DRAFT_HF_REPO", "The same, from the hub."},
    {"--spec-draft-quant", "TYPE", cli_parse_text, DRAFT_FIELD(draft_quant), NULL,
     "For a drafter stored as floats: a type as for --quant, or none. Default: Q8_0."},
    {"--spec-draft-n-max, --draft-max, --draft", "N", cli_parse_limit, DRAFT_FIELD(n_draft_max),
     "LLAMA_ARG_SPEC_DRAFT_N_MAX", "The longest draft. Below it, the length follows the measured gain."},
    {"--spec-draft-n-min, --draft-min", "N", cli_parse_count, DRAFT_FIELD(n_draft_min), "LLAMA_ARG_SPEC_DRAFT_N_MIN",
     "The shortest. Equal to the longest, it fixes the length, and -md then drafts alone."},

    {"--spec-draft-p-min, --draft-p-min", "X", cli_ignore, 0, "LLAMA_ARG_SPEC_DRAFT_P_MIN",
     "a draft's length follows the measured gain"},
    {"--spec-draft-p-split, --draft-p-split", "X", cli_ignore, 0, NULL, "drafts do not branch"},
    {"-ngld, --spec-draft-ngl, --gpu-layers-draft, --n-gpu-layers-draft, -td, --threads-draft, -ctkd, "
     "--cache-type-k-draft, -ctvd, --cache-type-v-draft",
     "VALUE", cli_ignore, 0, NULL, "cria sets the drafter up to match the model"},
    {"--spec-default", NULL, cli_ignore, 0, NULL, "drafting is on by default"},
    {"--spec-ngram-simple-size-n, --spec-ngram-simple-size-m, --spec-ngram-simple-min-hits, --spec-ngram-map-k-size-n, "
     "--spec-ngram-map-k-size-m, --spec-ngram-map-k-min-hits, --spec-ngram-map-k4v-size-n, "
     "--spec-ngram-map-k4v-size-m, --spec-ngram-map-k4v-min-hits, --spec-ngram-mod-n-match, --spec-ngram-mod-n-min, "
     "--spec-ngram-mod-n-max",
     "N", cli_ignore, 0, NULL, "cria has one n-gram drafter, which needs no tuning"},
};

const cli_group cli_draft_group = {"Drafting (it changes the speed, never the text)", DRAFT_FLAGS,
                                   CRIA_COUNT(DRAFT_FLAGS)};

/* Another repository's model may itself be meant as the drafter, although it has one beside it. */
static bool wants_drafter_beside_model(const char *name, const char *targets_name, const char *spec_type) {
    if (spec_type && strstr(spec_type, "draft-")) return !strstr(spec_type, "draft-simple");
    size_t len = strcspn(name, ":");
    return targets_name && strcspn(targets_name, ":") == len && strncmp(name, targets_name, len) == 0;
}

static bool generates(const cli_command *command) {
    for (size_t i = 0; i < CLI_MAX_GROUPS; i++)
        if (command->groups[i] == &cli_draft_group) return true;
    return false;
}

cria_status cli_read_draft_options(const cli_line *line, cria_engine_options *options, cli_drafter_files *files,
                                   cria_error *err) {
    cria_hub_model *found = &files->named;
    draft_settings settings = {.options = *options};
    CRIA_TRY(cli_read(line, &cli_draft_group, &settings, err));
    *options = settings.options;
    if (!generates(line->command)) options->spec_type = "none";
    if (!settings.hub_name)
        return options->draft_path ? cli_find_path(&options->draft_path, &options->draft_quant, found, err) : CRIA_OK;
    if (options->draft_path) return cria_fail(err, CRIA_ERR_INVALID, "-md and -hfd both name a drafter; give only one");
    cli_model_choice target = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &target, err));
    cria_hub_options fetching = {.wants_drafter =
                                     wants_drafter_beside_model(settings.hub_name, target.hub_name, options->spec_type),
                                 .progress = cli_progress()};
    CRIA_TRY(cria_hub_fetch(settings.hub_name, fetching, found, err));
    options->draft_path = found->path;
    if (!options->draft_quant && found->quant[0]) options->draft_quant = found->quant;
    return CRIA_OK;
}

/* The model runs without it, so only an interruption is a failure. */
static cria_status add_shipped_drafter(const cli_line *line, cria_engine_options *options, cria_hub_model *found,
                                       cria_error *err) {
    cli_model_choice target = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &target, err));
    if (options->spec_type || options->draft_path || options->n_draft_max == 0) return CRIA_OK;
    if (line->listed) options->default_draft_path = line->listed->drafter;
    if (!target.hub_name) return CRIA_OK;
    cria_status status = cria_hub_fetch_shipped_drafter(target.hub_name, cli_progress(), found, err);
    cli_progress_end();
    if (status == CRIA_ERR_CANCELLED) return status;
    if (status != CRIA_OK)
        cli_note("a drafter is left out: %s", err->message);
    else if (found->path[0])
        options->default_draft_path = found->path;
    return CRIA_OK;
}

bool cli_lacks_drafter(const cria_model *model, const cria_engine_options *options) {
    return !options->spec_type && !options->draft_path && !options->default_draft_path && options->n_draft_max > 0 &&
           !cria_model_has_mtp_head(model);
}

/* The drafter that `cria tune` made is the last choice, unless its type was asked for. */
static cria_status add_tuned_drafter(const cria_model *model, cria_engine_options *options, cli_tuned_files *found,
                                     cria_error *err) {
    bool is_asked_for = options->spec_type && strstr(options->spec_type, "draft-tuned");
    if (options->draft_path || !(is_asked_for || cli_lacks_drafter(model, options))) return CRIA_OK;
    if (cli_find_tuned_files(model, found, NULL) == CRIA_OK && cria_path_exists(found->drafter.text))
        *(is_asked_for ? &options->draft_path : &options->default_draft_path) = found->drafter.text;
    else if (is_asked_for)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "this model has no tuned drafter; 'cria tune' makes one");
    return CRIA_OK;
}

cria_status cli_add_default_drafter(const cli_line *line, const cria_model *model, cria_engine_options *options,
                                    cli_drafter_files *files, cria_error *err) {
    if (!cria_model_describe(model)->generates) return CRIA_OK;
    CRIA_TRY(add_shipped_drafter(line, options, &files->shipped, err));
    return add_tuned_drafter(model, options, &files->tuned, err);
}
