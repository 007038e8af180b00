/* commands.h: the subcommands, each in a file of its name. main.c lists them. */
#pragma once

#include "cli/flags.h"

extern const cli_command cli_run_command;
extern const cli_command cli_serve_command; /* In server/. */
extern const cli_command cli_embed_command;
extern const cli_command cli_pull_command;
extern const cli_command cli_convert_command;
extern const cli_command cli_inspect_command;
extern const cli_command cli_bench_command;
extern const cli_command cli_perplexity_command;
extern const cli_command cli_tokenize_command;
extern const cli_command cli_logits_command;
