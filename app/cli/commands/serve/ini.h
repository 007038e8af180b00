/* ini.h: INI text, as llama.cpp reads it. (inih cuts a section's name at 49 bytes, which many models' names exceed,
 * and passes over a section without keys.) */
#pragma once

#include "base/arena.h"
#include "base/array.h"

/* A line that is neither blank nor only a comment. */
typedef struct {
    size_t number;
    const char *section;     /* Empty before the first. */
    const char *key, *value; /* NULL on the line that opens the section. */
} cli_ini_line;

typedef CRIA_ARRAY(cli_ini_line) cli_ini_lines;

/* A comment begins with a ; or # that follows white space or begins a line. The texts go in the arena. The caller
 * frees out->data, also after a failure. */
cria_status cli_ini_parse(cria_str text, cria_arena *arena, cli_ini_lines *out, cria_error *err);
