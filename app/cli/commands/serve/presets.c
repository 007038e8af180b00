#include "cli/commands/serve/presets.h"

#include "base/file.h"
#include "cli/commands/serve/ini.h"
#include "cli/commands/serve/serve_flags.h"
#include "cli/terminal.h"

enum { MAX_FILE_BYTES = 1 << 20, MAX_MODELS = 1024 };

static const cli_flag OWN_KEYS[] = {
    {"--load-on-startup", NULL, cli_parse_switch, 0, NULL, NULL},
    {"--stop-timeout", "SECONDS", cli_ignore, 0, NULL, "a model that is in use is never unloaded"},
};

static const cli_group OWN_GROUP = {"", OWN_KEYS, CRIA_COUNT(OWN_KEYS)};
static const cli_command OWN_COMMAND = {.groups = {&OWN_GROUP}};

/* ---- Reading ---- */

/* A key is a flag without its dashes, or its variable. */
static const cli_flag *find_key(const cli_command *command, const char *key, const cli_group **group) {
    const cli_flag *flag;
    for (size_t i = 0; (flag = cli_flag_at(command, i, group)); i++) {
        if (flag->variable && strcmp(key, flag->variable) == 0) return flag;
        for (cria_str rest = cria_str_of(flag->names), name; cli_next_item(&rest, &name);)
            if (cria_str_is(cria_str_slice(name, strspn(name.data, "-"), name.len), key)) return flag;
    }
    return NULL;
}

static bool is_for_all_models(const cli_flag *flag, const cli_group *group) {
    return group == &cli_network_group || group == &cli_router_group || !flag->parse ||
           strstr(flag->names, "--offline") || strstr(flag->names, "--hf-token");
}

static cria_status take_setting(cli_presets *presets, const cli_command *command, cli_ini_line line, const char *place,
                                cria_error *err) {
    const cli_group *group;
    const cli_flag *flag = find_key(command, line.key, &group);
    if (!flag) flag = find_key(&OWN_COMMAND, line.key, &group);
    if (!flag) return cria_fail(err, CRIA_ERR_INVALID, "%s is not a flag; 'cria serve --help' lists them", place);
    if (strstr(flag->names, "--api-key")) /* A note would leave the server open. */
        return cria_fail(err, CRIA_ERR_INVALID, "%s belongs on the command line", place);
    if (strstr(flag->names, "--cache-dir-size") && strcmp(line.section, "*") != 0) /* It would evict others' files. */
        return cria_fail(err, CRIA_ERR_INVALID, "%s is one limit for all models; put it under [*]", place);
    if (is_for_all_models(flag, group)) {
        cli_note("%s has no effect: it belongs on the command line", place);
        return CRIA_OK;
    }
    bool is_on = true;
    if (flag->parse == cli_parse_negation && cli_parse_switch(line.value, &is_on, err) != CRIA_OK) {
        cria_error_prefix(err, "%s", place);
        return CRIA_ERR_INVALID;
    }
    /* As in no-cache-prompt = false. A switch and its negation have one field. */
    for (size_t i = 0; !is_on && i < group->n_flags; i++)
        if (group->flags[i].parse == cli_parse_switch && group->flags[i].offset == flag->offset) {
            flag = &group->flags[i];
            line.value = "on";
            is_on = true;
        }
    cli_preset_setting setting = {line.section, {flag, cria_str_of(place), line.value}};
    CRIA_TRY(cli_check_match(setting.match, err));
    return !is_on || cria_array_push(&presets->settings, setting) ? CRIA_OK : cria_no_memory(err);
}

static cria_status take_section(cli_presets *presets, const char *name, const char *path, cria_error *err) {
    if (strcmp(name, "*") == 0) return CRIA_OK;
    for (size_t i = 0; i < presets->names.len; i++)
        if (strcmp(presets->names.data[i], name) == 0) return CRIA_OK;
    if (presets->names.len == MAX_MODELS)
        return cria_fail(err, CRIA_ERR_LIMIT, "%.200s has more than the limit of %d models", path, MAX_MODELS);
    return cria_array_push(&presets->names, name) ? CRIA_OK : cria_no_memory(err);
}

static cria_status take_line(cli_presets *presets, const cli_command *command, cli_ini_line line, const char *path,
                             cria_error *err) {
    if (!line.key) return take_section(presets, line.section, path, err);
    const char *place =
        cria_arena_printf(&presets->arena, "%.100s: line %zu: %.60s", basename(path), line.number, line.key);
    if (!place) return cria_no_memory(err);
    if (strcmp(line.key, "version") == 0)
        return strcmp(line.value, "1") == 0 ? CRIA_OK : cria_fail(err, CRIA_ERR_UNSUPPORTED, "%s must be 1", place);
    if (!*line.section) return cria_fail(err, CRIA_ERR_INVALID, "%s is in no section; put it under [*]", place);
    return take_setting(presets, command, line, place, err);
}

cria_status cli_presets_init(cli_presets *presets, const char *path, const cli_command *command, cria_error *err) {
    *presets = (cli_presets){0};
    CRIA_TRY(cria_file_read_text(path, MAX_FILE_BYTES, &presets->text, err));
    cli_ini_lines lines;
    cria_status status = cli_ini_parse(cria_buffer_view(&presets->text), &presets->arena, &lines, err);
    if (status != CRIA_OK) cria_error_prefix(err, "%.100s", basename(path));
    for (size_t i = 0; status == CRIA_OK && i < lines.len; i++)
        status = take_line(presets, command, lines.data[i], path, err);
    cria_free(lines.data);
    return status;
}

void cli_presets_deinit(cli_presets *presets) {
    cria_buffer_deinit(&presets->text);
    cria_free(presets->names.data);
    cria_free(presets->settings.data);
    cria_arena_deinit(&presets->arena);
}

/* ---- A model's line ---- */

static void add_section(cli_line *line, const cli_presets *presets, const char *name) {
    for (size_t i = 0; i < presets->settings.len; i++)
        if (strcmp(presets->settings.data[i].section, name) == 0)
            line->matches.data[line->matches.len++] = presets->settings.data[i].match;
}

/* An alias would be every model's. */
static void add_given(cli_line *line, const cli_line *given, bool of_environment) {
    for (size_t i = 0; i < given->matches.len; i++) {
        cli_match match = given->matches.data[i];
        if (cria_str_is(match.spelling, match.flag->variable) == of_environment &&
            !strstr(match.flag->names, "--alias"))
            line->matches.data[line->matches.len++] = match;
    }
}

cria_status cli_presets_make_line(const cli_presets *presets, const char *name, const cli_line *given, cli_line *out,
                                  cria_error *err) {
    *out = (cli_line){.command = given->command, .verbose = given->verbose};
    size_t n_settings = 0;
    for (size_t i = 0; i < presets->settings.len; i++) {
        const char *section = presets->settings.data[i].section;
        n_settings += (strcmp(section, "*") == 0) + (strcmp(section, name) == 0);
    }
    if (!cria_array_reserve(&out->matches, given->matches.len + n_settings)) return cria_no_memory(err);
    add_given(out, given, true);
    add_section(out, presets, "*");
    add_section(out, presets, name);
    add_given(out, given, false);
    return CRIA_OK;
}

cria_status cli_presets_read_start(const cli_line *line, bool *loads_at_start, cria_error *err) {
    return cli_read(line, &OWN_GROUP, loads_at_start, err);
}
