#include "cli/flags/flags.h"

#include "cli/terminal.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

enum { VERBOSE, HELP };

static const cli_flag COMMON_FLAGS[] = {
    [VERBOSE] = {.names = "-v, --verbose", .help = "Say more on stderr."},
    [HELP] = {.names = "-h, --help, --usage", .help = "Explain the command. Brackets name environment variables."},
};

static const cli_group COMMON_GROUP = {"Every command", COMMON_FLAGS, CRIA_COUNT(COMMON_FLAGS)};

const cli_flag *cli_flag_at(const cli_command *command, size_t index, const cli_group **group) {
    for (size_t g = 0;; g++) {
        const cli_group *next = g < CLI_MAX_GROUPS && command->groups[g] ? command->groups[g] : &COMMON_GROUP;
        if (group) *group = next;
        if (index < next->n_flags) return &next->flags[index];
        if (next == &COMMON_GROUP) return NULL;
        index -= next->n_flags;
    }
}

bool cli_is_offered(const cli_flag *flag) {
    return flag->parse != cli_ignore && flag->parse != cli_refuse;
}

static bool is_spelling_of(cria_str spelling, cria_str name) {
    if (spelling.len != name.len) return false;
    for (size_t i = 0; i < name.len; i++)
        if ((i > 1 && spelling.data[i] == '_' ? '-' : spelling.data[i]) != name.data[i]) return false;
    return true;
}

static bool is_among(cria_str spelling, const char *names) {
    for (cria_str rest = cria_str_of(names), name; cli_next_item(&rest, &name);)
        if (is_spelling_of(spelling, name)) return true;
    return false;
}

static const cli_flag *find_flag(const cli_command *command, cria_str spelling) {
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(command, i, NULL)); i++)
        if (is_among(spelling, flag->names)) break;
    return flag;
}

static cria_status add_match(cli_line *line, cli_match match, cria_error *err) {
    return cria_array_push(&line->matches, match) ? CRIA_OK : cria_no_memory(err);
}

static cria_status match_environment(cli_line *line, cria_error *err) {
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(line->command, i, NULL)); i++) {
        const char *text = flag->variable ? getenv(flag->variable) : NULL;
        if (text && *text) CRIA_TRY(add_match(line, (cli_match){flag, cria_str_of(flag->variable), text}, err));
    }
    return CRIA_OK;
}

void cli_note_unknown_variables(const cli_command *command) {
    for (char **entry = environ; *entry; entry++) {
        cria_str name = {*entry, strcspn(*entry, "=")};
        bool is_known = !cria_str_starts_with(name, cria_str_of("LLAMA_ARG_"));
        const cli_flag *flag;
        for (size_t i = 0; !is_known && (flag = cli_flag_at(command, i, NULL)); i++)
            is_known = cria_str_is(name, flag->variable);
        if (!is_known) cli_note("%.*s has no effect: cria has no such variable", CRIA_STR_ARG(name));
    }
}

static cria_str spelling_in(const char *argument) {
    return (cria_str){argument, strncmp(argument, "--", 2) == 0 ? strcspn(argument, "=") : strlen(argument)};
}

/* As opposed to a negative number. */
static bool looks_like_a_flag(const char *argument) {
    return argument[0] == '-' && (argument[1] == '-' || isalpha((unsigned char)argument[1]));
}

static cria_str long_name_of(const cli_flag *flag) {
    cria_str rest = cria_str_of(flag->names), name = rest;
    while (cli_next_item(&rest, &name))
        if (cria_str_starts_with(name, cria_str_of("--"))) break;
    return name;
}

/* Moves *index on to the flag's value, if that is an argument of its own. */
static cria_status match_flag(cli_line *line, int argc, char **argv, int *index, cria_error *err) {
    const char *argument = argv[*index], *next = *index + 1 < argc ? argv[*index + 1] : NULL;
    cria_str spelling = spelling_in(argument);
    const char *equals = argument[spelling.len] ? argument + spelling.len : NULL;
    const cli_flag *flag = find_flag(line->command, spelling);
    if (!flag)
        return cria_fail(err, CRIA_ERR_INVALID, "%.*s is not a flag of this command; 'cria %s --help' lists them",
                         CRIA_STR_ARG(spelling), line->command->name);
    if (equals && (flag->parse == cli_parse_negation || !flag->parse))
        return cria_fail(err, CRIA_ERR_INVALID, "%.*s takes no value", CRIA_STR_ARG(spelling));
    if (equals || !flag->value) return add_match(line, (cli_match){flag, spelling, equals ? equals + 1 : "on"}, err);
    /* Some of llama.cpp's flags, such as -fa, take a value in one of its releases and none in another. */
    if (!cli_is_offered(flag) && (!next || looks_like_a_flag(next)))
        return add_match(line, (cli_match){flag, spelling, "on"}, err);
    if (!next)
        return cria_fail(err, CRIA_ERR_INVALID, "%s needs a value, as in %s %s", argument, argument, flag->value);
    if (find_flag(line->command, spelling_in(next)))
        return cria_fail(err, CRIA_ERR_INVALID,
                         "%s needs a value, but the flag %.200s follows it; if that is the value, write %.*s=%.200s",
                         argument, next, CRIA_STR_ARG(long_name_of(flag)), next);
    return add_match(line, (cli_match){flag, spelling, argv[++*index]}, err);
}

