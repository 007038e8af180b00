/* The file of --models-preset. The part is its text. */
#include "fuzz/fuzz.h"

#include "cli/commands.h"
#include "cli/commands/serve/presets.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    fuzz_write_file("input/models.ini", parts[0]);
    const cli_line given = {.command = &cli_serve_command};
    cria_error err = {0};
    cli_presets presets;
    if (fuzz_succeeded(cli_presets_init(&presets, "input/models.ini", given.command, &err), &err))
        for (size_t i = 0; i < presets.names.len; i++) {
            const char *name = presets.names.data[i];
            REQUIRE(*name && !strchr(name, '\n') && fuzz_is_utf8(cria_str_of(name)));
            cli_line line;
            REQUIRE(cli_presets_make_line(&presets, name, &given, &line, NULL) == CRIA_OK);
            REQUIRE(line.matches.len <= presets.settings.len);
            bool loads_at_start;
            fuzz_succeeded(cli_presets_read_start(&line, &loads_at_start, &err), &err);
            cli_line_deinit(&line);
        }
    cli_presets_deinit(&presets);
}
