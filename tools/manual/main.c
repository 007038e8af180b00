/* Writes the man pages and the completions into the current folder. cmake/install.cmake runs it. */
#include "manual.h"

#include <stdio.h>
#include <stdlib.h>

static void finish_file(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return;
    perror("cannot write the manual");
    exit(EXIT_FAILURE);
}

static void start_file(const char *name) {
    finish_file();
    if (freopen(name, "w", stdout)) return;
    perror(name);
    exit(EXIT_FAILURE);
}

int main(void) {
    start_file("cria.1");
    print_overview_page();
    for (size_t c = 0; CLI_COMMANDS[c]; c++) {
        char name[64];
        snprintf(name, sizeof name, "cria-%s.1", CLI_COMMANDS[c]->name);
        start_file(name);
        print_command_page(CLI_COMMANDS[c]);
    }
    start_file("cria.bash");
    print_bash_completions();
    start_file("cria.zsh");
    print_zsh_completions();
    start_file("cria.fish");
    print_fish_completions();
    finish_file();
    return EXIT_SUCCESS;
}
