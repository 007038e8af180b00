#include "hub/ollama_store.h"

#include "base/file.h"
#include "base/span.h"
#include "base/utf8.h"
#include "base/walk.h"
#include "hub/cache.h"
#include "hub/listed.h"

#include <fnmatch.h>

enum { MAX_TEXT_BYTES = 16 << 20, SHA256_DIGITS = 64 };

typedef struct {
    const char *store;
    cria_catalog *catalog;
    cria_listed_model model;
    cria_str *adapters; /* With room for one from each layer. */
} reading;

/* ---- Layers ---- */

static cria_status read_part(reading *r, const char *key, const char *path, bool is_json, cria_error *err) {
    cria_buffer bytes = {0}, text = {0};
    json_t *value = NULL;
    cria_status status = cria_file_read(path, MAX_TEXT_BYTES, &bytes, err);
    cria_utf8_repair(cria_buffer_view(&bytes), false, &text);
    if (status == CRIA_OK && text.failed) status = cria_no_memory(err);
    if (status == CRIA_OK && is_json) status = cria_json_parse(cria_buffer_view(&text), &value, err);
    if (status == CRIA_OK && !is_json) value = json_stringn(cria_buffer_view(&text).data, text.len);
    if (status == CRIA_OK && json_object_set_new(r->model.modelfile, key, value)) status = cria_no_memory(err);
    cria_buffer_deinit(&bytes);
    cria_buffer_deinit(&text);
    return status;
}

static cria_status add_parameter(json_t *pairs, const char *name, json_t *value, cria_error *err) {
    json_t *text = json_is_number(value)   ? json_sprintf("%.15g", json_number_value(value))
                   : json_is_string(value) ? json_incref(value)
                                           : json_string(json_is_true(value) ? "true" : "false");
    return json_array_append_new(pairs, json_pack("[so]", name, text)) == 0 ? CRIA_OK : cria_no_memory(err);
}

/* As the Modelfile had them: each a name and a text, and one for each item of a list. */
static cria_status read_parameters(reading *r, const char *path, cria_error *err) {
    json_t *stored, *value;
    CRIA_TRY(cria_json_read_file(path, &stored, err));
    json_t *pairs = json_array();
    cria_status status = json_object_set_new(r->model.modelfile, "parameters", pairs) ? cria_no_memory(err) : CRIA_OK;
    const char *name;
    json_object_foreach(stored, name, value) {
        size_t len = json_is_array(value) ? json_array_size(value) : !json_is_null(value);
        for (size_t i = 0; status == CRIA_OK && i < len; i++)
            status = add_parameter(pairs, name, json_is_array(value) ? json_array_get(value, i) : value, err);
    }
    json_decref(stored);
    return status;
}

static cria_status take_once(reading *r, const char **field, const char *path, cria_str kind, cria_error *err) {
    if (*field) return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it has more than one %.*s layer", CRIA_STR_ARG(kind));
    *field = cria_catalog_keep(r->catalog, "%s", path);
    return CRIA_OK;
}

static cria_status take_layer(reading *r, cria_str kind, const char *path, cria_error *err) {
    cria_listed_model *model = &r->model;
    if (cria_str_is(kind, "model")) return take_once(r, &model->path, path, kind, err);
    if (cria_str_is(kind, "projector")) return take_once(r, &model->projector, path, kind, err);
    if (cria_str_is(kind, "draft")) return take_once(r, &model->drafter, path, kind, err);
    if (cria_str_is_among(kind, "system template license")) return read_part(r, kind.data, path, false, err);
    if (cria_str_is(kind, "prompt")) return read_part(r, "template", path, false, err);
    if (cria_str_is(kind, "params")) return read_parameters(r, path, err);
    if (cria_str_is(kind, "messages")) return read_part(r, "messages", path, true, err);
    if (cria_str_is(kind, "embed")) return CRIA_OK; /* Ollama itself has long ignored it. */
    if (!cria_str_is(kind, "adapter"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria cannot read its layers of the kind \"%.*s\"",
                         CRIA_STR_ARG(kind));
    r->adapters[model->adapters.len++] = cria_str_of(cria_catalog_keep(r->catalog, "%s", path));
    model->adapters.data = r->adapters;
    return CRIA_OK;
}

static cria_status read_layer(reading *r, const json_t *layer, cria_error *err) {
    static const cria_str algorithm = CRIA_STR("sha256:"), family = CRIA_STR("application/vnd.ollama.image.");
    cria_str digest = cria_json_str(json_object_get(layer, "digest")),
             kind = cria_json_str(json_object_get(layer, "mediaType"));
    if (!cria_str_starts_with(digest, algorithm) ||
        !cria_is_hex(cria_str_slice(digest, algorithm.len, digest.len), SHA256_DIGITS))
        return cria_fail(err, CRIA_ERR_CORRUPT, "its manifest is damaged; pull it again with Ollama");
    cria_path path = cria_path_printf("%s/blobs/sha256-%s", r->store, digest.data + algorithm.len);
    struct stat blob;
    if (stat(path.text, &blob) != 0 || !S_ISREG(blob.st_mode))
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "one of its files is missing; pull it again with Ollama");
    r->model.size_bytes += (uint64_t)blob.st_size;
    if (cria_str_starts_with(kind, family)) kind = cria_str_slice(kind, family.len, kind.len);
    return take_layer(r, kind, path.text, err);
}

