/* presets.h: the file of --models-preset, whose sections name models and whose keys are flags.
 * Ownership: zeroed means that there are none; deinit after a failure too. */
#pragma once

#include "base/buffer.h"
#include "cli/flags/flags.h"

typedef struct {
    const char *section;
    cli_match match; /* Its spelling says where it is in the file. */
} cli_preset_setting;

typedef struct {
    cria_buffer text;
    CRIA_ARRAY(const char *) names; /* Of the sections but [*], each once. */
    CRIA_ARRAY(cli_preset_setting) settings;
    cria_arena arena;
} cli_presets;

cria_status cli_presets_init(cli_presets *presets, const char *path, const cli_command *command, cria_error *err);
void cli_presets_deinit(cli_presets *presets);

/* A model's line, which borrows from both: the environment, [*], its section and the arguments, of which the later
 * wins. The caller deinits it, also after a failure. */
cria_status cli_presets_make_line(const cli_presets *presets, const char *name, const cli_line *given, cli_line *out,
                                  cria_error *err);
/* The key `load-on-startup`. */
cria_status cli_presets_read_start(const cli_line *line, bool *loads_at_start, cria_error *err);
