#include "cli/commands/serve/folder.h"

#include "base/file.h"
#include "base/span.h"
#include "base/utf8.h"
#include "base/walk.h"
#include "format/gguf.h"
#include "hub/choice.h"
#include "hub/gguf_roles.h"
#include "hub/listed.h"

#include <fnmatch.h>

/* Enough for OWNER/REPO/QUANT/FILE, and an end to links that lead in a circle. */
enum { MAX_DEPTH = 3 };

typedef struct {
    const char *name; /* Empty at the top. */
    cria_walk walk;
    cria_gguf_roles roles;
    bool may_have_drafter; /* If not, a file such as assistant.gguf is a model. */
    size_t n_models;
    const char *drafter;
} folder_content;

static bool is_hidden(const cria_walked *entry) {
    return entry->name[0] == '.';
}

static cria_gguf_role role_of(const folder_content *content, const cria_walked *entry) {
    if (!json_object_get(content->roles.files, entry->name)) return CRIA_GGUF_OTHER;
    cria_gguf_role role = cria_gguf_role_of(content->roles, entry->name);
    return role == CRIA_GGUF_DRAFTER && !content->may_have_drafter ? CRIA_GGUF_MODEL : role;
}

static bool holds_safetensors(const folder_content *content) {
    const char *file;
    const json_t *size;
    json_object_foreach(content->roles.files, file, size) {
        if (fnmatch("*.safetensors", file, 0) == 0) return json_object_get(content->roles.files, "config.json") != NULL;
    }
    return false;
}

static bool holds_model(const folder_content *content) {
    for (size_t i = 0; i < content->walk.entries.len; i++) {
        const char *file = content->walk.entries.data[i].name;
        if (json_object_get(content->roles.files, file) && cria_gguf_role_of(content->roles, file) == CRIA_GGUF_MODEL)
            return true;
    }
    return holds_safetensors(content);
}

/* The files at the top have nothing to do with one another, so their sizes tell nothing. */
static cria_status sort_out(folder_content *content, json_t *files, cria_error *err) {
    const cria_walked *entries = content->walk.entries.data;
    for (size_t i = 0; i < content->walk.entries.len; i++) {
        if (!S_ISREG(entries[i].content.st_mode) || is_hidden(&entries[i])) continue;
        json_t *size = json_pack("{s:I}", "size", (json_int_t)entries[i].content.st_size);
        if (json_object_set_new_nocheck(files, entries[i].name, size) != 0) return cria_no_memory(err);
    }
    content->roles = *content->name ? cria_gguf_roles_of(files) : (cria_gguf_roles){.files = files};
    content->may_have_drafter = *content->name && holds_model(content);
    for (size_t i = content->walk.entries.len; i-- > 0;) {
        content->n_models += role_of(content, &entries[i]) == CRIA_GGUF_MODEL;
        if (role_of(content, &entries[i]) == CRIA_GGUF_DRAFTER) content->drafter = entries[i].path;
    }
    return CRIA_OK;
}

/* A request can spell only UTF-8. */
static cria_path name_within(const folder_content *content, cria_str own) {
    cria_path name = cria_path_printf("%s%s%.*s", content->name, *content->name ? "/" : "", (int)own.len, own.data);
    for (char *rest = name.text; *(rest += cria_utf8_valid_len(cria_str_of(rest)));) *rest = '_';
    return name;
}

/* NAME, of NAME-Q8_0.gguf or NAME.Q8_0.gguf. */
static cria_str without_type(const char *file) {
    size_t stem_len = strlen(file) - strlen(".gguf"), len = stem_len;
    while (len > 0 && !strchr("-.", file[len - 1])) len--;
    return (cria_str){file, len ? len - 1 : stem_len};
}

/* `cria convert` writes mmproj-NAME.gguf beside NAME.gguf, and such a one serves only the types of that model. */
static const char *find_projector(const folder_content *content, const char *file) {
    json_t *files = content->roles.files;
    void *own = json_object_iter_at(files, cria_path_printf("mmproj-%s", file).text);
    if (own) return json_object_iter_key(own);
    const char *best = *content->name ? cria_hub_choose_projector(&(cria_revision){.files = files}, file) : NULL;
    const char *owner =
        best && cria_str_starts_with(cria_str_of(best), cria_str_of("mmproj-")) ? strchr(best, '-') + 1 : "";
    return !json_object_get(files, owner) || cria_str_equal(without_type(owner), without_type(file)) ? best : NULL;
}

static bool is_taken(const cria_catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->models.len; i++)
        if (catalog->models.data[i].origin == CRIA_FROM_PATH && strcmp(catalog->models.data[i].name, name) == 0)
            return true;
    return false;
}

static cria_status add_file(cria_catalog *catalog, const folder_content *content, const cria_walked *file,
                            cria_error *err) {
    bool has_parts = cria_gguf_part_of(file->name).count > 1;
    cria_str stem = {file->name, strlen(file->name) - strlen(has_parts ? "-00001-of-00002.gguf" : ".gguf")};
    cria_path name =
        *content->name && content->n_models == 1 ? cria_path_printf("%s", content->name) : name_within(content, stem);
    if (is_taken(catalog, name.text)) name = name_within(content, cria_str_of(file->name));
    const char *projector = find_projector(content, file->name);
    int folder_len = (int)(strlen(file->path) - strlen(file->name));
    cria_path beside = cria_path_printf("%.*s%s", folder_len, file->path, projector ? projector : "");
    CRIA_TRY(cria_catalog_add_path(catalog, name.text, file->path, projector ? beside.text : NULL, err));
    if (content->drafter)
        catalog->models.data[catalog->models.len - 1].drafter = cria_catalog_keep(catalog, "%s", content->drafter);
    return catalog->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status add_folder(cria_catalog *catalog, const char *path, const char *name, int depth, cria_error *err);

static cria_status add_content(cria_catalog *catalog, const folder_content *content, int depth, cria_error *err) {
    for (size_t i = 0; i < content->walk.entries.len; i++) {
        const cria_walked *entry = &content->walk.entries.data[i];
        if (role_of(content, entry) == CRIA_GGUF_MODEL) CRIA_TRY(add_file(catalog, content, entry, err));
        if (!S_ISDIR(entry->content.st_mode) || is_hidden(entry) || depth == MAX_DEPTH) continue;
        cria_error cause;
        cria_path name = name_within(content, cria_str_of(entry->name));
        CRIA_TRY(cria_catalog_pass_over(catalog, add_folder(catalog, entry->path, name.text, depth + 1, &cause), &cause,
                                        err));
    }
    return CRIA_OK;
}

static cria_status add_folder(cria_catalog *catalog, const char *path, const char *name, int depth, cria_error *err) {
    folder_content content = {.name = name};
    json_t *files = json_object();
    cria_status status = files ? cria_walk_init(&content.walk, path, 1, err) : cria_no_memory(err);
    if (status == CRIA_OK) status = sort_out(&content, files, err);
    if (status == CRIA_OK && *name && content.n_models == 0 && holds_safetensors(&content))
        status = cria_catalog_add_path(catalog, name, path, NULL, err);
    else if (status == CRIA_OK)
        status = add_content(catalog, &content, depth, err);
    json_decref(files);
    cria_walk_deinit(&content.walk);
    return status;
}

cria_status cli_list_folder(cria_catalog *catalog, const char *folder, cria_error *err) {
    if (!cria_path_is_folder(folder))
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "--models-dir: %.300s is no folder", folder);
    return add_folder(catalog, folder, "", 0, err);
}
