#include "cli/commands/serve/ini.h"

#include "base/span.h"

#include <ctype.h>

static cria_str trimmed(cria_str text) {
    while (text.len && isspace((unsigned char)text.data[0])) text = cria_str_slice(text, 1, text.len);
    while (text.len && isspace((unsigned char)text.data[text.len - 1])) text.len--;
    return text;
}

static cria_str without_comment(cria_str line) {
    for (size_t i = 0; i < line.len; i++)
        if ((line.data[i] == ';' || line.data[i] == '#') && (i == 0 || isspace((unsigned char)line.data[i - 1])))
            line.len = i;
    return trimmed(line);
}

static cria_status parse_line(cria_str text, cria_arena *arena, cli_ini_line *line, cria_error *err) {
    if (memchr(text.data, '\0', text.len)) return cria_fail(err, CRIA_ERR_INVALID, "it has a NUL byte");
    if (text.data[0] == '[') {
        cria_str name = text.data[text.len - 1] == ']' ? trimmed(cria_str_slice(text, 1, text.len - 1)) : (cria_str){0};
        if (name.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "a section begins with [NAME]");
        line->key = line->value = NULL;
        line->section = cria_arena_strdup(arena, name);
        return line->section ? CRIA_OK : cria_no_memory(err);
    }
    size_t equals = cria_str_find(text, cria_str_of("="));
    if (equals == SIZE_MAX || equals == 0) return cria_fail(err, CRIA_ERR_INVALID, "it is not KEY = VALUE");
    line->key = cria_arena_strdup(arena, trimmed(cria_str_slice(text, 0, equals)));
    line->value = cria_arena_strdup(arena, trimmed(cria_str_slice(text, equals + 1, text.len)));
    return line->key && line->value ? CRIA_OK : cria_no_memory(err);
}

cria_status cli_ini_parse(cria_str text, cria_arena *arena, cli_ini_lines *out, cria_error *err) {
    *out = (cli_ini_lines){0};
    cli_ini_line line = {.number = 1, .section = ""};
    for (size_t begin = 0, end = 0; begin < text.len; begin = ++end, line.number++) {
        while (end < text.len && text.data[end] != '\n' && text.data[end] != '\r') end++;
        cria_str content = without_comment(cria_str_slice(text, begin, end));
        if (content.len == 0) continue;
        cria_status status = parse_line(content, arena, &line, err);
        if (status == CRIA_OK && !cria_array_push(out, line)) status = cria_no_memory(err);
        if (status == CRIA_OK) continue;
        cria_error_prefix(err, "line %zu", line.number);
        return status;
    }
    return CRIA_OK;
}
