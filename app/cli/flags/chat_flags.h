/* chat_flags.h: the flags that shape a chat's prompt and constrain a reply. */
#pragma once

#include "base/buffer.h"
#include "cli/flags/flags.h"

/* Each buffer is empty unless its flag was given. */
typedef struct {
    cria_buffer chat_template, gbnf, schema;
    const char *template_kwargs;
    uint32_t reasoning_budget;
} cli_chat_settings;

extern const cli_group cli_chat_group;

/* Reads the flags and the files that they name. Deinit after a failure too. */
cria_status cli_chat_settings_init(cli_chat_settings *settings, const cli_line *line, cria_error *err);
void cli_chat_settings_deinit(cli_chat_settings *settings);

/* Options without messages, which borrow from the settings. */
cria_chat_options cli_chat_options(const cli_chat_settings *settings);
/* *out is NULL if there is no constraint. */
cria_status cli_compile_grammar(const cli_chat_settings *settings, const cria_model *model, cria_grammar **out,
                                cria_error *err);
