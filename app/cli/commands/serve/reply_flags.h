/* reply_flags.h: from the flags of `cria serve` to what a model's requests get unless they say otherwise. */
#pragma once

#include "cli/flags/chat_flags.h"
#include "server/settings.h"

typedef struct {
    model_settings model; /* Borrows from the rest. */
    enum { REASONING_BY_TEMPLATE, REASONING_KEPT, REASONING_DROPPED } earlier_reasoning;
    cli_chat_settings chat;
} cli_reply_settings;

extern const cli_group cli_reply_group;

/* Deinit after a failure too. */
cria_status cli_reply_settings_init(cli_reply_settings *settings, const cli_line *line, cria_error *err);
void cli_reply_settings_deinit(cli_reply_settings *settings);
