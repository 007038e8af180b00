/* serve_flags.h: from the flags of `cria serve` to the server's settings. */
#pragma once

#include "base/arena.h"
#include "cli/flags/flags.h"
#include "server/settings.h"

typedef struct {
    server_settings server; /* Borrows from the rest. */
    cli_texts keys, origins, hosts;
    const char *models_folder, *presets_file; /* Each may be NULL. */
    uint32_t budget_mib;                      /* 0 unless the user has stated it. */
    cria_arena arena;
} cli_serve_settings;

extern const cli_group cli_network_group, cli_router_group, cli_foreign_group;

/* Deinit after a failure too. */
cria_status cli_serve_settings_init(cli_serve_settings *settings, const cli_line *line, cria_error *err);
void cli_serve_settings_deinit(cli_serve_settings *settings);
