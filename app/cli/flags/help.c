#include "cli/flags/flags.h"

#include <stdio.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

/* Starts a new line, at `indent`, for a word that would not fit. */
static void print_words(const char *text, int indent, int *column) {
    while (*(text += strspn(text, " "))) {
        int len = (int)strcspn(text, " ");
        if (*column > indent && *column + 1 + len > LINE_WIDTH) *column = printf("\n%*s", indent, "") - 1;
        *column += printf("%s%.*s", *column > indent ? " " : "", len, text);
        text += len;
    }
}

static void print_flag(const cli_flag *flag) {
    int column = printf("  %s%s%s", flag->names, flag->value ? " " : "", flag->value ? flag->value : "");
    if (column + 2 > HELP_COLUMN) column = printf("\n") - 1;
    column += printf("%*s", HELP_COLUMN - column, "");
    print_words(flag->help, HELP_COLUMN, &column);
    if (flag->variable) {
        char variable[80];
        snprintf(variable, sizeof variable, "[%s]", flag->variable);
        print_words(variable, HELP_COLUMN, &column);
    }
    putchar('\n');
}

void cli_print_help(const cli_command *command) {
    printf("Usage: cria %s", command->name);
    for (size_t i = 0; i < CLI_MAX_OPERANDS && command->operands[i]; i++) printf(" %s", command->operands[i]);
    printf(" [flags]\n\n%s", command->description);
    const cli_group *group, *titled = NULL;
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(command, i, &group)); i++) {
        if (!cli_is_offered(flag)) continue;
        if (group != titled) printf("\n%s:\n", group->title);
        titled = group;
        print_flag(flag);
    }
}
