/* Prints the commands, flags, variables and routes that the program offers, one to a line, for test_surface.py. */
#include "cli/commands.h"
#include "server/routes.h"

#include <stdio.h>

static void print_command(const cli_command *command) {
    printf("command %s", command->name);
    for (size_t i = 0; i < CLI_MAX_OPERANDS && command->operands[i]; i++)
        if (command->operands[i][0] != '[') printf(" OPERAND");
    putchar('\n');
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(command, i, NULL)); i++) {
        if (flag->parse == cli_refuse) continue;
        const char *note = flag->parse == cli_ignore ? " (ignored)" : "";
        for (cria_str rest = cria_str_of(flag->names), name; cli_next_item(&rest, &name);)
            printf("flag %s %.*s%s%s\n", command->name, CRIA_STR_ARG(name), flag->value ? " VALUE" : "", note);
        if (flag->variable) printf("variable %s %s%s\n", command->name, flag->variable, note);
    }
}

int main(void) {
    for (size_t c = 0; CLI_COMMANDS[c]; c++) print_command(CLI_COMMANDS[c]);
    for (const route *r = ROUTES; r->path; r++)
        printf("route %s %s%s\n", r->method, r->path, r->access == PUBLIC ? " (no key)" : "");
    return 0;
}
