/* The files of the folder that is being imported. */
#include "text/tokenizer/import.h"

#include "base/file.h"

const char *cria_import_path(cria_import *import, const char *name) {
    return cria_arena_printf(&import->arena, "%s/%s", import->folder, name);
}

cria_status cria_import_read_json(cria_import *import, const char *name, json_t **out) {
    const char *path = cria_import_path(import, name);
    *out = NULL;
    if (!path) return cria_no_memory(import->err);
    return cria_path_exists(path) ? cria_json_read_file(path, out, import->err) : CRIA_OK;
}
