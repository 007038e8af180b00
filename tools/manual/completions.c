/* Every shell completes the commands, each command's flags, and paths where a flag or an operand takes one. */
#include "manual.h"

#include <stdio.h>

/* `value` is what --help calls it. */
static bool is_path(const char *value) {
    size_t index;
    return value &&
           cli_to_choice(value, "FILE, FOLDER, PATH, PATHS, MODEL, [MODEL], IN, OUT.gguf", &index, NULL) == CRIA_OK;
}

/* One spelling of one of a command's flags. Start from {command}. */
typedef struct {
    const cli_command *command;
    const cli_flag *flag;
    cria_str name, later_names;
    size_t next_index;
} spelling;

static bool next_spelling(spelling *s) {
    while (!cli_next_item(&s->later_names, &s->name)) {
        s->flag = cli_flag_at(s->command, s->next_index++, NULL);
        if (!s->flag) return false;
        if (cli_is_offered(s->flag)) s->later_names = cria_str_of(s->flag->names);
    }
    return true;
}

/* The first sentence, for use between single quotes. A backslash goes before each character of `special`. */
static void print_hint(const char *text, const char *special) {
    for (; *text && !(*text == '.' && (text[1] == ' ' || !text[1])); text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf(strchr(special, *text) ? "\\%c" : "%c", *text);
    }
}

/* ---- bash ---- */

static void print_bash_command(const cli_command *command) {
    printf("    %s)\n        case $flag in\n", command->name);
    for (spelling s = {.command = command}; next_spelling(&s);)
        if (s.flag->value)
            printf("        %.*s) %sreturn ;;\n", CRIA_STR_ARG(s.name), is_path(s.flag->value) ? "_cria_paths; " : "");
    printf("        esac\n");
    if (is_path(command->operands[0])) printf("        [[ $word == -* ]] || { _cria_paths; return; }\n");
    printf("        choices='");
    for (spelling s = {.command = command}; next_spelling(&s);) printf(" %.*s", CRIA_STR_ARG(s.name));
    printf("' ;;\n");
}

void print_bash_completions(void) {
    printf("_cria_paths() { compopt -o default; }\n\n"
           "_cria() {\n"
           "    local word=$2 flag=$3 command=${COMP_WORDS[1]} choices=\n"
           "    ((COMP_CWORD > 1)) || command=help\n"
           "    [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    case $command in\n"
           "    help) choices='--help --version");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) printf(" %s", CLI_COMMANDS[c]->name);
    printf("' ;;\n");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) print_bash_command(CLI_COMMANDS[c]);
    printf("    esac\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$word\")\n"
           "}\n\n"
           "complete -F _cria cria\n");
}

/* ---- zsh ---- */

static void print_zsh_value(const char *value) {
    printf(":");
    print_hint(value, ":");
    printf(":%s", is_path(value) ? "_files" : " ");
}

static void print_zsh_command(const cli_command *command) {
    printf("%s) _arguments :", command->name);
    for (spelling s = {.command = command}; next_spelling(&s);) {
        printf(" \\\n    '*%.*s[", CRIA_STR_ARG(s.name));
        print_hint(s.flag->help, "\\[]");
        printf("]");
        if (s.flag->value) print_zsh_value(s.flag->value);
        printf("'");
    }
    for (size_t i = 0; i < CLI_MAX_OPERANDS && command->operands[i]; i++) {
        printf(" \\\n    '%s", command->operands[i][0] == '[' ? ":" : "");
        print_zsh_value(command->operands[i]);
        printf("'");
    }
    printf(" ;;\n");
}

void print_zsh_completions(void) {
    printf("#compdef cria\n\nlocal -a cria_commands=(\n");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) {
        printf("    '%s:", CLI_COMMANDS[c]->name);
        print_hint(CLI_COMMANDS[c]->summary, "\\");
        printf("'\n");
    }
    printf(")\n"
           "if ((CURRENT == 2)) || [[ $words[2] == help ]]; then\n"
           "    _describe command cria_commands\n"
           "    return\n"
           "fi\n\n"
           "shift words\n"
           "((CURRENT--))\n"
           "case $words[1] in\n");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) print_zsh_command(CLI_COMMANDS[c]);
    printf("esac\n");
}

/* ---- fish ---- */

static void print_fish_command(const cli_command *command) {
    printf("\ncomplete -c cria -n '__cria_command_is \"\"; or __cria_command_is help' -a %s -d '", command->name);
    print_hint(command->summary, "\\");
    printf("'\n");
    if (is_path(command->operands[0])) printf("complete -c cria -n '__cria_command_is %s' -F\n", command->name);
    for (spelling s = {.command = command}; next_spelling(&s);) {
        bool is_long = s.name.data[1] == '-';
        printf("complete -c cria -n '__cria_command_is %s' %s %.*s", command->name, is_long ? "-l" : "-o",
               CRIA_STR_ARG(cria_str_slice(s.name, is_long ? 2 : 1, s.name.len)));
        if (s.flag->value) printf(is_path(s.flag->value) ? " -r -F" : " -x");
        printf(" -d '");
        print_hint(s.flag->help, "\\");
        printf("'\n");
    }
}

void print_fish_completions(void) {
    printf("function __cria_command_is\n"
           "    set -l words (commandline -opc)\n"
           "    test \"$words[2]\" = $argv[1]\n"
           "end\n\n"
           "complete -c cria -f\n");
    for (size_t c = 0; CLI_COMMANDS[c]; c++) print_fish_command(CLI_COMMANDS[c]);
}
