/* draft_flags.h: --spec-type, -md and the rest, and the drafter that a model gets if they name none. */
#pragma once

#include "cli/flags/flags.h"
#include "cli/tuned_files.h"
#include "hub/hub.h"

/* For the commands that generate. */
extern const cli_group cli_draft_group;

/* What the options borrow from. */
typedef struct {
    cria_hub_model named, shipped;
    cli_tuned_files tuned;
} cli_drafter_files;

/* Adds the flags to the options, and downloads the drafter that they name if need be. */
cria_status cli_read_draft_options(const cli_line *line, cria_engine_options *options, cli_drafter_files *files,
                                   cria_error *err);
/* If they left the choice open: the drafter that is published with the model, or else a tuned one. */
cria_status cli_add_default_drafter(const cli_line *line, const cria_model *model, cria_engine_options *options,
                                    cli_drafter_files *files, cria_error *err);
/* The flags left the choice open, and so far there is none to choose. */
bool cli_lacks_drafter(const cria_model *model, const cria_engine_options *options);
