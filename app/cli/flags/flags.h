/* flags.h: subcommands and their flags, as tables. One table drives parsing, the environment, --help, the
 * man pages and the shells' completions.
 *
 * A command line is matched against its command's groups once. The command then reads each group into a struct that
 * holds the defaults, at a time of its choosing: sampling flags, for one, apply on top of the model's own settings. */
#pragma once

#include "base/span.h"
#include "hub/catalog.h"

/* Stores what `text` means in `field`. The caller puts the flag's name before an error's message. */
typedef cria_status cli_parser(const char *text, void *field, cria_error *err);

typedef struct {
    const char *names;    /* Such as "-m, --model". */
    const char *value;    /* What --help calls the value. NULL for a switch, whose parser is given "on". */
    cli_parser *parse;    /* A parser below, or the command's own. */
    size_t offset;        /* Of the field in the group's struct. */
    const char *variable; /* Optional: the environment variable, which the flag overrides. */
    const char *help;
} cli_flag;

typedef struct {
    const char *title;
    const cli_flag *flags;
    size_t n_flags;
} cli_group;

typedef struct cli_line cli_line;

/* The operand that stands for -m or -hf. */
#define CLI_MODEL_OPERAND "[MODEL]"

enum { CLI_MAX_GROUPS = 20, CLI_MAX_OPERANDS = 2 };

typedef struct {
    const char *name;
    const char *summary; /* Half a line, for the list of commands. */
    const char
        *operands[CLI_MAX_OPERANDS]; /* What --help calls the arguments that are not flags. [This] is optional. */
    const char *description;         /* What it does, with examples. Ends with a newline. */
    const cli_group *groups[CLI_MAX_GROUPS];
    cria_status (*run)(const cli_line *line, cria_error *err); /* main prints the error. */
    /* Optional: what the ranks of an MPI job do instead, while rank 0 runs. */
    cria_status (*assist)(const cli_line *line, cria_error *err);
} cli_command;

typedef struct {
    const cli_flag *flag;
    cria_str spelling;
    const char *text;
} cli_match;

/* Borrows the arguments. */
struct cli_line {
    const cli_command *command;
    const char *operands[CLI_MAX_OPERANDS];
    CRIA_ARRAY(cli_match) matches;   /* The environment's, then the arguments' in order, so the last one wins. */
    bool wants_help, verbose;        /* Every command takes -h and -v. */
    const cria_listed_model *listed; /* If the model was named from the list: see named_model.h. */
};

/* Refuses unknown flags. In a long flag, _ is the same as -, and --flag=value works too. Deinit after a failure also.
 */
cria_status cli_line_init(cli_line *line, const cli_command *command, int argc, char **argv, cria_error *err);
void cli_line_deinit(cli_line *line);
/* Notes a flag that is ignored, and fails for one that is refused. */
cria_status cli_check_match(cli_match match, cria_error *err);
/* Changes the fields of `target` whose flags were given. */
cria_status cli_read(const cli_line *line, const cli_group *group, void *target, cria_error *err);

/* A flag that the user did not type. Its texts are borrowed. */
typedef struct {
    const char *flag, *text;
    const char *origin; /* What messages call it. */
    bool is_default;    /* It goes before all others, and so any of them overrides it. */
} cli_addition;

/* Does nothing unless the command offers the flag. */
cria_status cli_line_add(cli_line *line, cli_addition addition, cria_error *err);
bool cli_line_offers(const cli_line *line, const char *flag);
bool cli_line_has(const cli_line *line, const char *flag);

/* Flag number `index` over all the command's groups and then -v and -h, or NULL past the last. `group` may be NULL. */
const cli_flag *cli_flag_at(const cli_command *command, size_t index, const cli_group **group);
/* False for the flags of llama.cpp that are only ignored or refused. */
bool cli_is_offered(const cli_flag *flag);
/* Names each LLAMA_ARG_ variable of the environment that is not one of the command's. */
void cli_note_unknown_variables(const cli_command *command);
void cli_print_help(const cli_command *command);

/* ---- Parsers, with the type of their field ---- */

typedef CRIA_ARRAY(cria_str) cli_texts;

cli_parser cli_parse_switch;   /* bool: on, true, enabled or 1; off, false, disabled or 0. */
cli_parser cli_parse_negation; /* bool: false, for a --no-... switch. */
cli_parser cli_parse_text;     /* const char * */
cli_parser cli_parse_texts;    /* cli_texts: each use adds one. The command frees `data`. */
cli_parser cli_parse_count;    /* uint32_t */
cli_parser cli_parse_positive; /* uint32_t, at least 1. */
cli_parser cli_parse_limit;    /* uint32_t, where -1 gives CRIA_UNLIMITED. */
cli_parser cli_parse_auto;     /* uint32_t, where -1 gives 0. */
cli_parser cli_parse_real;     /* float, finite. */

/* For llama.cpp's flags that cria has no use for, or cannot honour. They have no field, and `help` is the reason that
 * the note or the error gives. cli_line_init deals with them, and refuses no value that means "off". */
cli_parser cli_ignore, cli_refuse;

/* For writing other parsers. `choices` is such as "mean, cls, last". */
cria_status cli_to_integer(cria_str text, int64_t low, int64_t high, int64_t *out, cria_error *err);
cria_status cli_to_choice(const char *text, const char *choices, size_t *index, cria_error *err);
/* Takes the next item off a list that commas separate, without the white space around it. False after the last. */
bool cli_next_item(cria_str *list, cria_str *item);