/* Goes on after a failure, so that the size is whole. */
static cria_status read_layers(reading *r, const json_t *layers, cria_error *err) {
    r->adapters = cria_arena_alloc(&r->catalog->arena, json_array_size(layers) + 1, sizeof *r->adapters);
    r->model.modelfile = json_object();
    if (!r->adapters || !r->model.modelfile) return cria_no_memory(err);
    cria_status first = CRIA_OK;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        cria_status status = read_layer(r, json_array_get(layers, i), first == CRIA_OK ? err : NULL);
        if (first == CRIA_OK) first = status;
    }
    if (first != CRIA_OK || r->model.path) return first;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it has no weights on this machine");
}

/* ---- Manifests ---- */

/* As `ollama list` shows it. */
static const char *name_of(cria_catalog *catalog, const char *manifest) {
    static const char *const defaults[] = {"registry.ollama.ai/", "library/"};
    for (size_t i = 0; i < CRIA_COUNT(defaults) && strncmp(manifest, defaults[i], strlen(defaults[i])) == 0; i++)
        manifest += strlen(defaults[i]);
    const char *tag = strrchr(manifest, '/');
    return tag ? cria_catalog_keep(catalog, "%.*s:%s", (int)(tag - manifest), manifest, tag + 1) : "";
}

static bool is_listed(const cria_catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->models.len; i++)
        if (catalog->models.data[i].origin == CRIA_FROM_OLLAMA && strcmp(catalog->models.data[i].name, name) == 0)
            return true;
    return false;
}

static cria_status add_model(cria_catalog *catalog, const char *store, const cria_walked *file, cria_error *err) {
    reading r = {store, catalog,
                 .model = {name_of(catalog, file->name), CRIA_FROM_OLLAMA, .modified = file->content.st_mtime}};
    if (is_listed(catalog, r.model.name)) return CRIA_OK;
    cria_buffer text = {0};
    json_t *manifest = NULL;
    cria_error cause = {0};
    cria_status status = cria_file_read(file->path, MAX_TEXT_BYTES, &text, &cause);
    cria_listed_set_digest(&r.model, cria_buffer_view(&text));
    if (status == CRIA_OK) status = cria_json_read_file(file->path, &manifest, &cause);
    if (status == CRIA_OK) status = read_layers(&r, json_object_get(manifest, "layers"), &cause);
    json_decref(manifest);
    cria_buffer_deinit(&text);
    catalog->failed |= status == CRIA_ERR_NO_MEMORY;
    if (status != CRIA_OK) r.model.problem = cria_catalog_keep(catalog, "%s", cause.message);
    if (!r.model.path) r.model.path = cria_catalog_keep(catalog, "%s", file->path);
    return cria_catalog_append(catalog, r.model, err);
}

static bool is_manifest(const cria_walked *entry) {
    cria_str name = cria_str_of(entry->name);
    return S_ISREG(entry->content.st_mode) && fnmatch("*/*/*/*", entry->name, FNM_PATHNAME | FNM_PERIOD) == 0 &&
           cria_is_safe_file_name(name) && cria_utf8_valid_len(name) == name.len;
}

static cria_status list_store(cria_catalog *catalog, const char *store, cria_error *err) {
    cria_walk walk;
    cria_error cause = {0};
    cria_status status = cria_walk_init(&walk, cria_path_printf("%s/manifests", store).text, 4, &cause);
    status = cria_catalog_pass_over(catalog, status, &cause, err);
    for (size_t i = 0; status == CRIA_OK && i < walk.entries.len; i++)
        if (is_manifest(&walk.entries.data[i])) status = add_model(catalog, store, &walk.entries.data[i], err);
    cria_walk_deinit(&walk);
    return status;
}

cria_status cria_ollama_list(cria_catalog *catalog, cria_error *err) {
    /* Where the service keeps them, after Ollama's own installer and after distributions' packages. */
    static const char *const system_stores[] = {"/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models",
                                                "/var/lib/ollama"};
    cria_path named = cria_path_from("OLLAMA_MODELS", "", (cria_path){""});
    if (named.text[0]) return list_store(catalog, named.text, err);
    CRIA_TRY(list_store(catalog, cria_path_from("HOME", "/.ollama/models", (cria_path){".ollama/models"}).text, err));
    for (size_t i = 0; i < CRIA_COUNT(system_stores); i++) CRIA_TRY(list_store(catalog, system_stores[i], err));
    return CRIA_OK;
}
