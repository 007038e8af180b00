/* path.h: paths as values, which need no memory, and saving a small file at one. */
#pragma once

#include "base/json.h"
#include "base/status.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX];
} cria_path;

cria_path cria_path_printf(const char *format, ...) CRIA_PRINTF(1);
/* An environment variable's value with `below` appended, or else `otherwise`. */
cria_path cria_path_from(const char *variable, const char *below, cria_path otherwise);
/* Creates the folders above `path`. */
cria_status cria_path_prepare(const char *path, cria_error *err);
/* These write the file whole or not at all, and create those folders. */
cria_status cria_text_save(const char *path, const char *text, cria_error *err);
cria_status cria_json_save(const char *path, const json_t *value, cria_error *err);
