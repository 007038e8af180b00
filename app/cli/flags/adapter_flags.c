#include "cli/flags/adapter_flags.h"

#include "base/file.h"

/* A missing file is reported at once, which is before any download. */
static cria_status add(cli_adapters *adapters, cria_str path, float scale, cria_error *err) {
    const char *copy = cria_arena_strdup(&adapters->arena, path);
    if (!copy || !cria_array_push(&adapters->list, (cria_adapter){copy, scale})) return cria_no_memory(err);
    if (cria_path_exists(copy)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NOT_FOUND, "there is no file or folder \"%.300s\"", copy);
}

static cria_status add_scaled(cli_adapters *adapters, cria_str item, cria_error *err) {
    const char *colon = memrchr(item.data, ':', item.len);
    if (!colon) return cria_fail(err, CRIA_ERR_INVALID, "%.*s has no scale; write PATH:SCALE", CRIA_STR_ARG(item));
    size_t len = (size_t)(colon - item.data);
    const char *number = cria_arena_strdup(&adapters->arena, cria_str_slice(item, len + 1, item.len));
    float scale;
    CRIA_TRY(number ? cli_parse_real(number, &scale, err) : cria_no_memory(err));
    return add(adapters, cria_str_slice(item, 0, len), scale, err);
}

/* Commas separate the paths, unless the whole text is one. */
static cria_status parse_paths(const char *text, void *field, cria_error *err) {
    if (cria_path_exists(text)) return add(field, cria_str_of(text), 1, err);
    for (cria_str rest = cria_str_of(text), path; cli_next_item(&rest, &path);) CRIA_TRY(add(field, path, 1, err));
    return CRIA_OK;
}

/* An item ends at the first comma after a colon. */
static cria_status parse_scaled_paths(const char *text, void *field, cria_error *err) {
    for (size_t len; *text; text += len + strspn(text + len, ", ")) {
        len = strcspn(text, ":");
        len += strcspn(text + len, ",");
        CRIA_TRY(add_scaled(field, (cria_str){text, len}, err));
    }
    return CRIA_OK;
}

static const cli_flag FLAGS[] = {
    {"--lora", "PATH,...", parse_paths, 0, NULL, "Apply LoRA adapters: GGUF files or PEFT folders. Repeatable."},
    {"--lora-scaled", "PATH:SCALE,...", parse_scaled_paths, 0, NULL, "The same, each with a scale other than 1."},
    {"--lora-init-without-apply", NULL, cli_parse_switch, offsetof(cli_adapters, are_off), NULL,
     "Load the adapters at scale 0, for a server's requests to choose from."},
};

const cli_group cli_adapter_group = {"Adapters", FLAGS, CRIA_COUNT(FLAGS)};

cria_status cli_read_adapters(const cli_line *line, cli_adapters *adapters, cria_adapter_span *out, cria_error *err) {
    if (line) CRIA_TRY(cli_read(line, &cli_adapter_group, adapters, err));
    for (size_t i = 0; adapters->are_off && i < adapters->list.len; i++) adapters->list.data[i].scale = 0;
    *out = (cria_adapter_span){adapters->list.data, adapters->list.len};
    return CRIA_OK;
}

void cli_adapters_deinit(cli_adapters *adapters) {
    cria_free(adapters->list.data);
    cria_arena_deinit(&adapters->arena);
}
