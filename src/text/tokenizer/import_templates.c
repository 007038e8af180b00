/* The chat templates of a folder. As in `transformers`, files of their own win over tokenizer_config.json. */
#include "text/tokenizer/import.h"

#include "base/file.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>

enum { MAX_TEMPLATE_BYTES = 16 << 20 };

typedef struct {
    cria_import *import;
    CRIA_ARRAY(cria_str) names; /* Of all but the default one. */
    bool found_any;
} templates;

static cria_status add(templates *found, cria_str name, cria_str source) {
    cria_import *import = found->import;
    const char *key = "tokenizer.chat_template";
    if (!cria_str_is(name, "default")) {
        char *safe = cria_arena_strdup(&import->arena, name);
        for (size_t i = 0; safe && i < name.len; i++) safe[i] = isalnum((uint8_t)safe[i]) ? safe[i] : '_';
        key = safe ? cria_arena_printf(&import->arena, "%s.%s", key, safe) : NULL;
        if (!key || !cria_array_push(&found->names, cria_str_of(safe))) return cria_no_memory(import->err);
    }
    cria_metadata_set_string(import->metadata, key, source);
    found->found_any = true;
    return CRIA_OK;
}

static cria_status add_file(templates *found, cria_str name, const char *path) {
    if (!path) return cria_no_memory(found->import->err);
    if (!cria_path_exists(path)) return CRIA_OK;
    cria_buffer source = {0};
    cria_status status = cria_file_read_text(path, MAX_TEMPLATE_BYTES, &source, found->import->err);
    if (status == CRIA_OK) status = add(found, name, cria_buffer_view(&source));
    cria_buffer_deinit(&source);
    return status;
}

static cria_status add_named_files(templates *found) {
    static const cria_str extension = CRIA_STR(".jinja");
    cria_import *import = found->import;
    const char *folder = cria_import_path(import, "additional_chat_templates");
    if (!folder) return cria_no_memory(import->err);
    if (!cria_path_is_folder(folder)) return CRIA_OK;
    struct dirent **files;
    int n_files = scandir(folder, &files, NULL, alphasort);
    if (n_files < 0) return cria_file_failure("read", folder, import->err);
    cria_status status = CRIA_OK;
    for (int i = 0; i < n_files; i++) {
        cria_str name = cria_str_of(files[i]->d_name);
        if (status == CRIA_OK && name.data[0] != '.' && cria_str_ends_with(name, extension))
            status = add_file(found, cria_str_slice(name, 0, name.len - extension.len),
                              cria_arena_printf(&import->arena, "%s/%s", folder, name.data));
        free(files[i]);
    }
    free(files);
    return status;
}

/* The field is one template, or a list of {name, template}. */
static cria_status add_configured(templates *found, const json_t *config) {
    const json_t *declared = json_object_get(config, "chat_template");
    if (!declared || json_is_null(declared)) return CRIA_OK;
    if (json_is_string(declared)) return add(found, cria_str_of("default"), cria_json_str(declared));
    bool is_well_formed = json_is_array(declared);
    for (size_t i = 0; i < json_array_size(declared) && is_well_formed; i++) {
        const json_t *named = json_array_get(declared, i);
        is_well_formed = cria_field_str(named, "name").len && json_is_string(json_object_get(named, "template"));
        if (is_well_formed) CRIA_TRY(add(found, cria_field_str(named, "name"), cria_field_str(named, "template")));
    }
    if (is_well_formed) return CRIA_OK;
    return cria_fail(found->import->err, CRIA_ERR_CORRUPT,
                     "chat_template in %s is neither a string nor a list of named templates", found->import->folder);
}

static cria_status add_all(templates *found) {
    CRIA_TRY(add_file(found, cria_str_of("default"), cria_import_path(found->import, "chat_template.jinja")));
    CRIA_TRY(add_named_files(found));
    if (!found->found_any) CRIA_TRY(add_configured(found, found->import->tokenizer_config));
    if (found->found_any) return CRIA_OK;
    json_t *processor_config;
    CRIA_TRY(cria_import_read_json(found->import, "chat_template.json", &processor_config));
    cria_status status = add_configured(found, processor_config);
    json_decref(processor_config);
    return status;
}

cria_status cria_import_chat_templates(cria_import *import) {
    templates found = {.import = import};
    cria_status status = add_all(&found);
    if (found.names.len)
        cria_metadata_set_array(import->metadata, "tokenizer.chat_templates", CRIA_META_STRING, found.names.data,
                                found.names.len);
    cria_free(found.names.data);
    return status;
}
