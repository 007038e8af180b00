/* commands.h: the subcommands, each in a file of its name. commands.c lists them. */
#pragma once

#include "cli/flags/flags.h"

extern const cli_command cli_run_command;
extern const cli_command cli_serve_command;
extern const cli_command cli_embed_command;
extern const cli_command cli_list_command;
extern const cli_command cli_pull_command;
extern const cli_command cli_rm_command;
extern const cli_command cli_convert_command;
extern const cli_command cli_tune_command;
extern const cli_command cli_inspect_command;
extern const cli_command cli_bench_command;
extern const cli_command cli_perplexity_command;
extern const cli_command cli_tokenize_command;
extern const cli_command cli_logits_command;

extern const cli_command *const CLI_COMMANDS[]; /* Ends with NULL. */
extern const char CLI_INTRODUCTION[];           /* What cria does, in the form of a command's description. */