static cria_status add_operand(cli_line *line, const char *argument, cria_error *err) {
    for (size_t i = 0; i < CLI_MAX_OPERANDS && line->command->operands[i]; i++) {
        if (line->operands[i]) continue;
        line->operands[i] = argument;
        return CRIA_OK;
    }
    return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" belongs to no flag; see 'cria %s --help'", argument,
                     line->command->name);
}

cria_status cli_check_match(cli_match match, cria_error *err) {
    if (match.flag->parse == cli_ignore)
        cli_note("%.*s has no effect: %s", CRIA_STR_ARG(match.spelling), match.flag->help);
    if (match.flag->parse != cli_refuse) return CRIA_OK;
    if (!cria_str_is_among(cria_str_of(match.text), "off false disabled none 0 -1"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%.*s is not supported: %s", CRIA_STR_ARG(match.spelling),
                         match.flag->help);
    cli_note("%.*s has no effect: cria lacks what it turns off", CRIA_STR_ARG(match.spelling));
    return CRIA_OK;
}

static cria_status check_line(const cli_line *line, cria_error *err) {
    for (size_t i = 0; i < CLI_MAX_OPERANDS; i++)
        if (line->command->operands[i] && line->command->operands[i][0] != '[' && !line->operands[i])
            return cria_fail(err, CRIA_ERR_INVALID, "%s is missing; see 'cria %s --help'", line->command->operands[i],
                             line->command->name);
    for (size_t i = 0; i < line->matches.len; i++) CRIA_TRY(cli_check_match(line->matches.data[i], err));
    return CRIA_OK;
}

cria_status cli_line_init(cli_line *line, const cli_command *command, int argc, char **argv, cria_error *err) {
    *line = (cli_line){.command = command};
    CRIA_TRY(match_environment(line, err));
    for (int i = 0; i < argc && !line->wants_help; i++) {
        if (is_among(cria_str_of(argv[i]), COMMON_FLAGS[HELP].names))
            line->wants_help = true;
        else if (is_among(cria_str_of(argv[i]), COMMON_FLAGS[VERBOSE].names))
            line->verbose = true;
        else if (argv[i][0] == '-' && argv[i][1] != '\0')
            CRIA_TRY(match_flag(line, argc, argv, &i, err));
        else
            CRIA_TRY(add_operand(line, argv[i], err));
    }
    return line->wants_help ? CRIA_OK : check_line(line, err);
}

void cli_line_deinit(cli_line *line) {
    cria_free(line->matches.data);
}

bool cli_line_offers(const cli_line *line, const char *flag) {
    const cli_flag *found = find_flag(line->command, cria_str_of(flag));
    return found && cli_is_offered(found);
}

bool cli_line_has(const cli_line *line, const char *flag) {
    for (size_t i = 0; i < line->matches.len; i++)
        if (is_among(cria_str_of(flag), line->matches.data[i].flag->names)) return true;
    return false;
}

cria_status cli_line_add(cli_line *line, cli_addition addition, cria_error *err) {
    if (!cli_line_offers(line, addition.flag)) return CRIA_OK;
    cli_match match = {find_flag(line->command, cria_str_of(addition.flag)), cria_str_of(addition.origin),
                       addition.text};
    CRIA_TRY(add_match(line, match, err));
    if (!addition.is_default) return CRIA_OK;
    memmove(line->matches.data + 1, line->matches.data, (line->matches.len - 1) * sizeof match);
    line->matches.data[0] = match;
    return CRIA_OK;
}

cria_status cli_read(const cli_line *line, const cli_group *group, void *target, cria_error *err) {
    for (size_t i = 0; i < line->matches.len; i++) {
        cli_match match = line->matches.data[i];
        for (size_t f = 0; f < group->n_flags; f++) {
            if (match.flag != &group->flags[f]) continue;
            cria_status status = match.flag->parse(match.text, (char *)target + match.flag->offset, err);
            if (status == CRIA_OK) break;
            cria_error_prefix(err, "%.*s", CRIA_STR_ARG(match.spelling));
            return status;
        }
    }
    return CRIA_OK;
}
