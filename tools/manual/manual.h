/* manual.h: the files that describe the command line to man and to shells. The build writes them from the program's
 * own tables, so they cannot go stale. Each function prints one file to standard output. */
#pragma once

#include "cli/commands.h"

void print_overview_page(void);
void print_command_page(const cli_command *command);

void print_bash_completions(void);
void print_zsh_completions(void);
void print_fish_completions(void);
