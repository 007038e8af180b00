/* adapter_flags.h: --lora, --lora-scaled and --lora-init-without-apply. */
#pragma once

#include "base/arena.h"
#include "cli/flags/flags.h"

/* Zeroed means none. */
typedef struct {
    CRIA_ARRAY(cria_adapter) list;
    bool are_off;
    cria_arena arena;
} cli_adapters;

extern const cli_group cli_adapter_group;

/* `line` may be NULL. `out` borrows from `adapters`, which need deinit after a failure too. */
cria_status cli_read_adapters(const cli_line *line, cli_adapters *adapters, cria_adapter_span *out, cria_error *err);
void cli_adapters_deinit(cli_adapters *adapters);
