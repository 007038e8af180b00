#include "cli/commands/serve/keys.h"

#include "base/file.h"
#include "cli/input.h"

#include <stdlib.h>

enum { MAX_KEY_FILE_BYTES = 1 << 20 };

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

/* Empty if there is none. A comment begins at a # that is not inside a word. */
static cria_str key_on(const char *line) {
    line += cria_byte_order_mark_len(cria_str_of(line)); /* Files may have been joined. */
    while (is_blank(*line)) line++;
    size_t len = 0;
    for (size_t i = 0; line[i] && !(line[i] == '#' && (i == 0 || is_blank(line[i - 1]))); i++)
        if (!is_blank(line[i])) len = i + 1;
    return (cria_str){line, len};
}

static cria_status add_keys(const char *path, cria_str text, cria_arena *arena, cli_texts *keys, cria_error *err) {
    if (strlen(text.data) < text.len)
        return cria_fail(err, CRIA_ERR_INVALID, "%.300s holds a zero byte, which no key can", path);
    char *lines = cria_arena_strdup(arena, text);
    if (!lines) return cria_no_memory(err);
    size_t old_len = keys->len;
    for (char *line; (line = strsep(&lines, "\n"));) {
        cria_str key = key_on(line);
        if (key.len && !cria_array_push(keys, key)) return cria_no_memory(err);
    }
    if (keys->len > old_len) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "%.300s holds no key; put one on each line", path);
}

cria_status cli_read_key_file(const char *path, cria_arena *arena, cli_texts *keys, cria_error *err) {
    cria_buffer file = {0};
    cria_status status = cria_file_read_text(path, MAX_KEY_FILE_BYTES, &file, err);
    cli_unify_line_ends(&file);
    if (status == CRIA_OK) status = add_keys(path, cria_buffer_view(&file), arena, keys, err);
    cria_buffer_deinit(&file);
    return status;
}

cria_status cli_check_no_key_was_meant(cria_error *err) {
    static const struct {
        const char *name, *near_miss;
    } variables[] = {{"LLAMA_API_KEY", "LLAMA_ARG_API_KEY"}, {"LLAMA_ARG_API_KEY_FILE", "LLAMA_API_KEY_FILE"}};
    for (size_t i = 0; i < CRIA_COUNT(variables); i++) {
        if (getenv(variables[i].name))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "%s is empty; give it a value, or unset it for a server that anyone may use",
                             variables[i].name);
        if (getenv(variables[i].near_miss))
            return cria_fail(err, CRIA_ERR_INVALID, "%s would leave the server open; the variable is %s",
                             variables[i].near_miss, variables[i].name);
    }
    return CRIA_OK;
}
