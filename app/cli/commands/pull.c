#include "cli/commands.h"
#include "cli/terminal.h"
#include "hub/hub.h"
#include "hub/keeping.h"

#include <stdio.h>

static const cli_flag FLAGS[] = {
    {"-hff, --hf-file", "FILE", cli_parse_text, offsetof(cria_hub_options, file), NULL,
     "A GGUF file of the repository, in place of QUANT."},
    {"--force", NULL, cli_parse_switch, offsetof(cria_hub_options, takes_any), NULL,
     "Download it even if its settings and headers show that cria cannot run it."},
};

static const cli_group GROUP = {"Downloading", FLAGS, CRIA_COUNT(FLAGS)};

static cria_status run(const cli_line *line, cria_error *err) {
    cria_hub_options options = {.refresh = true, .wants_projector = true, .progress = cli_progress()};
    CRIA_TRY(cli_read(line, &GROUP, &options, err));
    cria_hub_model model;
    CRIA_TRY(cria_hub_fetch(line->operands[0], options, &model, err));
    if (model.quant[0]) {
        cli_note("there is no %s file, so cria quantises these weights", model.quant);
        CRIA_TRY(cria_hub_keep_quantised(model.path, model.quant, 0, options.progress, err));
    }
    cli_progress_end();
    puts(model.path);
    return CRIA_OK;
}

const cli_command cli_pull_command = {
    .name = "pull",
    .summary = "Download a model, or bring it up to date",
    .operands = {"OWNER/REPO[:QUANT]"},
    .description =
        "Downloads the latest revision of a model from the Hugging Face hub and prints its path. Files that are\n"
        "already in the cache are checked, and replaced if damaged. An interrupted download continues.\n"
        "QUANT picks among a repository's GGUF files; without it, Q4_K_M is preferred, then Q8_0.\n"
        "HF_TOKEN gives access to gated models, and HF_HOME moves the cache.\n\n"
        "  cria pull ibm-granite/granite-4.0-350m\n",
    .groups = {&GROUP},
    .run = run,
};
