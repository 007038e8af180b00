#include "hub/listed.h"

#include "base/sha256.h"
#include "base/span.h"
#include "base/walk.h"
#include "format/gguf.h"
#include "hub/path.h"

#include <stdarg.h>

const char *cria_catalog_keep(cria_catalog *catalog, const char *format, ...) {
    char text[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *kept = cria_arena_strdup(&catalog->arena, cria_str_of(text));
    catalog->failed |= !kept;
    return kept ? kept : "";
}

cria_status cria_catalog_append(cria_catalog *catalog, cria_listed_model model, cria_error *err) {
    model.facts = (cria_model_facts){.architecture = "", .type = "", .chat_template = ""};
    if (!catalog->failed && cria_array_push(&catalog->models, model)) return CRIA_OK;
    json_decref(model.modelfile);
    return cria_no_memory(err);
}

cria_status cria_catalog_pass_over(cria_catalog *catalog, cria_status status, const cria_error *cause,
                                   cria_error *err) {
    if (status == CRIA_OK) return CRIA_OK;
    const char *reason = status == CRIA_ERR_NO_MEMORY ? NULL : cria_arena_printf(&catalog->arena, "%s", cause->message);
    return reason && cria_array_push(&catalog->omissions, reason) ? CRIA_OK : cria_no_memory(err);
}

void cria_listed_count(cria_listed_model *model, const struct stat *file) {
    model->size_bytes += (uint64_t)file->st_size;
    if (file->st_mtime > model->modified) model->modified = file->st_mtime;
}

void cria_listed_set_digest(cria_listed_model *model, cria_str content) {
    cria_digest digest = cria_sha256(&content, 1);
    for (size_t i = 0; i < sizeof digest.bytes; i++) snprintf(model->digest + 2 * i, 3, "%02x", digest.bytes[i]);
}

typedef void file_visitor(cria_listed_model *model, const struct stat *file);

/* A GGUF file's parts, or what a folder holds. */
static void visit_files(cria_listed_model *model, const char *path, file_visitor *visit) {
    cria_walk walk;
    cria_walk_init(&walk, path, 2, NULL);
    for (size_t i = 0; i < walk.entries.len; i++)
        if (S_ISREG(walk.entries.data[i].content.st_mode)) visit(model, &walk.entries.data[i].content);
    struct stat file;
    for (uint32_t next = 2; path && stat(path, &file) == 0 && S_ISREG(file.st_mode); next++) {
        visit(model, &file);
        path = next <= cria_gguf_part_of(path).count ? cria_gguf_part_path(&walk.arena, path, next) : NULL;
    }
    cria_walk_deinit(&walk);
}

static void add_to_digest(cria_listed_model *model, const struct stat *file) {
    cria_path text = cria_path_printf("%s %jd %jd.%ld", model->digest, (intmax_t)file->st_size,
                                      (intmax_t)file->st_mtime, file->st_mtim.tv_nsec);
    cria_listed_set_digest(model, cria_str_of(text.text));
}

void cria_listed_take_digest(cria_listed_model *model) {
    cria_path text = cria_path_printf("%s %s", model->quant ? model->quant : "", model->path);
    cria_listed_set_digest(model, cria_str_of(text.text));
    visit_files(model, model->path, add_to_digest);
    if (model->projector) visit_files(model, model->projector, add_to_digest);
}

void cria_listed_count_all(cria_listed_model *model) {
    visit_files(model, model->path, cria_listed_count);
    if (model->projector) visit_files(model, model->projector, cria_listed_count);
}
