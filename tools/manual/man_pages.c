#include "manual.h"

#include <stdio.h>

/* Left alone, roff would read some of these as requests, and typeset others so that a pasted example fails. */
static void print_text(cria_str text) {
    printf("\\&");
    for (size_t i = 0; i < text.len; i++) {
        switch (text.data[i]) {
        case '\\': printf("\\e"); break;
        case '-': printf("\\-"); break;
        case '\'': printf("\\(aq"); break;
        case '`': printf("\\(ga"); break;
        case '^': printf("\\(ha"); break;
        case '~': printf("\\(ti"); break;
        default: putchar(text.data[i]);
        }
    }
}

static void print_line(const char *before, const char *text, const char *after) {
    printf("%s", before);
    print_text(cria_str_of(text));
    printf("%s\n", after);
}

static void print_title(const char *name, const char *summary) {
    printf(".TH \"%s\" 1 \"\" \"cria %s\" \"cria manual\"\n.nh\n.ad l\n", name, cria_version());
    printf(".SH NAME\n%s \\- %s\n", name, summary);
}

/* An indented line is an example. */
static void print_description(const char *text) {
    printf(".SH DESCRIPTION\n");
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        if (end == text) {
            printf(".PP\n");
            continue;
        }
        if (*text == ' ') printf(".EX\n");
        print_text((cria_str){text, (size_t)(end - text)});
        printf(*text == ' ' ? "\n.EE\n" : "\n");
    }
}

static void print_flag(const cli_flag *flag) {
    print_line(".TP\n\\fB", flag->names, flag->value ? " \\c" : "\\fR");
    if (flag->value) print_line("\\fI", flag->value, "\\fR");
    print_line("", flag->help, "");
    if (flag->variable) printf("[\\fB%s\\fR]\n", flag->variable);
}

void print_command_page(const cli_command *command) {
    char name[64];
    snprintf(name, sizeof name, "cria-%s", command->name);
    print_title(name, command->summary);
    printf(".SH SYNOPSIS\n.B cria %s\n", command->name);
    for (size_t i = 0; i < CLI_MAX_OPERANDS && command->operands[i]; i++) printf(".I %s\n", command->operands[i]);
    printf("[flags]\n");
    print_description(command->description);

    printf(".SH OPTIONS\n");
    const cli_group *group, *titled = NULL;
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(command, i, &group)); i++) {
        if (!cli_is_offered(flag)) continue;
        if (group != titled) print_line(".SS \"", group->title, "\"");
        titled = group;
        print_flag(flag);
    }
    printf(".SH SEE ALSO\n.BR cria (1)\n");
}

void print_overview_page(void) {
    print_title("cria", "Run language models");
    printf(".SH SYNOPSIS\n.B cria\n.I COMMAND\n[flags]\n.br\n.B cria \\-\\-version\n");
    print_description(CLI_INTRODUCTION);
    printf(".SH COMMANDS\n");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) {
        printf(".TP\n.B %s\n", CLI_COMMANDS[c]->name);
        print_line("", CLI_COMMANDS[c]->summary, ". See");
        printf(".BR cria\\-%s (1).\n", CLI_COMMANDS[c]->name);
    }
    printf(".SH EXIT STATUS\n0, or 1 after a failure, which one line on standard error explains.\n"
           ".SH SEE ALSO\nThe whole manual is in\n.I share/doc/cria\nunder the prefix that cria is installed in.\n");
}
