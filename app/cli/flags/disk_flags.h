/* disk_flags.h: --cache-dir and its limit. */
#pragma once

#include "cli/flags/flags.h"

/* Its struct is cria_engine_options. */
extern const cli_group cli_disk_group;

/* It makes the folder too, so that a bad one stops the command at once, and not each load of a model. */
cria_status cli_read_disk_options(const cli_line *line, cria_engine_options *options, cria_error *err);
