/* override_flags.h: --override-kv, and the flags for the rope, each of which is one such override. */
#pragma once

#include "base/arena.h"
#include "cli/flags/flags.h"

/* As cria_model_options takes them. Zeroed means none. */
typedef struct {
    cli_texts texts;
    cria_arena arena;
} cli_overrides;

extern const cli_group cli_override_group;

void cli_overrides_deinit(cli_overrides *overrides);
