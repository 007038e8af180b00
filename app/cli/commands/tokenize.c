#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/input.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
    bool add_special, parse_special;
} settings;

static const cli_flag FLAGS[] = {
    {"--add-special", NULL, cli_parse_switch, offsetof(settings, add_special), NULL,
     "Add what the model expects around a text, such as BOS."},
    {"--no-parse-special", NULL, cli_parse_negation, offsetof(settings, parse_special), NULL,
     "Treat a control token that the text spells out as text."},
};

static const cli_group GROUP = {"Tokens", FLAGS, CRIA_COUNT(FLAGS)};

static cria_status print_tokens(const cria_model *model, cria_str text, settings chosen, cria_error *err) {
    unsigned flags = (chosen.add_special ? CRIA_ADD_SPECIAL : 0) | (chosen.parse_special ? CRIA_PARSE_SPECIAL : 0);
    cria_token_span tokens;
    CRIA_TRY(cria_tokenize(model, text, flags, &tokens, err));
    putchar('[');
    for (size_t i = 0; i < tokens.len; i++) printf("%s%" PRIu32, i ? ", " : "", tokens.data[i]);
    puts("]");
    cria_free(tokens.data);
    return CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings chosen = {.parse_special = true};
    CRIA_TRY(cli_read(line, &GROUP, &chosen, err));
    cria_model *model;
    CRIA_TRY(cli_load_vocabulary(line, &model, err));
    cli_announce_reading();
    cria_buffer text = {0};
    cria_status status = cria_file_read(NULL, CLI_MAX_CORPUS_BYTES, &text, err);
    if (status == CRIA_OK) status = print_tokens(model, cria_buffer_view(&text), chosen, err);
    cria_buffer_deinit(&text);
    cria_model_destroy(model);
    return status;
}

const cli_command cli_tokenize_command = {
    .name = "tokenize",
    .summary = "Turn text into token ids",
    .operands = {CLI_MODEL_OPERAND},
    .description = "Turns standard input, byte for byte, into a JSON array of token ids. It needs no weights: a\n"
                   "GGUF file with only a vocabulary, or a folder with only tokenizer.json, will do.\n\n"
                   "  printf 'Hello, world' | cria tokenize -m model.gguf\n",
    .groups = {&GROUP, &cli_model_group, &cli_override_group},
    .run = run,
};
